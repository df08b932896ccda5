"""What one frame is, taken alone: progress or not, and which part of an answer.

docs/progress.md states the rules. When in doubt, a frame is progress: a wrong "yes" leaves a hung
call to the ceiling, but a wrong "no" kills a healthy one.
"""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass

from . import blocks, documents, provider_errors
from .blocks import Block
from .dialects import (
    BEDROCK,
    BEDROCK_END,
    CHAT,
    COHERE,
    DIALECTS,
    GEMINI,
    MOST_CHOICES,
    OLLAMA,
    Dialect,
    Part,
)
from .envelope import (
    ENVELOPE,
    USAGE,
    Document,
    Leaves,
    Marks,
    beside_envelope,
    is_something,
    loop_text,
    payload,
)
from .frame_reading import Reading
from .named_frames import read_by_name, with_reason

FRAME_LIMIT = 256 * 1024
"""A frame with more data is not kept whole, and is judged by its name alone."""
HEAD = 4096
"""A frame is named within this much data. Past it, a frame is progress while it arrives."""
DONE = b"[DONE]"

_PINGS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
_NAME_FIELDS = ("type", "event_type", "method", "message_type")
_CHOICE_CONTENT = ("delta", "text", "message", "content")
_SIGNATURES = frozenset({"signature", "thoughtSignature"})
_ANNOTATIONS = frozenset({"annotations", "citations"})
_NO_REASON = ("null", "FINISH_REASON_UNSPECIFIED")
_BEDROCK_NAMES = frozenset(name for names in BEDROCK.frames.values() for name in names)


# `citation-end` and `response.web_search_call.completed` end only a part, and must not match.
_ENDING_NAME = re.compile(
    r"(?:(?:response|message|stream|interaction|chat|completion|generation|answer|run)[._:-]?){0,2}"
    r"(?:done|end|finish(?:ed)?|completed?|cancell?ed)",
    re.IGNORECASE,
)
_PREAMBLE_IN_HEAD = re.compile(rb'"type"\s*:\s*"(?:%b)"' % "|".join(blocks.PREAMBLE_TYPES).encode())
_TEXT_IN_HEAD = re.compile(rb'"(?:text|content)"\s*:\s*"[^"]')
_UNNESTED_NAME = re.compile(rb'[{,]\s*"(?:%b)"\s*:\s*"([^"]*)"' % "|".join(_NAME_FIELDS).encode())
_TYPE_FIRST = re.compile(rb'\{"type": ?"([\w.-]+)"')
_UNNESTED_START = re.compile(rb"\s*\{[^{\[]*")
# An index above 0 that is not plainly a tool call's. It starts at the rare letter, for speed.
_LATER_INDEX = re.compile(rb'x" *: *[1-9](?<!_calls":\[\{"index":.)(?<!_calls": \[\{"index": .)')
_decode = json.JSONDecoder().decode


@dataclass(frozen=True)
class Frame:
    """One SSE event, NDJSON line or Bedrock message, as `is_progress` sees it."""

    event: str | None
    data: bytes


