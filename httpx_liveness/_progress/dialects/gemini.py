"""Gemini's `generateContent`. Each frame of a stream has the shape of a whole answer."""

from __future__ import annotations

from .. import envelope
from ..answer import Answer, Block, Dialect
from ..json_values import Json

_SIGNATURE = {"thoughtSignature", "thought", "text"}


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if frame.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata")):
        return False
    has_spoken = False
    for candidate in frame.get("candidates") or ():
        has_spoken |= _read_candidate(candidate, answer)
    if reason := (frame.get("promptFeedback") or {}).get("blockReason"):
        answer.finish(reason)
    elif not has_spoken and envelope.leaves(envelope.nested(frame)):
        answer.remark()
    answer.note_status("usage", frame.get("usageMetadata"))
    return True


def _read_candidate(candidate: Json, answer: Answer) -> bool:
    """Returns whether the candidate has content or a finish reason."""
    index, has_content = candidate.get("index"), False
    for part in (candidate.get("content") or {}).get("parts") or ():
        if part.get("text") and not part.get("thought"):
            has_content = answer.write(Block.TEXT, part["text"], index)
        elif part.get("thoughtSignature") and part.keys() <= _SIGNATURE and not part.get("text"):
            answer.remark()  # It may come after the finish, and must not reopen the answer.
        else:
            block = Block.CALL if part.get("functionCall") else Block.OTHER
            has_content |= answer.add_delta(block, part, index)
    reason = candidate.get("finishReason")
    has_reason = bool(reason) and reason != "FINISH_REASON_UNSPECIFIED"
    if has_reason:
        answer.finish(reason, index)
    return has_content or has_reason


def read_document(document: Json, answer: Answer) -> None:
    read_frame("", document, answer)


GEMINI = Dialect(
    "gemini",
    read_frame,
    read_document,
    path="(?:models/(?P<model>[^/]+))?:(?P<stream>stream)?generateContent",
    has_choices=True,
    shows_error=lambda event, error: "error" in error or not error,  # It raises on what is no JSON.
)
