"""Cohere's chat, in versions 1 and 2."""

from __future__ import annotations

from .. import envelope
from ..answer import Answer, Block, Dialect
from ..json_values import Json

_CALLS = ("tool-calls-chunk", "tool-calls-generation", "tool-call-start", "tool-call-delta")


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if name == "text-generation":
        answer.add_delta(Block.TEXT, frame.get("text"))
    elif name in ("content-start", "content-delta"):
        if name == "content-start":
            answer.open_block()
        content = ((frame.get("delta") or {}).get("message") or {}).get("content") or {}
        answer.add_delta(Block.TEXT if content.get("text") else Block.OTHER, content)
    elif name == "tool-plan-delta":
        answer.add_delta(Block.OTHER, frame.get("delta"))
    elif name in _CALLS:
        answer.add_delta(Block.CALL, envelope.nested(frame, "text"))
    elif name in ("stream-start", "message-start"):
        answer.open()
    elif name in ("content-end", "tool-call-end"):
        answer.close_block()
    elif name in ("stream-end", "message-end"):
        answer.finish((frame.get("delta") or frame).get("finish_reason"))
        answer.add_last_frame()
    else:
        return False
    return True


def read_document(document: Json, answer: Answer) -> None:
    answer.finish(document.get("finish_reason"))


COHERE = Dialect("cohere", read_frame, read_document, path="/v[12]/chat")
