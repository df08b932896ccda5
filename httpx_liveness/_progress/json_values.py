"""Parses JSON that may be damaged, or of which only the start has come."""

from __future__ import annotations

import json
import re
from typing import Any

Json = dict[str, Any]

HEAD = 4096
"""This much of a large frame or document is enough to show what it is."""

DECODER = json.JSONDecoder(strict=False)
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[{}\[\],]')
_CLOSERS = {"{": "}", "[": "]"}


def parse(data: bytes) -> Any:
    """None if it is no JSON, or is nested deeper than Python parses."""
    text = data.strip().decode(errors="replace")
    try:
        value, end = DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value if end == len(text) else None


def parse_head(data: bytes) -> Any:
    """The value that begins in the first `HEAD` bytes, with whatever is open there closed."""
    head = data[:HEAD].decode(errors="replace")
    closers, last_whole = "", 0
    for token in _TOKEN.finditer(head):
        if token[0] in _CLOSERS:
            closers, last_whole = _CLOSERS[token[0]] + closers, token.end()
        elif token[0] in ("}", "]"):
            closers, last_whole = closers[1:], token.end()
        elif token[0] == ",":
            last_whole = token.start()
        if not closers:
            break
    # The cut may lie in a string, in one of a string's escapes, or anywhere else.
    before_escape = head.rpartition("\\")[0].rstrip("\\")
    for start in (head + '"', before_escape + '"', head[:last_whole]):
        if isinstance(value := parse((start + closers).encode()), (dict, list)):
            return value
    return None
