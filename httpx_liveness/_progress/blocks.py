"""What a piece of an answer is: text for a person, a tool call, or something else."""

from __future__ import annotations

import enum
from typing import Any


class Block(enum.Enum):
    """What a frame opens, adds to or closes."""

    TEXT = enum.auto()
    CALL = enum.auto()
    """A tool call that has yet to be run."""
    RESULT = enum.auto()
    """A tool call that the server has run."""
    PREAMBLE = enum.auto()
    """The server's own work before the model's, such as compaction. It comes in one piece."""
    OTHER = enum.auto()
    """Reasoning, images and whatever else."""


PREAMBLE_TYPES = (
    *("compaction", "compaction_delta", "mcp_tool_listing", "mcp_list_tools"),
    *("additional_tools", "reasoning_deadline", "current_time_reminder"),
)
CALL_REASONS = ("tool_calls", "function_call", "tool_use", "TOOL_CALL", "requires_action")
"""The finish reasons that ask for a tool to be run."""

_TEXT_TYPES = (None, "text", "text_delta", "output_text", "refusal", "message", "model_output")
_CALL_TYPES = ("_call", "tool_use", "_approval_request", "input_json_delta", "arguments_delta")
"""How their names end."""
_RUN_WHEN_CLOSED = (
    *("web_search_call", "file_search_call", "code_interpreter_call"),
    *("image_generation_call", "mcp_call"),
)
"""The calls of Responses that hold their own result."""
_CALL_KEYS = ("tool_calls", "function_call", "functionCall", "toolUse")
_CONTAINERS = ("delta", "message", "content", "parts", "audio")


def classify(pieces: list[Any], text_keys: tuple[str, ...]) -> tuple[Block, bool]:
    """What these objects add to, and whether a person has something to read in them."""
    block, has_text = Block.OTHER, False
    while pieces:
        piece = pieces.pop()
        if type(piece) is list:
            pieces += piece
        if type(piece) is not dict:
            continue
        kind = piece.get("type")
        if kind in PREAMBLE_TYPES:
            return Block.PREAMBLE, False
        if type(kind) is str and kind.endswith(_CALL_TYPES):
            block = Block.CALL
        elif kind in _TEXT_TYPES and not piece.get("thought"):
            for key, value in piece.items():
                if not value:
                    continue
                if key in _CALL_KEYS:
                    block = Block.CALL
                elif type(value) is str and key in text_keys:
                    has_text = has_text or not value.isspace()
                    block = block if block is Block.CALL else Block.TEXT
                elif key in _CONTAINERS:
                    pieces.append(value)
    return block, has_text


def classify_closed(item: dict[str, Any], text_keys: tuple[str, ...]) -> tuple[Block, bool]:
    """The same, for an item that comes whole as it closes."""
    if item.get("type") in _RUN_WHEN_CLOSED:
        return Block.RESULT, False
    return classify([item], text_keys)
