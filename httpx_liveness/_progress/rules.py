"""What one frame is, taken alone: progress or not, and which part of an answer.

docs/progress.md states the rules. When in doubt, a frame is progress: a wrong "yes" leaves a hung
call to the ceiling, but a wrong "no" kills a healthy one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .dialects import BEDROCK, CHAT, DIALECTS, GEMINI, OLLAMA, Dialect, Part, frame_named

FRAME_LIMIT = 256 * 1024
"""A frame with more data is not kept whole, and is judged by its name alone."""
HEAD = 4096
"""A frame is named within this much data. Past it, a frame is progress while it arrives."""
DONE = b"[DONE]"

_PINGS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
_NAME_FIELDS = ("type", "event_type", "method", "message_type")
_USAGE = frozenset({"usage", "usageMetadata"})
_ENVELOPE = frozenset(
    {
        *("id", "index", "type", "object", "format", "model", "created", "created_at"),
        *("item_id", "output_index", "content_index", "sequence_number", "obfuscation"),
        *("content_filter_results", "content_filter_result", "safetyRatings"),
    }
)
_CHOICE_CONTENT = ("delta", "text", "message", "content")
_TEXT = frozenset(
    {
        *("delta", "text", "content", "response", "refusal", "tool_plan"),
        *("thinking", "reasoning", "reasoning_content"),
        *("arguments", "partial_json", "input", "parameters"),
    }
)
_NEVER_A_LOOP = frozenset({"estimated_tokens", "data"})  # Hidden thinking, and audio or images.
_NO_REASON = ("null", "FINISH_REASON_UNSPECIFIED")
_BLOCK_FIELDS = ("content_block", "item", "part", "step", "content", "delta")
_TEXT_BLOCKS = (
    *(None, "text", "thinking", "thought", "message", "reasoning", "model_output"),
    *("output_text", "summary_text", "reasoning_text"),
)
_BEDROCK_NAMES = frozenset(name for names in BEDROCK.frames.values() for name in names)
_BEDROCK_END = "amazon-bedrock-invocationMetrics"  # Added to the last frame of any wrapped dialect.
_MOST_CHOICES = 256

_UNNESTED_NAME = re.compile(rb'[{,]\s*"(?:%b)"\s*:\s*"([^"]*)"' % "|".join(_NAME_FIELDS).encode())
_TYPE_FIRST = re.compile(rb'\{"type": ?"([\w.-]+)"')
_UNNESTED_START = re.compile(rb"\s*\{[^{\[]*")
# An index above 0 that is not plainly a tool call's. It starts at the rare letter, for speed.
_LATER_INDEX = re.compile(rb'x" *: *[1-9](?<!_calls":\[\{"index":.)(?<!_calls": \[\{"index": .)')
_decode = json.JSONDecoder().decode

Document = dict[str, Any]
Leaves = list[tuple[str, object]]
Marks = dict[str, object]


@dataclass(frozen=True)
class Frame:
    """One SSE event, NDJSON line or Bedrock message, as `is_progress` sees it."""

    event: str | None
    data: bytes


class Reading(NamedTuple):
    """Choices are sets, as bit masks. A dialect without choices has just the first."""

    progress: bool
    """Progress, whatever came before, unless it is one repeat too many of `text`."""
    part: Part = Part.UNKNOWN
    dialect: Dialect | None = None
    """The dialect that has frames of this shape."""
    marks: Mapping[str, object] = {}
    """Values that servers repeat. They are progress only when new or changed."""
    text: str | bytes | None = None
    """What a loop would repeat. All white space is alike."""
    seen: int = 0
    """The choices that it mentions."""
    written: int = 0
    """Those that it adds content to."""
    finished: int = 0
    """Those that it finishes."""
    is_reply: bool = False
    """Whether it is a JSON-RPC response, which ends an MCP server's stream."""


_DONE = Reading(True, Part.DONE)
_BY_TYPE_ALONE = {
    name.encode(): Reading(True, part, dialect)
    for dialect in DIALECTS
    for part in (Part.OPENING, Part.CLOSING, Part.LAST, Part.BARE_LAST)
    for name in dialect.frames.get(part, ())
    if dialect is not BEDROCK
}
"""Every call has a few of these, and they are its largest frames. So they are not parsed."""


