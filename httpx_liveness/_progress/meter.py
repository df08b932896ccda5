"""Watches one body, and knows when it last made progress.

The reader only appends chunks to a short tail. They are judged when the tail fills, or when
somebody needs the answer and calls `catch_up`, from any thread.
"""

from __future__ import annotations

import codecs
import threading
from typing import Any, Generic

from . import decoding, rules
from .framing import Framer, Lines, ServerSentEvents
from .judge import IsProgress, Judge, Stamp

SSE = "text/event-stream"
_NDJSON = frozenset(
    f"application/{prefix}{name}"
    for prefix in ("", "x-")
    for name in ("ndjson", "jsonl", "jsonlines", "json-lines", "stream+json")
)
_SSE_STARTS = (b":", b"data:", b"event:", b"id:", b"retry:")

_TAIL_BYTES = 16 * 1024
_LONGEST_TAIL = 64 * 1024
_CHUNK_OVERHEAD = 150  # What a chunk's stamp and its place in the tail weigh.

# One compressed chunk may cost this much. Past either limit, every byte is progress.
INFLATED_LIMIT = 16 * 1024 * 1024
EFFORT_LIMIT = 1024 * 1024


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].partition(",")[0].strip().lower()


class Meter(Generic[Stamp]):
    """A `Stamp` says when a chunk came. The meter hands it back, and never looks inside."""

    def __init__(
        self,
        media: str,
        codings: list[str],
        path: str = "",
        is_progress: IsProgress | None = None,
    ) -> None:
        self._media = media
        self._last_frames = rules.LAST_FRAMES.get(path.rstrip("/").rpartition("/")[2], ())
        self._is_progress = is_progress
        self._judge: Judge[Stamp] | None = None
        self._tail: list[Any] = []  # A stamp, its chunk, the next stamp, and so on.
        self._is_plain_frames = False
        self._room = self._capacity = _TAIL_BYTES
        self._lock = threading.RLock()
        self._judging = False
        self._start = b""
        self._expect_bom = True
        self._first_byte: Stamp | None = None
        self._last_byte: Stamp | None = None
        is_read = media in ("", SSE) or media in _NDJSON or media.endswith(("/json", "+json"))
        self._inflate = decoding.inflater(codings) if is_read and codings else None
        self._every_byte_counts = not is_read or (bool(codings) and self._inflate is None)

    def add(self, stamp: Stamp, chunk: bytes) -> None:
        """Only the reader calls this, and never with an empty chunk."""
        if self._is_plain_frames:  # The hot path: `_add_plain`, without the call.
            self._tail += stamp, chunk
            self._room -= len(chunk) + _CHUNK_OVERHEAD
            if self._room < 0:
                self._make_room()
        elif self._every_byte_counts:
            self._count(stamp)
        elif self._inflate is None:
            self._add_plain(stamp, chunk)
        else:
            self._add_compressed(stamp, chunk, self._inflate)

    def _count(self, stamp: Stamp) -> None:
        if self._first_byte is None:
            self._every_byte_counts, self._inflate, self._first_byte = True, None, stamp
        self._last_byte = stamp

    def _add_compressed(self, stamp: Stamp, chunk: bytes, inflate: decoding.Inflate) -> None:
        size, effort_before = 0, self._effort()
        try:
            for piece in filter(None, inflate(chunk)):
                self._add_plain(stamp, piece)
                size += len(piece)
                too_much = size > INFLATED_LIMIT or self._effort() - effort_before > EFFORT_LIMIT
                if too_much or self._every_byte_counts:
                    self._count(stamp)
                    return
        except Exception:  # A corrupt body is for the caller's own decoder to report.
            self._count(stamp)

    def _effort(self) -> int:
        return self._judge.effort if self._judge else 0

    def _add_plain(self, stamp: Stamp, text: bytes) -> None:
        if self._judge is None and not (text := self._open(stamp, text)):
            return
        self._tail += stamp, text
        self._room -= len(text) + _CHUNK_OVERHEAD
        if self._room < 0:
            self._make_room()

    def _make_room(self) -> None:
        # While nobody else asks, the tail grows, so that a burst is judged less often.
        capacity = min(2 * self._capacity, _LONGEST_TAIL)
        self.catch_up()
        self._room = self._capacity = capacity

    def _open(self, stamp: Stamp, text: bytes) -> bytes:
        """Find out what kind of body this is. Returns the text that is to be framed, if any."""
        text, self._start = self._start + text, b""
        if self._expect_bom:
            if codecs.BOM_UTF8.startswith(text) and text != codecs.BOM_UTF8:
                self._start = text
                return b""
            self._expect_bom = False
            text = text.removeprefix(codecs.BOM_UTF8)
        if self._media == SSE:
            return self._frame(ServerSentEvents(), text)
        if self._media in _NDJSON:
            return self._frame(Lines(), text)
        text = text.lstrip()
        if not self._media and text.startswith(_SSE_STARTS):
            return self._frame(ServerSentEvents(), text)
        if not self._media and any(start.startswith(text) for start in _SSE_STARTS):
            self._start = text
        elif text:
            self._count(stamp)
        return b""

    def _frame(self, framer: Framer, text: bytes) -> bytes:
        self._judge = Judge(framer, self._last_frames, self._is_progress)
        self._is_plain_frames = self._inflate is None
        return text

    def catch_up(self, *, only_if_quick: bool = False) -> bool:
        """Judge the tail. With `only_if_quick`, refuse to wait, run user code or do much work."""
        judge = self._judge
        if judge is None:
            return True
        if not self._lock.acquire(blocking=not only_if_quick):
            return False
        try:
            # `_judging` is seen only on re-entry, from a signal handler or from `is_progress`.
            if self._judging or not (count := len(self._tail)):
                return not self._judging
            if only_if_quick and (
                self._is_progress is not None
                or judge.framer.data_held > _TAIL_BYTES
                or len(self._tail[-1]) > _TAIL_BYTES
            ):
                return False
            self._judging = True
            self._room = self._capacity = _TAIL_BYTES
            try:
                stamps, chunks = self._tail[0:count:2], self._tail[1:count:2]
                del self._tail[:count]
                judge.feed(stamps, chunks)
            finally:
                self._judging = False
            return True
        finally:
            self._lock.release()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    # What follows is true as of the last `catch_up`.

    @property
    def first(self) -> Stamp | None:
        judge = self._judge
        return (judge and (judge.first or judge.arriving)) or self._first_byte

    @property
    def last(self) -> Stamp | None:
        judge = self._judge
        return self._last_byte or (judge and (judge.arriving or judge.last)) or None

    @property
    def may_complete(self) -> bool:
        """Whether this body's path has a frame that completes an answer."""
        return bool(self._last_frames) and self._media in ("", SSE)

    @property
    def complete(self) -> bool:
        """Whether that frame has come, and ending the body here would cut no data."""
        judge = self._judge
        return judge is not None and judge.complete and not judge.framer.data_held

    @property
    def answered(self) -> bool:
        """Whether a reader who stops here has had the whole answer, on any path."""
        judge = self._judge
        return judge is not None and (judge.complete or judge.ends_an_answer)

    @property
    def between_frames(self) -> bool:
        return not self._start and (self._judge is None or self._judge.framer.between_frames)
