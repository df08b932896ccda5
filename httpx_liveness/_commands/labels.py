"""Finds the calls with a label, or with labels like a pattern, without parsing the other lines."""

from __future__ import annotations

import json
import re
from fnmatch import fnmatchcase

_LABEL_FIELD = re.compile(rb'"label"\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")')


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?\[]", text) is not None


class Labels:
    """One label, or all that match an `fnmatch` pattern."""

    def __init__(self, text: str, *, is_pattern: bool = False) -> None:
        self._text = text
        self._is_pattern = is_pattern

    def __contains__(self, label: object) -> bool:
        if self._is_pattern:
            return isinstance(label, str) and fnmatchcase(label, self._text)
        return label == self._text

    def occur_in(self, lines: bytes) -> bool:
        return any(_decoded(label) in self for label in set(_LABEL_FIELD.findall(lines)))


def _decoded(string: bytes) -> object:
    try:
        return json.loads(string.decode(errors="replace"))
    except ValueError:
        return None
