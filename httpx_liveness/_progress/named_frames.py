"""Reads the frames of the dialects that name theirs, such as `content_block_delta`."""

from __future__ import annotations

from typing import Any

from . import blocks, provider_errors
from .blocks import Block
from .dialects import INTERACTIONS, RESPONSES, Dialect, Part, frame_named
from .envelope import TEXT_KEYS, Document, Marks, beside_envelope, flat, loop_text, payload
from .frame_reading import Reading
from .provider_errors import FINISH_ERRORS

_BLOCK_FIELDS = ("content_block", "item", "part", "step", "content", "delta", "start")
_DELTA_FIELDS = ("delta", "text", "tool_call_delta")
_TEXT_BLOCKS = (
    *(None, "text", "thinking", "thought", "message", "reasoning", "model_output"),
    *("output_text", "summary_text", "reasoning_text"),
)
_ITEM_DONE = "response.output_item.done"


def read_by_name(names: list[str], document: Document) -> Reading | None:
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
        delta = document.get("delta")
        block, has_text = Block.TEXT, not (type(delta) is str and delta.isspace())
    else:
        block, has_text = blocks.classify(pieces, dialect.text_keys)
    if block is Block.PREAMBLE or (part is Part.BLOCK and _starts_empty_block(document)):
        return Reading(True, Part.OPENING, dialect, block=block)
    marks: Marks = {}
    text = None
    if part is Part.CONTENT and not document.keys().isdisjoint(_DELTA_FIELDS):
        leaves = beside_envelope(payload(document, _DELTA_FIELDS), marks)
        if not leaves:
            return Reading(False, Part.REMARK, dialect, marks)
        text = loop_text(leaves)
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
        return Reading(False, part, INTERACTIONS, {"status": tuple(flat(status))})
    return with_reason(Reading(True, part, INTERACTIONS, seen=1, finished=1), status)


def _read_named_finish(dialect: Dialect, part: Part, document: Document) -> Reading:
    marks: Marks = {}
    if dialect.reason:
        leaves = beside_envelope(payload(document, ("delta",)), marks)
        reason = dict(leaves).get(dialect.reason)
        if reason is None:
            return Reading(bool(leaves) or "delta" not in document, Part.REMARK, dialect, marks)
    else:
        reason = document.get("stopReason") or document.get("finish_reason")
        reason = reason or _member(document, "delta", "finish_reason")
    finished = int(part is Part.FINISH)
    reading = Reading(True, part, dialect, marks, seen=finished, finished=finished)
    return with_reason(reading, reason)


def with_reason(finish: Reading, reason: object) -> Reading:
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
            leaves = beside_envelope([(field, block)], {})
            return block.get("type") in _TEXT_BLOCKS and not any(
                key in TEXT_KEYS for key, _ in leaves
            )
    return False