_DONE = Reading(True, Part.DONE)
_BY_TYPE_ALONE = {
    name.encode(): Reading(True, part, dialect)
    for dialect in DIALECTS
    for part in (Part.OPENING, Part.CLOSING, Part.LAST, Part.BARE_LAST)
    for name in dialect.frames.get(part, ())
    if dialect is not BEDROCK and not (dialect is COHERE and part is Part.LAST)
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
    if _is_ping(names):
        return None
    head, reading = frame.data[:HEAD], read_by_name(names, {})
    if reading is None and documents.is_error(head):
        reading = Reading(True, Part.ERROR)
    reading = reading or Reading(True, Part.UNREAD)
    if reading.part in (Part.ERROR, Part.FAILURE):
        return reading._replace(error=provider_errors.from_start(frame.data[:FRAME_LIMIT]))
    if reading.part in (Part.CONTENT, Part.CLOSING) and _PREAMBLE_IN_HEAD.search(head):
        part = Part.OPENING if reading.part is Part.CONTENT else Part.CLOSING
        return Reading(True, part, reading.dialect, block=Block.PREAMBLE)
    if reading.part in (Part.CONTENT, Part.UNREAD) and _TEXT_IN_HEAD.search(head):
        return reading._replace(has_text=True)
    return reading


def read(frame: Frame) -> Reading | None:
    """None for a keep-alive that says nothing at all."""
    if len(frame.data) > FRAME_LIMIT:
        return read_head(frame)
    reading = _read_whole(frame)
    if frame.event and (reading is None or reading.part in (Part.UNKNOWN, Part.DONE)):
        return _as_ending([frame.event], reading)
    return reading


def _as_ending(names: list[str], reading: Reading | None) -> Reading | None:
    """`reading`, unless one of the frame's names is a gateway's own word for the end."""
    if not any(map(_ENDING_NAME.fullmatch, names)):
        return reading
    if reading is _DONE:
        return Reading(True, Part.BARE_LAST)
    return (reading or Reading(False))._replace(part=Part.NAMED_ENDING)


def _read_whole(frame: Frame) -> Reading | None:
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
        return read_by_name(names, {}) or Reading(True)
    own = [name for name in map(document.get, _NAME_FIELDS) if type(name) is str]
    if own and own != names:
        names = own + names  # Its own come first: some gateways' event names are off by one frame.
        if _is_ping(own):
            return None
    reading = _read_document(names, document) if document else None
    if own and (reading is None or reading.part in (Part.UNKNOWN, Part.REMARK)):
        reading = _as_ending(own, reading)
    if BEDROCK_END in document:
        return (reading or Reading(True))._replace(progress=True, part=Part.LAST, text=None)
    return reading


def _read_document(names: list[str], document: Document) -> Reading | None:
    if "error" in document and is_something(document["error"]):
        named = read_by_name(names, {})
        is_last = named is not None and named.part in (Part.LAST, Part.FAILURE)
        error = provider_errors.from_document(document)
        return Reading(True, Part.FAILURE if is_last else Part.ERROR, error=error)
    if names and (reading := read_by_name(names, document)):
        return reading if reading.progress or reading.marks else None
    if "choices" in document:
        return _read_choices(CHAT, document)
    if "candidates" in document:
        return _read_choices(GEMINI, document)
    if type(document.get("done")) is bool and ("message" in document or "response" in document):
        return _read_ollama(document)
    if "delta" in document:
        marks: Marks = {}
        progress = bool(beside_envelope(payload(document, ("delta",)), marks))
        return Reading(progress, marks=marks) if progress or marks else None
    return _read_without_delta(document)


def _read_without_delta(document: Document) -> Reading | None:
    for name in document:  # Amazon's own models put each of Converse's frames under its name.
        inner = document[name] if name in _BEDROCK_NAMES else None
        if type(inner) is dict and (reading := read_by_name([name], inner)):
            return reading if reading.progress or reading.marks else None
    feedback = document.get("promptFeedback")
    if type(feedback) is dict and feedback.get("blockReason"):
        return Reading(True, Part.FINISH, GEMINI, seen=1, finished=1)
    if feedback is not None or "usageMetadata" in document:
        return Reading(True, Part.REMARK, GEMINI)
    if "usage" in document and document.keys() - ENVELOPE == {"usage"}:
        return Reading(True, Part.REMARK)
    return Reading(True, is_reply="jsonrpc" in document and "method" not in document)


def _read_choices(dialect: Dialect, document: Document) -> Reading | None:
    marks: Marks = {}
    content: Leaves = []
    seen = written = finished = 0
    reasons = []
    choices = document[dialect.choices or ""]
    for choice in choices if type(choices) is list else ():
        if type(choice) is not dict:
            continue
        index = choice.get("index")
        bit = 1 << (index % MOST_CHOICES if type(index) is int else 0)
        seen |= bit
        fields: Leaves = [(key, choice[key]) for key in _CHOICE_CONTENT if key in choice]
        leaves = beside_envelope(fields.copy(), marks)
        if leaves and not _only_annotates(fields):
            content += leaves
            written |= bit
        if (reason := choice.get(dialect.reason)) and reason not in _NO_REASON:
            finished |= bit
            reasons.append(reason)

    progress = bool(written or finished or beside_envelope(payload(document, ("delta",)), marks))
    if (written or finished) and not USAGE.isdisjoint(document):
        beside_envelope([(key, document[key]) for key in USAGE if key in document], marks)
    if dialect is GEMINI:
        marks.pop("role", None)
    if not progress and not marks:
        return None
    if not (written or finished):
        part = Part.TRAILER if choices == [] and dialect is CHAT else _role_or_remark(marks)
        return Reading(progress, part, dialect, marks, seen=seen)
    block, has_text = None, False
    # Gemini may sign a tool call in a frame of its own, which leaves the answer in that call.
    if not _SIGNATURES.issuperset([key for key, _ in content]):
        block, has_text = blocks.classify([choices], dialect.text_keys)
    part, text = (Part.FINISH, None) if finished else (Part.CONTENT, loop_text(content))
    reading = Reading(
        True, part, dialect, marks, text, seen, written, finished, block=block, has_text=has_text
    )
    return functools.reduce(with_reason, reasons, reading)


def _only_annotates(fields: Leaves) -> bool:
    """Whether a choice brings nothing but the sources of its text, which may follow its finish."""
    delta = dict(fields).get("delta")
    if type(delta) is not dict or _ANNOTATIONS.isdisjoint(delta):
        return False
    rest = [item for item in (*fields, *delta.items()) if item[0] not in ("delta", *_ANNOTATIONS)]
    return not beside_envelope(rest, {})


def _read_ollama(document: Document) -> Reading | None:
    marks: Marks = {}
    content = ("delta", "response", "thinking", "image", "completed")
    leaves = beside_envelope(payload(document, content), marks)
    block, has_text = blocks.classify([document], OLLAMA.text_keys)
    if document["done"] and block is Block.OTHER:  # What else it carries is the prompt's context.
        return Reading(True, Part.LAST, OLLAMA, marks)
    if not leaves:
        return Reading(False, _role_or_remark(marks), OLLAMA, marks) if marks else None
    part, text = (Part.LAST, None) if document["done"] else (Part.CONTENT, loop_text(leaves))
    if part is Part.CONTENT and type(step := document.get("completed")) is int:  # Of an image.
        text = text or f"step {step}"
    return Reading(True, part, OLLAMA, marks, text, 1, 1, block=block, has_text=has_text)


def _role_or_remark(marks: Marks) -> Part:
    return Part.ROLE if marks.keys() == {"role"} else Part.REMARK
