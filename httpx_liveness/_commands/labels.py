"""Finds the calls with a label, or with labels like a pattern, without parsing the other lines."""

from __future__ import annotations

import json
import re
from fnmatch import fnmatchcase

# Some writer of JSON may escape any other character, so only these can be searched for as bytes.
_ESCAPABLE = r"[^a-zA-Z0-9_ .:,;@#!()*?\[\]-]"
_WILDCARD = r"\[.*\]|[*?\[]"
_LABEL_FIELD = re.compile(rb'"label"\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")')


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?\[]", text) is not None


class Labels:
    """One label, or all that match an `fnmatch` pattern."""

    def __init__(self, text: str, *, is_pattern: bool = False) -> None:
        self._text = text
        self._is_pattern = is_pattern
        unknown = f"{_WILDCARD}|{_ESCAPABLE}" if is_pattern else _ESCAPABLE
        runs = re.split(unknown, text, flags=re.DOTALL)
        runs[0] = '"' + runs[0]
        runs[-1] += '"'
        self._needle = max(runs, key=len).encode()
        """Bytes that every line with such a label holds."""

    def __contains__(self, label: object) -> bool:
        if self._is_pattern:
            return isinstance(label, str) and fnmatchcase(label, self._text)
        return label == self._text

    def occur_in(self, lines: bytes) -> bool:
        # On a ledger, CPython's search from the right takes two thirds of the time of `in`.
        if lines.rfind(self._needle) < 0:
            return False
        return any(_decoded(label) in self for label in set(_LABEL_FIELD.findall(lines)))


def _decoded(string: bytes) -> object:
    try:
        return json.loads(string.decode(errors="replace"))
    except ValueError:
        return None
