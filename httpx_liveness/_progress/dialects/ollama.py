"""Ollama's own API. Each line of a stream has the shape of a whole answer."""

from __future__ import annotations

from .. import provider_errors
from ..answer import Answer, Block, Dialect
from ..json_values import Json


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if type(frame.get("done")) is not bool:
        return False
    # Other APIs have a `done` too, so a bare one counts only after other lines of Ollama's.
    if "message" not in frame and "response" not in frame and answer.shape is not OLLAMA:
        return False
    message = frame.get("message") or {}
    if text := message.get("content") or frame.get("response"):
        answer.write(Block.TEXT, text)
    elif step := frame.get("completed"):  # An image model reports each of its steps.
        answer.write(Block.OTHER, f"step {step}")
    elif not message.get("tool_calls"):
        rest = {"thinking": frame.get("thinking"), "image": frame.get("image"), **message}
        if not answer.add_delta(Block.OTHER, rest) and message.get("role") and not frame["done"]:
            answer.open_choice(0)
    answer.add_delta(Block.CALL, message.get("tool_calls"))
    if frame["done"]:
        answer.finish(frame.get("done_reason"))
        answer.add_last_frame()
    return True


def read_document(document: Json, answer: Answer) -> None:
    if read_frame("", document, answer) and not document["done"]:
        answer.fail(provider_errors.broke_off({"code": "not_done"}))


OLLAMA = Dialect(
    "ollama", read_frame, read_document, path="/api/(?:chat|generate)", streams_by_default=True
)
