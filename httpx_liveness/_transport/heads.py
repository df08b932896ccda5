"""What a response's headers say of its body. Pure."""

from __future__ import annotations

from .._core.attempt import Head
from .._progress import decoding
from .._progress.body_progress import media_type
from .library import header_fields

_REQUEST_IDS = (
    *(b"x-request-id", b"request-id", b"x-amzn-requestid", b"apim-request-id"),
    *(b"x-goog-request-id", b"mistral-correlation-id"),
)
_LONGEST_ID = 128


def read_head(
    status: int, headers: list[tuple[bytes, bytes]], method: str
) -> tuple[Head, list[str]]:
    """With the codings that were applied to the body."""
    fields = header_fields(headers)
    media = media_type(fields.get(b"content-type", b"").decode("latin-1"))
    encoding = fields.get(b"content-encoding")
    codings = decoding.codings(encoding.decode("latin-1")) if encoding else []
    declared = fields.get(b"content-length")
    length = int(declared) if declared and declared.isdigit() else None
    if method == "HEAD" or status in (204, 304):
        length = 0
    request_id = next(filter(None, map(fields.get, _REQUEST_IDS)), b"")[:_LONGEST_ID]
    is_open_ended = not codings and declared is None
    return Head(status, media, length, is_open_ended, request_id.decode("latin-1") or None), codings
