"""What one frame is, taken alone: progress or not, and which part of an answer.

docs/progress.md states the rules. When in doubt, a frame is progress: a wrong "yes" leaves a hung
call to the ceiling, but a wrong "no" kills a healthy one.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import blocks, documents, provider_errors
from .blocks import Block
from .dialects import (
    BEDROCK,
    BEDROCK_END,
    CHAT,
    COHERE,
    DIALECTS,
    GEMINI,
    INTERACTIONS,
    MOST_CHOICES,
    OLLAMA,
    RESPONSES,
    Dialect,
    Part,
    frame_named,
)
from .provider_errors import FINISH_ERRORS, ProviderError

FRAME_LIMIT = 256 * 1024
"""A frame with more data is not kept whole, and is judged by its name alone."""
HEAD = 4096
"""A frame is named within this much data. Past it, a frame is progress while it arrives."""
DONE = b"[DONE]"

_PINGS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
_NAME_FIELDS = ("type", "event_type", "method", "message_type")
_USAGE = frozenset({"usage", "usageMetadata", "total_usage"})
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
_SIGNATURES = frozenset({"signature", "thoughtSignature"})
_ANNOTATIONS = frozenset({"annotations", "citations"})
_NO_REASON = ("null", "FINISH_REASON_UNSPECIFIED")
_BLOCK_FIELDS = ("content_block", "item", "part", "step", "content", "delta", "start")
_TEXT_BLOCKS = (
    *(None, "text", "thinking", "thought", "message", "reasoning", "model_output"),
    *("output_text", "summary_text", "reasoning_text"),
)
_BEDROCK_NAMES = frozenset(name for names in BEDROCK.frames.values() for name in names)
_ITEM_DONE = "response.output_item.done"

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
    block: Block | None = None
    """What it opens, adds to or closes, if it says. A finish that asks for a tool says `CALL`."""
    has_text: bool = False
    """Whether a person has something to read in it."""
    is_filled: bool = False
    """Whether this closing frame carries its block's content, which no delta may have brought."""
    is_partial: bool = False
    """Whether this closing frame closes only a part of its block."""
    error: ProviderError | None = None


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
    head, reading = frame.data[:HEAD], _read_by_name(names, {})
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
        return _read_by_name(names, {}) or Reading(True)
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
    if "error" in document and _is_something(document["error"]):
        named = _read_by_name(names, {})
        is_last = named is not None and named.part in (Part.LAST, Part.FAILURE)
        error = provider_errors.from_document(document)
        return Reading(True, Part.FAILURE if is_last else Part.ERROR, error=error)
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
        return Reading(True, Part.ERROR, error=provider_errors.from_document(document))
    for name in names:
        if named := frame_named(name):
            break
    else:
        return None
    if "metadata" in names and "usage" not in document:  # Too common a name.
        return None
    dialect, part = named
    if part is Part.CONTENT or part is Part.BLOCK:
        return _read_content(dialect, part, name, document)
    if part is Part.CLOSING and dialect is RESPONSES:
        return _read_responses_closing(name, document)
    if part is Part.STATUS:
        return Reading(False, Part.OPENING, dialect, {"status": True})
    if part is Part.ERROR or part is Part.FAILURE:
        cause = document if part is Part.ERROR else _member(document, "response", "error")
        return Reading(True, part, dialect, error=provider_errors.from_document(cause))
    if dialect is INTERACTIONS and part in (Part.REMARK, Part.FINISH):
        return _read_interaction_status(part, document)
    if part is Part.FINISH or part is Part.LAST:
        return _read_named_finish(dialect, part, document)
    return Reading(True, part, dialect)


def _read_content(dialect: Dialect, part: Part, name: str, document: Document) -> Reading:
    pieces = [document.get(field) for field in _BLOCK_FIELDS] + [{"text": document.get("text")}]
    block: Block | None
    if name in dialect.call_frames:
        block, has_text = Block.CALL, False
    elif name in dialect.text_frames:
        block, has_text = Block.TEXT, not str(document.get("delta")).isspace()
    else:
        block, has_text = blocks.classify(pieces, dialect.text_keys)
    if block is Block.PREAMBLE or (part is Part.BLOCK and _starts_empty_block(document)):
        return Reading(True, Part.OPENING, dialect, block=block)
    marks: Marks = {}
    text = None
    if part is Part.CONTENT and ("delta" in document or "text" in document):
        leaves = _beside_envelope(_payload(document, ("delta", "text")), marks)
        if not leaves:
            return Reading(False, Part.REMARK, dialect, marks)
        text = _text(leaves)
    elif part is Part.BLOCK and not document:  # Unread, so it could be any block, or an empty one.
        block = None
    return Reading(True, Part.CONTENT, dialect, marks, text, 1, 1, block=block, has_text=has_text)


