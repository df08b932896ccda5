"""What kind of body this is, by its type and by how it starts."""

from __future__ import annotations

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


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].partition(",")[0].strip().lower()


def framer_for(media: str, is_model_call: bool) -> type[Framer] | None:
    if is_model_call and media == eventstream.MEDIA:
        return eventstream.EventStream
    return _TEXT_FRAMERS.get(media)


def is_json(media: str) -> bool:
    return not media or media.endswith(("/json", "+json"))


def may_become_sse(start: bytes) -> bool:
    return start in _SSE_PREFIXES


def is_page(media: str, start: bytes) -> bool:
    """Whether this is a proxy's HTML. Plain text may be a model's, and start with `<think>`."""
    return start.startswith(b"<") and (is_json(media) or "html" in media)
