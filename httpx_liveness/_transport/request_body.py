"""Reads `model` and `stream` from a JSON request, without parsing megabytes of prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

_SMALL = 32 * 1024
_CANDIDATES = 4
_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_MEMBER_END = re.compile(rb'\s*:\s*(?:"(?:[^"\\]|\\.)*"|\w+)')
_MODEL_LIMIT = 256


def _parse(text: bytes) -> dict[str, Any] | None:
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document


def _positions(body: bytes, needle: bytes) -> Iterator[int]:
    """Where `needle` is: once near the start, then from the end. SDKs put the prompt between."""
    if (first := body.find(needle, 0, _SMALL)) >= 0:
        yield first
    position = len(body)
    while (position := body.rfind(needle, first + 1, position)) >= 0:
        yield position


def _top_level(body: bytes, key: str) -> Any:
    """A key is at the top level if the body's shorter side of it closes into a whole object."""
    needle = b'"%b"' % key.encode()
    tried = 0
    for position in islice(_positions(body, needle), _CANDIDATES):
        tried += 1
        member = _MEMBER_END.match(body, position + len(needle))
        if member is None or body[position - 1 : position] == b"\\":
            continue
        is_early = position < len(body) // 2
        document = _parse(body[: member.end()] + b"}" if is_early else b"{" + body[position:])
        if document is not None:
            return document.get(key)
    return None if tried < _CANDIDATES else (_parse(body) or {}).get(key)


def model_and_stream(body: bytes) -> tuple[str | None, bool]:
    if not _OBJECT_START.match(body):
        return None, False
    if len(body) <= _SMALL:
        document = _parse(body) or {}
        model, stream = document.get("model"), document.get("stream")
    else:
        model, stream = _top_level(body, "model"), _top_level(body, "stream")
    return model[:_MODEL_LIMIT] if isinstance(model, str) else None, stream is True
