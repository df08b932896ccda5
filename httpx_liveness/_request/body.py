"""Reads a few top-level members of a JSON request, without parsing megabytes of prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from .._progress.dialects import MODEL_LIMIT

_SMALL = 32 * 1024  # Up to here, parsing it all is cheap.
_WINDOW = 16 * 1024

# The limits, which bound the time and the memory that any body can take.
_SEARCH_LIMIT = 64 * 1024 * 1024  # Bytes in which a key is looked for, from the end.
_NAMESAKE_LIMIT = 2000  # Places where a key's name turns up.
_NESTING_LIMIT = 16 * 1024 * 1024  # Bytes whose brackets are counted. Long strings are free.
_VALUE_LIMIT = 1024 * 1024

_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_COLON = re.compile(rb"\s*:\s*")
_DECODER = json.JSONDecoder()


class Unreadable(Exception):
    """The answer lies past a limit, or is no JSON."""


class _LargeObject:
    """Finds a member by searching for its key, and then counting the brackets on one side of it.

    SDKs put the prompt at one end or between the keys, so most of it is only ever searched.
    """

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._last = (0, 0)
        """The last position whose depth was found, and that depth."""
        self._namesakes = 0
        self._counted = 0

    def get(self, key: str) -> Any:
        body, needle = self._body, b'"%b"' % key.encode()
        for position in self._search(needle):
            self._namesakes += 1
            if self._namesakes > _NAMESAKE_LIMIT:
                raise Unreadable
            colon = _COLON.match(body, position + len(needle), position + _SMALL)
            # A quote before a letter opens a string, unless it is escaped.
            if colon and body[position - 1] != ord("\\") and self._depth_at(position) == 1:
                return self._value_at(colon.end())
        return None

    def _search(self, needle: bytes) -> Iterator[int]:
        """Near the start first, and then from the end."""
        body, position = self._body, 0
        while (position := body.find(needle, position + 1, _SMALL + len(needle) - 1)) >= 0:
            yield position
        position, floor = len(body), max(_SMALL, len(body) - _SEARCH_LIMIT)
        while (position := body.rfind(needle, floor, position)) >= 0:
            yield position
        if floor > _SMALL:
            raise Unreadable

    def _depth_at(self, position: int) -> int:
        known = [(0, 0), (len(self._body), 0), self._last]
        nearest, depth = min(known, key=lambda pair: abs(pair[0] - position))
        if nearest <= position:
            depth += self._opened_between(nearest, position)
        else:
            depth -= self._opened_between(position, nearest)
        self._last = (position, depth)
        return depth

    def _opened_between(self, start: int, end: int) -> int:
        """How many more objects open than close. Both ends lie outside strings.

        Arrays need no counting, since a key in one has an object of its own around it.
        """
        opened, in_string = 0, False
        while start < end:
            window = self._body[start : min(end, start + _WINDOW)]
            start += len(window)
            if in_string and b'"' not in window and not window.endswith(b"\\"):
                continue
            self._counted += len(window)
            if self._counted > _NESTING_LIMIT:
                raise Unreadable
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            if window.endswith(b"\\"):  # It escapes the next byte.
                start += 1
            pieces = window.split(b'"')
            outside = b"".join(pieces[in_string::2])
            opened += outside.count(b"{") - outside.count(b"}")
            in_string ^= len(pieces) % 2 == 0
        return opened

    def _value_at(self, start: int) -> Any:
        for size in (1024, _SMALL, _VALUE_LIMIT):
            try:
                text = self._body[start : start + size].decode(errors="replace")
                return _DECODER.raw_decode(text)[0]
            except (ValueError, RecursionError):
                continue
        raise Unreadable


def _members(body: bytes) -> Callable[[str], Any] | None:
    """Gives the value of a top-level key, or None. It may raise `Unreadable`."""
    if not _OBJECT_START.match(body, 0, _SMALL):
        return None
    if len(body) > _SMALL:
        return _LargeObject(body).get
    try:
        document: dict[str, Any] = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return document.get


class RequestBody:
    """What a request says of itself. None is for what it does not say, or not within the limits."""

    def __init__(self, content: bytes | None) -> None:
        """`content` is None if it is streamed."""
        self.content = content
        self._get = _members(content) if content else None
        model, stream = self.get_or_none("model"), self.get_or_none("stream")
        self.model = model[:MODEL_LIMIT] if isinstance(model, str) else None
        self.stream = stream if isinstance(stream, bool) else None

    def get(self, key: str) -> Any:
        """The value of a top-level key, or None. Raises `Unreadable` if it cannot be known."""
        if self._get is None:
            raise Unreadable
        return self._get(key)

    def get_or_none(self, key: str) -> Any:
        try:
            return self._get(key) if self._get else None
        except Unreadable:
            return None
