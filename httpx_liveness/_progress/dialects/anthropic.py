"""Anthropic's Messages, which Vertex and Bedrock carry too."""

from __future__ import annotations

from .. import envelope
from ..answer import Answer, Block, Dialect
from ..json_values import Json

_PREAMBLES = ("compaction", "mcp_tool_listing")


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if name == "content_block_delta":
        _read_delta(frame.get("delta") or {}, answer)
    elif name == "message_start":
        answer.open()
    elif name == "content_block_start":
        _open_block(frame.get("content_block") or {}, answer)
    elif name == "content_block_stop":
        answer.close_block()
    elif name == "message_delta":
        if reason := (frame.get("delta") or {}).get("stop_reason"):
            answer.finish(reason)
        elif envelope.leaves(envelope.nested(frame)):
            answer.remark()
        answer.note_status("usage", frame.get("usage"))
    elif name == "message_stop":
        answer.add_last_frame()
    else:
        return False
    return True


def _open_block(block: Json, answer: Answer) -> None:
    kind = block.get("type") or "text"
    answer.open_block(is_preamble=kind in _PREAMBLES)
    if kind in ("text", "thinking"):
        _read_delta(block, answer)
    elif kind not in _PREAMBLES:
        answer.write(Block.CALL if kind.endswith("tool_use") else Block.OTHER)


def _read_delta(delta: Json, answer: Answer) -> None:
    if text := delta.get("text"):
        answer.write(Block.TEXT, text)
    elif delta.get("type") == "compaction_delta":
        answer.remark()
    else:
        answer.add_delta(Block.CALL if "partial_json" in delta else Block.OTHER, delta)


def read_document(document: Json, answer: Answer) -> None:
    answer.finish(document.get("stop_reason"))


ANTHROPIC = Dialect(
    "anthropic",
    read_frame,
    read_document,
    path="/messages|(?:/models/(?P<model>[^/]+))?:(?P<stream>stream)?rawPredict",
    shows_error=lambda event, error: event == "error",
)