def may_have_later_choices(text: bytes) -> bool:
    """A test of unparsed text, which holds for any text that contains a frame that it holds for."""
    return (b'"choices"' in text or b'"candidates"' in text) and bool(_LATER_INDEX.search(text))


def _is_ping(names: list[str]) -> bool:
    return not _PINGS.isdisjoint([name.rpartition(".")[2].strip().lower() for name in names])


def read_head(frame: Frame) -> Reading | None:
    """The reading of a frame of which only the start is known."""
    start = _UNNESTED_START.match(frame.data, 0, HEAD)
    found = _UNNESTED_NAME.findall(start[0]) if start else []
    names = [*(name.decode(errors="replace") for name in found), frame.event or ""]
    return None if _is_ping(names) else _read_by_name(names, {}) or Reading(True, Part.UNREAD)


def read(frame: Frame) -> Reading | None:
    """None for a keep-alive that says nothing at all."""
    if len(frame.data) > FRAME_LIMIT:
        return read_head(frame)
    data = frame.data.strip()
    # In a named event, white space can be a token of plain text.
    if not frame.data or (not data and frame.event is None):
        return None
    names = [frame.event] if frame.event else []
    if names and _is_ping(names):
        return None
    if data == DONE:
        return _DONE
    if (start := _TYPE_FIRST.match(data)) and (reading := _BY_TYPE_ALONE.get(start[1])):
        return reading
    try:
        document = _decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        document = None
    if type(document) is not dict:
        return _read_by_name(names, {}) or Reading(True)
    own = [name for name in map(document.get, _NAME_FIELDS) if type(name) is str]
    if own and own != names:
        names = own + names  # Its own come first: some gateways' event names are off by one frame.
        if _is_ping(own):
            return None
    reading = _read_document(names, document) if document else None
    if _BEDROCK_END in document:
        return (reading or Reading(True))._replace(progress=True, part=Part.LAST, text=None)
    return reading


def _read_document(names: list[str], document: Document) -> Reading | None:
    if "error" in document and _is_something(document["error"]):
        named = _read_by_name(names, {})
        is_last = named is not None and named.part in (Part.LAST, Part.FAILURE)
        return Reading(True, Part.FAILURE if is_last else Part.ERROR)
    if names and (reading := _read_by_name(names, document)):
        return reading if reading.progress or reading.marks else None
    if "choices" in document:
        return _read_choices(CHAT, document)
    if "candidates" in document:
        return _read_choices(GEMINI, document)
    if type(document.get("done")) is bool and ("message" in document or "response" in document):
        return _read_ollama(document)
    if "delta" in document:
        marks: Marks = {}
        progress = bool(_beside_envelope(_payload(document, ("delta",)), marks))
        return Reading(progress, marks=marks) if progress or marks else None
    return _read_without_delta(document)


def _read_without_delta(document: Document) -> Reading | None:
    for name in document:  # Amazon's own models put each of Converse's frames under its name.
        inner = document[name] if name in _BEDROCK_NAMES else None
        if type(inner) is dict and (reading := _read_by_name([name], inner)):
            return reading if reading.progress or reading.marks else None
    feedback = document.get("promptFeedback")
    if type(feedback) is dict and feedback.get("blockReason"):
        return Reading(True, Part.FINISH, GEMINI, seen=1, finished=1)
    if feedback is not None or "usageMetadata" in document:
        return Reading(True, Part.REMARK, GEMINI)
    if "usage" in document and document.keys() - _ENVELOPE == {"usage"}:
        return Reading(True, Part.REMARK)
    return Reading(True, is_reply="jsonrpc" in document and "method" not in document)


