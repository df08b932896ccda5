"""Tells what a delta says from the ids, counters and padding that every frame has.

A field that is not known to be envelope counts as content. A wrong "yes" only leaves a hung call
to the ceiling, but a wrong "no" would end a healthy one.
"""

from __future__ import annotations

from .json_values import Json

ENVELOPE = frozenset(
    {
        *("id", "index", "type", "object", "format", "model", "created", "created_at"),
        *("item_id", "output_index", "content_index", "sequence_number", "obfuscation"),
        *("content_filter_results", "content_filter_result", "safetyRatings"),
    }
)
ATTACHMENTS = frozenset(
    {"signature", "thoughtSignature", "thought_signature", "annotations", "citations", "citation"}
)
"""These only describe the content. They may come before the first output, or after the finish."""

# Readers look at roles and usage themselves, since those are progress only when they are new.
_SKIPPED = ENVELOPE | {"role", "usage", "usageMetadata"}
_TEXT_KEYS = frozenset(
    {
        *("", "delta", "text", "content", "refusal", "tool_plan"),
        *("thinking", "reasoning", "reasoning_content"),
        *("arguments", "partial_json", "input", "parameters"),
    }
)
# A count of hidden thinking, or silence in audio, repeats while a healthy model is at work.
_NEVER_A_LOOP = ("estimated_tokens", "data")

Leaves = list[tuple[str, object]]


def nested(frame: Json, *scalars: str) -> Json:
    """The frame without its top-level scalars, which are padding unless they are named here."""
    return {
        key: value for key, value in frame.items() if type(value) in (dict, list) or key in scalars
    }


def leaves(value: object) -> Leaves:
    """Each key and value, at any depth, that is not envelope, null, false or empty."""
    found: Leaves = []
    pending = [("", value)]
    while pending:
        key, value = pending.pop()
        if key in _SKIPPED or not (value or type(value) in (int, float)):
            continue
        if type(value) is dict and key not in ATTACHMENTS:
            pending += value.items()
        elif type(value) is list:
            pending += [(key, item) for item in value]
        else:
            found.append((key, value))
    return found


def text_in(found: Leaves) -> str:
    """What a model that loops would repeat."""
    text = ""
    for key, value in found:
        if key in _NEVER_A_LOOP:
            return ""
        if key in _TEXT_KEYS and type(value) is str:
            text += value
    return text
