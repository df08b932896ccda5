"""What kind of body this is, by its type and by how it starts."""

from __future__ import annotations

import re

from . import eventstream
from .framing import Framer, Lines, ServerSentEvents

SSE = "text/event-stream"
SSE_STARTS = (b":", b"data:", b"event:", b"id:", b"retry:")

_SSE_PREFIXES = {start[:end] for start in SSE_STARTS for end in range(len(start) + 1)}
_TEXT_FRAMERS: dict[str, type[Framer]] = {
    SSE: ServerSentEvents,
    **{
        f"application/{prefix}{name}": Lines
        for prefix in ("", "x-")
        for name in ("ndjson", "jsonl", "jsonlines", "json-lines", "stream+json")
    },
}
_TOKEN = re.compile(rb'[{}\[\]]|"(?:[^"\\]|\\.)*"?')
_ERROR = re.compile(rb'"error"\s*:\s*[^\snf]|"type"\s*:\s*"error"')


def framer_for(media: str, is_model_call: bool) -> type[Framer] | None:
    if is_model_call and media == eventstream.MEDIA:
        return eventstream.EventStream
    return _TEXT_FRAMERS.get(media)


def is_json(media: str) -> bool:
    return not media or media.endswith(("/json", "+json"))


def may_become_sse(start: bytes) -> bool:
    return start in _SSE_PREFIXES


def shows_an_error(start: bytes) -> bool:
    """Whether a JSON document that starts so has an error at its top level."""
    start = start.removeprefix(b"[")  # Gemini streams an array of documents.
    depth = 0
    for token in _TOKEN.finditer(start):
        if token[0] in b"{[":
            depth += 1
        elif token[0] in b"]}":
            depth -= 1
            if depth <= 0:
                break
        elif depth == 1 and _ERROR.match(start, token.start()):
            return True
    return False