def _read_by_name(names: list[str], document: Document) -> Reading | None:
    """None if no dialect has such a name. `document` is empty if the data could not be parsed."""
    if "error" in names:
        return Reading(True, Part.ERROR)
    named = next(filter(None, map(frame_named, names)), None)
    if named is None or ("metadata" in names and "usage" not in document):  # Too common a name.
        return None
    dialect, part = named
    if part is Part.CONTENT and ("delta" in document or "text" in document):
        marks: Marks = {}
        if leaves := _beside_envelope(_payload(document, ("delta", "text")), marks):
            return Reading(True, part, dialect, marks, _text(leaves), seen=1, written=1)
        return Reading(False, Part.REMARK, dialect, marks)
    if part is Part.BLOCK and _starts_empty_block(document):
        return Reading(True, Part.OPENING, dialect)
    if part is Part.CONTENT or part is Part.BLOCK:
        return Reading(True, Part.CONTENT, dialect, seen=1, written=1)
    if part is Part.STATUS:
        return Reading(False, Part.OPENING, dialect, {"status": True})
    if part is Part.FINISH and dialect.reason:
        marks = {}
        leaves = _beside_envelope(_payload(document, ("delta",)), marks)
        if not any(key == dialect.reason for key, _ in leaves):
            return Reading(bool(leaves) or "delta" not in document, Part.REMARK, dialect, marks)
        return Reading(True, part, dialect, marks, seen=1, finished=1)
    finished = int(part is Part.FINISH)
    return Reading(True, part, dialect, seen=finished, finished=finished)


def _starts_empty_block(document: Document) -> bool:
    for field in _BLOCK_FIELDS:
        if type(block := document.get(field)) is dict:
            leaves = _beside_envelope([(field, block)], {})
            return block.get("type") in _TEXT_BLOCKS and not any(key in _TEXT for key, _ in leaves)
    return False


def _read_choices(dialect: Dialect, document: Document) -> Reading | None:
    marks: Marks = {}
    content: Leaves = []
    seen = written = finished = 0
    choices = document[dialect.choices or ""]
    for choice in choices if type(choices) is list else ():
        if type(choice) is not dict:
            continue
        index = choice.get("index")
        bit = 1 << (index % _MOST_CHOICES if type(index) is int else 0)
        seen |= bit
        fields: Leaves = [(key, choice[key]) for key in _CHOICE_CONTENT if key in choice]
        if leaves := _beside_envelope(fields, marks):
            content += leaves
            written |= bit
        if (reason := choice.get(dialect.reason)) and reason not in _NO_REASON:
            finished |= bit

    progress = bool(written or finished or _beside_envelope(_payload(document, ("delta",)), marks))
    if (written or finished) and not _USAGE.isdisjoint(document):
        _beside_envelope([(key, document[key]) for key in _USAGE if key in document], marks)
    if dialect is GEMINI:
        marks.pop("role", None)
    if not progress and not marks:
        return None
    part = Part.FINISH if finished else Part.CONTENT if written else _role_or_remark(marks)
    text = None if finished else _text(content)
    return Reading(progress, part, dialect, marks, text, seen, written, finished)


def _read_ollama(document: Document) -> Reading | None:
    marks: Marks = {}
    leaves = _beside_envelope(_payload(document, ("delta", "response", "thinking")), marks)
    if document["done"]:
        return Reading(True, Part.LAST, OLLAMA, marks)
    if leaves:
        return Reading(True, Part.CONTENT, OLLAMA, marks, _text(leaves), seen=1, written=1)
    return Reading(False, _role_or_remark(marks), OLLAMA, marks) if marks else None


def _role_or_remark(marks: Marks) -> Part:
    return Part.ROLE if marks.keys() == {"role"} else Part.REMARK


def _payload(document: Document, content: tuple[str, ...]) -> Leaves:
    """At the top level, the scalars that `content` does not name are envelope."""
    return [
        item for item in document.items() if type(item[1]) in (dict, list) or item[0] in content
    ]


def _beside_envelope(pending: Leaves, marks: Marks) -> Leaves:
    """The values that remain in `pending`, at any depth. Roles and usage go to `marks` instead."""
    leaves: Leaves = []
    while pending:
        key, value = pending.pop()
        if key in _ENVELOPE or not (value or type(value) in (int, float)):
            continue
        if key in _USAGE or key == "role":
            if mark := value if type(value) is str else tuple(_flat(value)):
                marks[key] = mark
        elif type(value) is dict:
            pending += value.items()
        elif type(value) is list:
            pending += [(key, item) for item in value]
        else:
            leaves.append((key, value))
    return leaves


def _text(leaves: Leaves) -> str | None:
    texts = []
    for key, value in leaves:
        if key in _NEVER_A_LOOP:
            return None
        if key in _TEXT and type(value) is str:
            texts.append(value)
    text = "".join(texts)
    return " " if text.isspace() else text or None


def _is_something(value: object) -> bool:
    """Anything but null, false and empty. Zero is something."""
    return bool(value) or type(value) in (int, float)


def _flat(value: object) -> Iterator[object]:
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