def _read_responses_closing(name: str, document: Document) -> Reading:
    """An item's parts close first. The item then comes whole, and some gateways send only that."""
    if name != _ITEM_DONE:
        return Reading(True, Part.CLOSING, RESPONSES, is_partial=True)
    item = document.get("item")
    if type(item) is not dict:
        return Reading(True, Part.CLOSING, RESPONSES, is_filled=not document)
    block, has_text = blocks.classify_closed(item, RESPONSES.text_keys)
    is_filled = block not in (Block.OTHER, Block.PREAMBLE) or bool(item.get("summary"))
    return Reading(
        True, Part.CLOSING, RESPONSES, block=block, has_text=has_text, is_filled=is_filled
    )


def _read_interaction_status(part: Part, document: Document) -> Reading:
    interaction = _member(document, "interaction") or document
    status = _member(interaction, "status")
    if status == "failed":
        errors = _member(interaction, "errors")
        cause = errors[0] if errors and type(errors) is list else interaction
        error = provider_errors.from_document(cause)._replace(is_finish=True)
        return Reading(True, Part.FINISH, INTERACTIONS, seen=1, finished=1, error=error)
    if part is Part.REMARK:
        return Reading(False, part, INTERACTIONS, {"status": tuple(_flat(status))})
    return _with_reason(Reading(True, part, INTERACTIONS, seen=1, finished=1), status)


def _read_named_finish(dialect: Dialect, part: Part, document: Document) -> Reading:
    marks: Marks = {}
    if dialect.reason:
        leaves = _beside_envelope(_payload(document, ("delta",)), marks)
        reason = dict(leaves).get(dialect.reason)
        if reason is None:
            return Reading(bool(leaves) or "delta" not in document, Part.REMARK, dialect, marks)
    else:
        reason = document.get("stopReason") or document.get("finish_reason")
        reason = reason or _member(document, "delta", "finish_reason")
    finished = int(part is Part.FINISH)
    reading = Reading(True, part, dialect, marks, seen=finished, finished=finished)
    return _with_reason(reading, reason)


def _with_reason(finish: Reading, reason: object) -> Reading:
    if reason in blocks.CALL_REASONS:
        return finish._replace(block=Block.CALL)
    if type(reason) is str and reason in FINISH_ERRORS:
        return finish._replace(error=FINISH_ERRORS[reason])
    return finish


def _member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value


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
    reasons = []
    choices = document[dialect.choices or ""]
    for choice in choices if type(choices) is list else ():
        if type(choice) is not dict:
            continue
        index = choice.get("index")
        bit = 1 << (index % MOST_CHOICES if type(index) is int else 0)
        seen |= bit
        fields: Leaves = [(key, choice[key]) for key in _CHOICE_CONTENT if key in choice]
        leaves = _beside_envelope(fields.copy(), marks)
        if leaves and not _only_annotates(fields):
            content += leaves
            written |= bit
        if (reason := choice.get(dialect.reason)) and reason not in _NO_REASON:
            finished |= bit
            reasons.append(reason)

    progress = bool(written or finished or _beside_envelope(_payload(document, ("delta",)), marks))
    if (written or finished) and not _USAGE.isdisjoint(document):
        _beside_envelope([(key, document[key]) for key in _USAGE if key in document], marks)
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
    part, text = (Part.FINISH, None) if finished else (Part.CONTENT, _text(content))
    reading = Reading(
        True, part, dialect, marks, text, seen, written, finished, block=block, has_text=has_text
    )
    return functools.reduce(_with_reason, reasons, reading)


def _only_annotates(fields: Leaves) -> bool:
    """Whether a choice brings nothing but the sources of its text, which may follow its finish."""
    delta = dict(fields).get("delta")
    if type(delta) is not dict or _ANNOTATIONS.isdisjoint(delta):
        return False
    rest = [item for item in (*fields, *delta.items()) if item[0] not in ("delta", *_ANNOTATIONS)]
    return not _beside_envelope(rest, {})


def _read_ollama(document: Document) -> Reading | None:
    marks: Marks = {}
    content = ("delta", "response", "thinking", "image", "completed")
    leaves = _beside_envelope(_payload(document, content), marks)
    if not leaves:
        if document["done"]:
            return Reading(True, Part.LAST, OLLAMA, marks)
        return Reading(False, _role_or_remark(marks), OLLAMA, marks) if marks else None
    block, has_text = blocks.classify([document], OLLAMA.text_keys)
    part, text = (Part.LAST, None) if document["done"] else (Part.CONTENT, _text(leaves))
    if part is Part.CONTENT and type(step := document.get("completed")) is int:  # Of an image.
        text = text or f"step {step}"
    return Reading(True, part, OLLAMA, marks, text, 1, 1, block=block, has_text=has_text)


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
