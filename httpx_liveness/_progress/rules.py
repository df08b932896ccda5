"""Whether one frame is progress. docs/progress.md states the rules.

When in doubt, a frame is progress: a wrong "yes" leaves a hung call to the ceiling, but a wrong
"no" kills a healthy one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

FRAME_LIMIT = 256 * 1024
"""A frame with more data is not kept whole, and is judged by its name alone."""
HEAD = 4096
"""A frame is named within this much data. Past it, a frame is progress while it arrives."""

DONE = "[DONE]"
LAST_FRAMES = {
    "completions": (DONE,),
    "messages": ("message_stop",),
    "responses": ("response.completed", "response.failed", "response.incomplete"),
}
"""The names of the frames that complete an answer, by the last segment of the request's path."""

_ANY_LAST_FRAME = frozenset(name for names in LAST_FRAMES.values() for name in names)
_PINGS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
_STATUS_REPORT = "response.in_progress"
_TOP_LEVEL_CONTENT = frozenset({"delta", "error"})
_OLLAMA_CONTENT = _TOP_LEVEL_CONTENT | {"response", "thinking", "done"}
_USAGE = frozenset({"usage", "usageMetadata"})
_ENVELOPE = frozenset(
    {
        *("id", "index", "type", "object", "format", "model", "created", "created_at"),
        *("item_id", "output_index", "content_index", "sequence_number", "obfuscation"),
        *("content_filter_results", "content_filter_result", "safetyRatings"),
    }
)
_UNNESTED_NAME = re.compile(rb'[{,]\s*"(?:type|method)"\s*:\s*"([^"]*)"')
_UNNESTED_START = re.compile(rb"\s*\{[^{\[]*")


@dataclass(frozen=True)
class Frame:
    """One SSE event or NDJSON line, as `is_progress` sees it."""

    event: str | None
    data: bytes


class Reading(NamedTuple):
    progress: bool
    """Progress, whatever came before."""
    marks: Mapping[str, object] = {}
    """Values that servers repeat. They are progress only when new or changed."""
    names: tuple[str, ...] = ()
    is_last: bool = False
    """Whether this ends an answer in some dialect."""


KEEP_ALIVE = Reading(False)


def _is_ping(names: tuple[str, ...]) -> bool:
    return any(name.rpartition(".")[2].strip().lower() in _PINGS for name in names)


def _names_in_head(frame: Frame) -> tuple[str, ...]:
    start = _UNNESTED_START.match(frame.data, 0, HEAD)
    names = _UNNESTED_NAME.findall(start[0]) if start else []
    return (frame.event or "", *(name.decode(errors="replace") for name in names))


def is_named_as_ping(frame: Frame) -> bool:
    """The verdict on a frame of which only the start is known."""
    return _is_ping(_names_in_head(frame))


def read(frame: Frame) -> Reading:
    document: Any = None
    if len(frame.data) > FRAME_LIMIT:
        names = _names_in_head(frame)
    else:
        data = frame.data.strip()
        # In a named event, white space can be a token of plain text.
        if not frame.data or (not data and frame.event is None):
            return KEEP_ALIVE
        try:
            document = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            document = {"type": DONE} if data == b"[DONE]" else None
        if document == {}:
            return KEEP_ALIVE
        named = (document.get("type"), document.get("method")) if type(document) is dict else ()
        names = tuple(name for name in (frame.event, *named) if type(name) is str)

    if _is_ping(names):
        return KEEP_ALIVE
    if _STATUS_REPORT in names:
        return Reading(False, {_STATUS_REPORT: True})
    is_last = not _ANY_LAST_FRAME.isdisjoint(names)
    if is_last or type(document) is not dict or "error" in names:
        return Reading(True, names=names, is_last=is_last)
    if type(document.get("done")) is bool and ("message" in document or "response" in document):
        return _read_delta(document, _OLLAMA_CONTENT)._replace(is_last=document["done"])
    if "choices" in document or "delta" in document or "candidates" in document:
        return _read_delta(document, _TOP_LEVEL_CONTENT)
    return Reading(True, is_last="jsonrpc" in document and "method" not in document)


def _read_delta(document: dict[str, Any], top_level_content: frozenset[str]) -> Reading:
    progress = _is_something(document.get("error"))
    marks: dict[str, object] = {}
    pending = [
        (key, value)
        for key, value in document.items()
        if type(value) in (dict, list) or key in top_level_content
    ]
    while pending:
        key, value = pending.pop()
        if key in _ENVELOPE or not _is_something(value):
            continue
        if key in _USAGE or key == "role":
            is_gemini_role = key == "role" and "candidates" in document
            if not is_gemini_role and (leaves := tuple(_leaves(value))):
                marks[key] = leaves
        elif type(value) is dict:
            pending += value.items()
        elif type(value) is list:
            pending += [(key, item) for item in value]
        else:
            progress = True
    return Reading(progress, marks)


def _is_something(value: object) -> bool:
    """Anything but null, false and empty. Zero is something."""
    return bool(value) or type(value) in (int, float)


def _leaves(value: object) -> Iterator[object]:
    """`value` laid flat, so that comparing two cannot overflow the stack."""
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is dict:
            pending += [value[key] for key in sorted(value)]
        elif type(value) is list:
            pending += value
        elif _is_something(value):
            yield value
