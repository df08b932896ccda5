"""What a response's headers say of it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from .._progress import decoding
from .._progress.bodies import media_type

_REQUEST_IDS = (
    *(b"x-request-id", b"request-id", b"x-amzn-requestid", b"apim-request-id"),
    *(b"x-goog-request-id", b"mistral-correlation-id"),
)
_LONGEST_ID = 128


class Head(NamedTuple):
    """The status, and the few headers that any decision depends on."""

    status: int
    media: str
    length: int | None
    is_open_ended: bool
    """With neither a length nor an encoding, a body can be ended early and still be valid."""
    request_id: str | None = None
    retry_after: float | None = None
    """The seconds for which an error asks to be left alone."""
    forbids_retry: bool = False
    """Whether an error has `x-should-retry: false`, which the SDKs obey too."""


def read_head(status: int, fields: Mapping[bytes, bytes], method: str) -> tuple[Head, list[str]]:
    """`fields` are by lower-case name. Also returns the codings that were applied to the body."""
    media = media_type(fields.get(b"content-type", b"").decode("latin-1"))
    encoding = fields.get(b"content-encoding")
    codings = decoding.codings(encoding.decode("latin-1")) if encoding else []
    declared = fields.get(b"content-length")
    length = int(declared) if declared and declared.isdigit() else None
    if method == "HEAD" or status in (204, 304):
        length = 0
    request_id = next(filter(None, map(fields.get, _REQUEST_IDS)), b"")[:_LONGEST_ID]
    is_open_ended = not codings and declared is None
    head = Head(status, media, length, is_open_ended, request_id.decode("latin-1") or None)
    if status >= 400:
        forbids_retry = fields.get(b"x-should-retry", b"").strip().lower() == b"false"
        head = head._replace(retry_after=_retry_after(fields), forbids_retry=forbids_retry)
    return head, codings


def _retry_after(fields: Mapping[bytes, bytes]) -> float | None:
    """From OpenAI's and Azure's header in milliseconds, or HTTP's, in seconds or as a date."""
    for name, unit in ((b"retry-after-ms", 0.001), (b"retry-after", 1.0)):
        try:
            seconds = float(fields.get(name, b"")) * unit
        except ValueError:
            continue
        if 0 <= seconds < inf:
            return seconds
    if b"retry-after" not in fields:
        return None
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    try:
        date = parsedate_tz(fields[b"retry-after"].decode("latin-1"))
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None
