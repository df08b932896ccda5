"""Tells from unparsed bytes which frames may matter, so that the others need not be read.

A marker may match a frame that does not matter, but must match every frame that does. Each pattern
starts with a literal and is searched for alone, which is several times faster than an alternation.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from .dialects import BEDROCK_END, DIALECTS, Dialect, Part

_REASON = r'eason"(?!\s*:\s*(?:null|""|"null"|"FINISH_REASON_UNSPECIFIED"))'
_ANY_ENDING = ("error", "exception", r"\[DONE\]", BEDROCK_END)
# OpenRouter repeats each piece of reasoning under the key `text`.
_TEXT = r'{key}"(?<="{key}")(?<!reasoning\.text","text")\s*:\s*"[^"]'


class Markers:
    """A set of patterns. Bytes are marked if any of them is found."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._searches = [re.compile(each.encode()).search for each in dict.fromkeys(patterns)]

    def are_in(self, text: bytes | None) -> bool:
        """None stands for bytes that cannot be searched, and so may hold anything."""
        if text is None:
            return True
        for search in self._searches:  # noqa: SIM110  A generator would double the cost.
            if search(text):
                return True
        return False


def _names(dialect: Dialect, *parts: Part) -> list[str]:
    return [re.escape(name) for part in parts for name in dialect.frames.get(part, ())]


def _finishes(dialect: Dialect) -> list[str]:
    return [_REASON] if dialect.reason else _names(dialect, Part.FINISH)


def _texts(dialect: Dialect) -> list[str]:
    keys = [_TEXT.format(key=key) for key in dialect.text_keys]
    return keys + [re.escape(name.partition(".")[2]) for name in dialect.text_frames]


def _endings(dialect: Dialect) -> list[str]:
    names = _names(dialect, Part.LAST, Part.FAILURE, Part.BARE_LAST)
    return [*_ANY_ENDING, *_finishes(dialect), *names, *dialect.ending_markers]


@functools.cache
def lasting(dialect: Dialect, *, finish: bool, text: bool) -> Markers:
    """Of the frames that still matter after later content: a finish, and the first text."""
    return Markers(_finishes(dialect) * finish + _texts(dialect) * text)


@functools.cache
def notable(dialect: Dialect | None, *, text: bool) -> Markers:
    """Of the frames that end an answer, well or badly, and with `text` of those that have some."""
    if dialect is None:
        return Markers(pattern for row in DIALECTS for pattern in _endings(row))
    return Markers(_endings(dialect) + _texts(dialect) * text)
