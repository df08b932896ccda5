"""OpenAI's chat completions and legacy completions, which most other servers speak too."""

from __future__ import annotations

from .. import envelope, provider_errors
from ..answer import Answer, Block, Dialect
from ..framing import BARE_ERROR
from ..json_values import Json


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if "choices" not in frame:
        return False
    has_spoken = False
    for choice in frame["choices"] or ():
        has_spoken |= _read_choice(choice, frame, answer)
    if not has_spoken and envelope.leaves(envelope.nested(frame)):
        answer.remark()  # Such as a filter's results, or llama.cpp's progress through the prompt.
    if usage := frame.get("usage"):
        answer.note_status("usage", usage)
        answer.expect_done()
    if frame["choices"] == []:
        answer.add_trailer()
    return True


def _read_choice(choice: Json, frame: Json, answer: Answer) -> bool:
    """Returns whether the choice has content or a finish reason."""
    index = choice.get("index")
    delta = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
    has_content = _read_delta(delta, index, answer)
    if not has_content and delta.get("role") and not frame.get("usage"):
        answer.open_choice(index)

    reason = choice.get("finish_reason")
    if error := choice.get("error") or (reason == "error" and frame.get("error")):
        answer.fail(provider_errors.broke_off(error))
    has_reason = bool(reason) and reason != "null"
    if has_reason:
        answer.finish(reason, index)
    return has_content or has_reason


def _read_delta(delta: Json, index: object, answer: Answer) -> bool:
    content = delta.get("content") or delta.get("refusal")
    has_content = False
    if type(content) is list:  # Mistral sends text and thinking as a list of parts.
        content = "".join(part.get("text") or "" for part in content)
    if content:
        has_content = answer.write(Block.TEXT, content, index)

    if calls := delta.get("tool_calls") or delta.get("function_call"):
        has_content |= answer.add_delta(Block.CALL, calls, index)
    if audio := delta.get("audio"):
        has_content |= answer.add_delta(Block.OTHER, audio, index)
        answer.has_text |= bool(audio.get("transcript"))
        if audio.get("expires_at"):  # OpenAI ends an answer in audio with this, and no finish.
            answer.expect_done()
    return has_content or answer.add_delta(Block.OTHER, delta, index)


def read_document(document: Json, answer: Answer) -> None:
    if read_frame("", document, answer) and not document["choices"]:
        answer.fail(provider_errors.unknown("no_choices"))


CHAT = Dialect(
    "chat",
    read_frame,
    read_document,
    path="(?:/deployments/(?P<model>[^/]+).*)?/(?:completions|openai)",
    sure_path="/(?:chat|v1|v1/agents)/completions",
    has_choices=True,
    ends_with_done=True,
    shows_error=lambda event, error: event != BARE_ERROR and bool(error.get("error")),
)
