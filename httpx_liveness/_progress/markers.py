"""Tells from unparsed bytes which frames may matter, so that the others need not be read.

A marker may match a frame that does not matter, but must match every frame that does. It is a
literal, which is several times faster to find than any pattern, and then what must follow that.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from .dialects import BEDROCK_END, DIALECTS, Dialect, Part

Marker = tuple[str, str]
"""A literal, and a pattern for what follows it."""

_A_REASON = r'(?!\s*:\s*(?:null|""|"null"|"FINISH_REASON_UNSPECIFIED"))'
# OpenRouter repeats each piece of reasoning under the key `text`.
_SOME_TEXT = r'(?<="{key}")(?<!reasoning\.text","text")\s*:\s*"[^"]'
_IN_ANY_ENDING = ("error", "exception", "[DONE]", BEDROCK_END)


class Markers:
    """Bytes are marked if any one of these is found in them."""

    def __init__(self, markers: Iterable[Marker]) -> None:
        self._searches = [
            (literal.encode(), re.compile((re.escape(literal) + rest).encode()).search)
            for literal, rest in dict.fromkeys(markers)
        ]

    def are_in(self, text: bytes | None) -> bool:
        """None stands for bytes that cannot be searched, and so may hold anything."""
        if text is None:
            return True
        for literal, search in self._searches:
            if (start := text.find(literal)) >= 0 and search(text, start):
                return True
        return False


def _names(dialect: Dialect, *parts: Part) -> list[Marker]:
    return [(name, "") for part in parts for name in dialect.frames.get(part, ())]


def _finishes(dialect: Dialect) -> list[Marker]:
    if dialect.reason is None:
        return _names(dialect, Part.FINISH)
    # Its end alone starts with a rare character, and also finds Gemini's `blockReason`.
    return [('Reason"' if dialect.reason.endswith("Reason") else '_reason"', _A_REASON)]


def _texts(dialect: Dialect) -> list[Marker]:
    keys = [(f'{key}"', _SOME_TEXT.format(key=key)) for key in dialect.text_keys]
    return keys + [(name, "") for name in dialect.text_frames]


def _endings(dialect: Dialect) -> list[Marker]:
    names = _names(dialect, Part.LAST, Part.FAILURE, Part.BARE_LAST)
    anywhere = [(literal, "") for literal in _IN_ANY_ENDING]
    return [*anywhere, *_finishes(dialect), *names, *dialect.ending_markers]


@functools.cache
def lasting(dialect: Dialect, *, finish: bool, text: bool) -> Markers:
    """Of the frames that still matter after later content: a finish, and the first text."""
    return Markers(_finishes(dialect) * finish + _texts(dialect) * text)


@functools.cache
def notable(dialect: Dialect | None, *, text: bool) -> Markers:
    """Of the frames that end an answer, well or badly, and with `text` of those that have some."""
    if dialect is None:
        return Markers(marker for row in DIALECTS for marker in _endings(row))
    return Markers(_endings(dialect) + _texts(dialect) * text)
