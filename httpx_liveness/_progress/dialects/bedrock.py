"""Bedrock's Converse. Its InvokeModel carries each model's own dialect."""

from __future__ import annotations

from ..answer import Answer, Block, Dialect
from ..json_values import Json

METRICS = "amazon-bedrock-invocationMetrics"
"""InvokeModel adds this field to the last frame of any dialect that it carries."""

_EVENTS = (
    *("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop"),
    *("messageStop", "metadata"),
)


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if not name:  # Through InvokeModel, Amazon's own models put each event under its name.
        name = next((key for key in _EVENTS if type(frame.get(key)) is dict), "")
        frame = frame.get(name, frame)
    if name == "contentBlockDelta":
        delta = frame.get("delta") or {}
        block = Block.CALL if "toolUse" in delta else Block.OTHER
        answer.add_delta(Block.TEXT if delta.get("text") else block, delta)
    elif name == "messageStart":
        answer.open()
    elif name == "contentBlockStart":
        answer.write(Block.CALL if "toolUse" in (frame.get("start") or {}) else Block.OTHER)
    elif name == "contentBlockStop":
        answer.close_block()
    elif name == "messageStop":
        answer.finish(frame.get("stopReason"))
    elif name == "metadata" and "usage" in frame:  # Other APIs have frames of this name too.
        answer.add_last_frame()
    else:
        return False
    return True


def read_document(document: Json, answer: Answer) -> None:
    """The second name is that of Anthropic's and Meta's models, through InvokeModel."""
    answer.finish(document.get("stopReason") or document.get("stop_reason"))


BEDROCK = Dialect(
    "bedrock",
    read_frame,
    read_document,
    # A model's ARN has slashes, which not every client encodes.
    path="/model/(?P<model>.+)/(?:converse|invoke)(?P<stream>-stream|-with-response-stream)?",
)
