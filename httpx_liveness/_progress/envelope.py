"""Tells what a parsed frame says from the ids, counters and padding that every frame has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

USAGE = frozenset({"usage", "usageMetadata", "total_usage"})
ENVELOPE = frozenset(
    {
        *("id", "index", "type", "object", "format", "model", "created", "created_at"),
        *("item_id", "output_index", "content_index", "sequence_number", "obfuscation"),
        *("content_filter_results", "content_filter_result", "safetyRatings"),
    }
)
TEXT_KEYS = frozenset(
    {
        *("delta", "text", "content", "response", "refusal", "tool_plan"),
        *("thinking", "reasoning", "reasoning_content"),
        *("arguments", "partial_json", "input", "parameters"),
    }
)
_NEVER_A_LOOP = frozenset({"estimated_tokens", "data"})  # Hidden thinking, and audio or images.

Document = dict[str, Any]
Leaves = list[tuple[str, object]]
Marks = dict[str, object]


def payload(document: Document, content: tuple[str, ...]) -> Leaves:
    """At the top level, the scalars that `content` does not name are envelope."""
    return [
        item for item in document.items() if type(item[1]) in (dict, list) or item[0] in content
    ]


def beside_envelope(pending: Leaves, marks: Marks) -> Leaves:
    """The values that remain in `pending`, at any depth. Roles and usage go to `marks` instead."""
    leaves: Leaves = []
    while pending:
        key, value = pending.pop()
        if key in ENVELOPE or not (value or type(value) in (int, float)):
            continue
        if key in USAGE or key == "role":
            if mark := value if type(value) is str else tuple(flat(value)):
                marks[key] = mark
        elif type(value) is dict:
            pending += value.items()
        elif type(value) is list:
            pending += [(key, item) for item in value]
        else:
            leaves.append((key, value))
    return leaves


def loop_text(leaves: Leaves) -> str | None:
    """What a model that loops would repeat. All white space is alike."""
    texts = []
    for key, value in leaves:
        if key in _NEVER_A_LOOP:
            return None
        if key in TEXT_KEYS and type(value) is str:
            texts.append(value)
    text = "".join(texts)
    return " " if text.isspace() else text or None


def is_something(value: object) -> bool:
    """Anything but null, false and empty. Zero is something."""
    return bool(value) or type(value) in (int, float)


def flat(value: object) -> Iterator[object]:
    """`value` laid flat, so that comparing two cannot overflow the stack."""
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is dict:
            pending += [value[key] for key in sorted(value)]
        elif type(value) is list:
            pending += value
        elif is_something(value):
            yield value
