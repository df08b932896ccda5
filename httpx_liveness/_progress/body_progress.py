"""Watches one body: when it made progress, and where in its answer it is.

The reader only appends chunks to a short tail. They are judged when the tail fills, or when
somebody needs the answer and calls `catch_up`, from any thread.
"""

from __future__ import annotations

import codecs
from math import inf
from typing import Any

from .._runtime.clock import Stamp
from .._runtime.threads import Lock
from . import bodies, decoding, documents, markers, provider_errors, rules
from .answer import Answer
from .dialects import Dialect
from .eventstream import EventStream
from .framing import Framer, ServerSentEvents
from .judge import Judge, snapshot
from .provider_errors import ProviderError
from .readings import IsProgress

_TAIL_BYTES = 16 * 1024
_LONGEST_TAIL = 64 * 1024
_CHUNK_OVERHEAD = 150  # What a chunk's stamp and its place in the tail weigh.

# One compressed chunk may cost this much. Past either limit, every byte is progress.
INFLATED_LIMIT = 16 * 1024 * 1024
EFFORT_LIMIT = 1024 * 1024


class _Search:
    """Looks through the chunks that follow a judge, each once, for frames with certain markers."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        # So that no marker is split, only whole frames count.
        self._framer = snapshot(judge.framer)
        self._position = 2

    def finds(self, wanted: markers.Markers, tail: list[Any]) -> bool:
        chunks = tail[self._position :: 2]
        if tail[0] is not self.judge:  # Another thread has just judged, and moved the chunks.
            return True
        framer = self._framer
        frames, _ = framer.take(framer.join(chunks)) if chunks else ([], 0)
        self._position += 2 * len(chunks)
        return wanted.are_in(framer.searchable(frames))


class BodyProgress:
    """Only the reader calls `add`, `catch_up_if_notable` and `end`. The rest is for any thread.

    Judging works on a copy of the judge, under the lock. One assignment then replaces the old
    judge and the chunks that were judged. So nobody sees half a result, and an interrupt that
    lands anywhere in `catch_up` loses nothing: the next call does the work again.
    """

    def __init__(
        self,
        media: str,
        codings: list[str],
        path: str = "",
        is_progress: IsProgress | None = None,
        *,
        dialect: Dialect | None = None,
        repeat_limit: float = 256,
        choices: int = 1,
        status: int = 200,
        expects_document: bool = False,
        expects_finish: bool = False,
    ) -> None:
        """`expects_document` is for a model call with no dialect, whose answer is always JSON."""
        self._expects_answer = dialect is not None or expects_document
        self._media = media
        self._path = path
        self._is_progress = is_progress
        self._dialect = dialect
        self._repeat_limit = repeat_limit
        self._choices = choices
        self._status = status
        self._tail: list[Any] = [None]  # The judge, then a stamp, its chunk, and so on.
        self._is_plain_frames = False
        self._room = self._capacity = _TAIL_BYTES
        self._lock = Lock()
        self._is_busy = False
        self._has_ended = False
        self._start = b""  # Held until it shows what kind of body this is.
        self._expect_bom = True
        self._document: bytes | None = None  # The start of a body that has no frames.
        self._last_character = b""  # Of such a body, but for white space, if it is not encoded.
        self._is_encoded = bool(codings)
        self._search: _Search | None = None
        self._first_byte: Stamp | None = None
        self._last_byte: Stamp | None = None
        self._longest_silence = 0.0
        self._framer = bodies.framer_for(media, dialect is not None)
        self._is_opaque = self._framer is None and not bodies.is_json(media)
        is_read = self._expects_answer or not self._is_opaque
        self._inflate = decoding.inflater(codings) if is_read and codings else None
        self._is_read = is_read and (not codings or self._inflate is not None)

    is_misleading = has_finish_reason = stopped_at_length = False

    def add(self, stamp: Stamp, chunk: bytes) -> None:
        self._add(stamp, chunk)
        self.catch_up()

    def _add(self, stamp: Stamp, chunk: bytes) -> bool:
        """The chunk is never empty. False if it only joined the tail, which takes no time."""
        if self._is_plain_frames:  # The hot path: `_add_plain`, without the call.
            self._tail += stamp, chunk
            self._room -= len(chunk) + _CHUNK_OVERHEAD
            if self._room >= 0:
                return False
            self._make_room()
            return True
        if self._is_read and self._inflate:
            self._add_compressed(stamp, chunk, self._inflate)
        elif self._is_read:
            self._add_plain(stamp, chunk)
        if not self._is_read or self._document is not None or self._is_opaque:
            self._count(stamp)
            if self._expects_answer and not self._is_encoded:
                self._last_character = chunk.rstrip()[-1:] or self._last_character
        return True

    def _count(self, stamp: Stamp) -> None:
        """In this body, every byte is progress."""
        if (last := self._last_byte) is None:
            self._first_byte = stamp
        elif stamp[1] - last[1] > self._longest_silence:
            self._longest_silence = stamp[1] - last[1]
        self._last_byte = stamp

    def _stop_reading(self) -> None:
        self._is_read, self._inflate = False, None

    def _add_compressed(self, stamp: Stamp, chunk: bytes, inflate: decoding.Inflate) -> None:
        size, effort_before = 0, self._effort()
        try:
            for piece in filter(None, inflate(chunk)):
                self._add_plain(stamp, piece)
                size += len(piece)
                too_much = size > INFLATED_LIMIT or self._effort() - effort_before > EFFORT_LIMIT
                if too_much or not self._is_read:
                    self._stop_reading()
                    return
        except Exception:  # A corrupt body is for the caller's own decoder to report.
            self._stop_reading()

    def _effort(self) -> int:
        judge = self._judge
        return judge.effort if judge else 0

    def _add_plain(self, stamp: Stamp, text: bytes) -> None:
        if self._tail[0] is None and self._document is None:
            text = self._open(text)
        if self._document is not None:
            self._document += text[: rules.HEAD - len(self._document)]
            if len(self._document) == rules.HEAD:
                self._stop_reading()
        elif text:
            self._tail += stamp, text
            self._room -= len(text) + _CHUNK_OVERHEAD
            if self._room < 0:
                self._make_room()

    def _make_room(self) -> None:
        # While nobody else asks, the tail grows, so that a burst is judged less often.
        capacity = min(2 * self._capacity, _LONGEST_TAIL)
        self.catch_up()
        self._room = self._capacity = capacity

    def _open(self, text: bytes) -> bytes:
        """Find out what kind of body this is. Returns the text that is to be kept, if any."""
        text, self._start = self._start + text, b""
        framer, is_model_call = self._framer, self._dialect is not None
        if framer is EventStream and self._expect_bom and text[0] <= 1:  # A length under 32 MiB.
            return self._frame(framer(), text)
        if self._expect_bom:
            if codecs.BOM_UTF8.startswith(text) and text != codecs.BOM_UTF8:
                self._start = text
                return b""
            self._expect_bom = False
            text = text.removeprefix(codecs.BOM_UTF8)
        if framer and not is_model_call:
            return self._frame(framer(), text)
        text = text.lstrip()
        if is_model_call or not self._media:
            if text.startswith(bodies.SSE_STARTS):
                return self._frame(ServerSentEvents(), text)
            if bodies.may_become_sse(text):
                self._start = text
                return b""
        # Some gateways label a whole answer, or an error, as the stream that was asked for.
        is_mislabelled = framer is ServerSentEvents and text.startswith((b"{", b"["))
        if framer and framer is not EventStream and not is_mislabelled:
            return self._frame(framer(), text)
        if text:
            self._document = b""
        return text

    def _frame(self, framer: Framer, text: bytes) -> bytes:
        is_pull = self._path.rstrip("/").endswith("/api/pull")
        repeat_limit = self._repeat_limit if self._dialect or is_pull else inf
        answer = Answer(self._dialect, repeat_limit, self._choices)
        self._tail[0] = Judge(framer, answer, self._is_progress, is_pull=is_pull)
        self._is_plain_frames = self._inflate is None
        if self._is_opaque:  # Its bytes counted until they showed it to be SSE.
            self._is_opaque, self._first_byte, self._last_byte = False, None, None
            self._longest_silence = 0.0
        return text

    def catch_up(self, *, only_if_quick: bool = False) -> bool:
        """Judge the tail. With `only_if_quick`, refuse to wait, run user code or do much work."""
        tail = self._tail
        judge, *pending = tail[:2]
        if not pending:
            return True
        if only_if_quick and (
            self._is_busy
            or self._is_progress is not None
            or judge.framer.data_held > _TAIL_BYTES
            or any(len(chunk) > _TAIL_BYTES for chunk in tail[2:][-1:])
        ):
            return False
        return self._judge_tail(is_end=False)

    def catch_up_if_notable(self, *, for_text: bool) -> None:
        """Bring `has_good_output`, `complete`, `error` and, if asked, `has_text` up to date.

        In the middle of an answer, that takes only a search of the new bytes.
        """
        judge = self._judge
        if judge is None:
            return
        answer = judge.answer
        if answer.can_skip and not (answer.complete or answer.error):
            if not answer.is_followed:
                return
            # Taken out while it is in use, so that an interrupt cannot leave half a step behind.
            search, self._search = self._search, None
            if search is None or search.judge is not judge:
                search = _Search(judge)
            wanted = markers.notable(answer.shape, text=for_text and not answer.has_text)
            if not search.finds(wanted, self._tail):
                self._search = search
                return
        self.catch_up()

    def end(self) -> None:
        """The body has ended cleanly. A whole final frame counts without its blank line."""
        judge, *pending = self._tail[:2]
        has_work = pending or (judge and judge.holds_half_a_frame)
        self._has_ended = not has_work or self._judge_tail(is_end=True)

    def _judge_tail(self, *, is_end: bool) -> bool:
        # Owned already only on re-entry, from a signal handler or from `is_progress`.
        if self._lock._is_owned():  # type: ignore[attr-defined]
            return False
        with self._lock:
            self._is_busy = True  # If an interrupt leaves it set, only quick calls are refused.
            self._room = self._capacity = _TAIL_BYTES
            tail = self._tail
            count = len(tail)
            judge = tail[0].copy()
            judge.feed(tail[1:count:2], tail[2:count:2])
            if is_end:
                judge.end()
            tail[:count] = [judge]
            self._is_busy = False
        return True

    def after_fork(self) -> None:
        self._lock, self._is_busy = Lock(), False

    # What follows is true as of the last `catch_up`.

    @property
    def _judge(self) -> Judge | None:
        judge: Judge | None = self._tail[0]
        return judge

    @property
    def first(self) -> Stamp | None:
        judge = self._judge
        return (judge and (judge.first or judge.arriving)) or self._first_byte

    @property
    def last(self) -> Stamp | None:
        judge = self._judge
        return self._last_byte or (judge and (judge.arriving or judge.last)) or None

    @property
    def first_output(self) -> Stamp | None:
        """The first progress that is more than an opening frame."""
        judge = self._judge
        arriving = judge.arriving if judge and judge.output_is_arriving else None
        return (judge and judge.first_output) or arriving or self._first_byte

    @property
    def last_output(self) -> Stamp | None:
        judge = self._judge
        arriving = judge.arriving if judge and judge.output_is_arriving else None
        return self._last_byte or arriving or (judge and judge.last_output) or None

    @property
    def is_framed(self) -> bool:
        """Whether it is a stream of frames, or is labelled as one and has not begun."""
        return self._judge is not None or (self._framer is not None and self._document is None)

    @property
    def is_document(self) -> bool:
        """Whether a JSON document has begun."""
        return (self._document or b"").startswith((b"{", b"["))

    @property
    def is_whole_document(self) -> bool:
        """Whether that document has closed. Of one that is longer than its head, we cannot tell."""
        return self.is_document and documents.is_whole(self._document or b"") and self._is_read

    @property
    def _is_no_answer(self) -> bool:
        """Whether a model call has got an HTML page, or `[DONE]` outside any frame."""
        start = self._document
        if not (self._expects_answer and start):
            return False
        return bodies.is_page(self._media, start) or start.rstrip() == rules.DONE

    @property
    def _head_is_final(self) -> bool:
        """Whether we have seen all that we will of a document."""
        return self._has_ended or not self._is_read or self.is_whole_document

    @property
    def has_good_output(self) -> bool:
        """Whether there has been output that is known not to be an error. Later ones leave it."""
        if judge := self._judge:
            is_good = judge.answer.has_good_output or judge.good_output_is_arriving
            return is_good or not self._is_read
        if not (start := self._document):
            return not self._is_read and self._first_byte is not None
        if self._is_no_answer or not self.is_document:
            return not self._is_no_answer
        is_error = documents.is_error(start)
        if is_error is None:
            return self._head_is_final and self.error is None
        return not is_error

    @property
    def has_text(self) -> bool:
        """Whether text for a person has come in a stream."""
        judge = self._judge
        return judge is not None and judge.answer.has_text

    @property
    def has_unknown_shape(self) -> bool:
        """Whether there is good output, in a body in which we cannot tell text or an ending."""
        judge = self._judge
        if judge and judge.answer.shape and self._is_read and not judge.framer.is_lost:
            return False
        return not self.is_document and self.has_good_output

    @property
    def error(self) -> ProviderError | None:
        """The provider's error that the body ends in so far.

        A stream can have one only in a dialect, but any JSON document can be one. A document's is
        not given while more of it may come, since its code may be in that part.
        """
        error, start = None, self._document or b""
        if judge := self._judge:
            error = judge.answer.error if judge.answer.is_followed and self._is_read else None
        elif self.is_document and self._head_is_final:
            if self._status >= 400:
                error = provider_errors.from_start(start)
            else:
                error = documents.error_in(start, is_answer=self._dialect is not None)
        return error and provider_errors.under_status(error, self._status)

    @property
    def is_thinking(self) -> bool:
        """Whether a tool call is open, or a block that comes in one piece."""
        judge = self._judge
        return judge is not None and judge.answer.is_thinking

    @property
    def ends_in_tool_call(self) -> bool:
        """Whether the latest content or finish is a tool call that has yet to be run."""
        judge = self._judge
        return judge is not None and judge.answer.ends_in_tool_call

    @property
    def longest_idle(self) -> float:
        """The longest finished wait for progress since the first output, to within a second."""
        judge = self._judge
        return max(judge.longest_idle if judge else 0.0, self._longest_silence)

    @property
    def is_compressed(self) -> bool:
        return self._inflate is not None

    @property
    def may_complete(self) -> bool:
        """Whether this body could have a last frame. Until it starts, any type may prove SSE."""
        return self._dialect is not None and self._is_read and self._document is None

    @property
    def _uncut_answer(self) -> Answer | None:
        """The answer, if it is still followed, and ending the body here would cut no data."""
        judge = self._judge
        return judge.answer if judge and self._is_read and not judge.holds_half_a_frame else None

    @property
    def complete(self) -> bool:
        """Whether a last frame has come, and nothing has reopened the answer."""
        answer = self._uncut_answer
        return answer is not None and answer.complete

    @property
    def finished(self) -> bool:
        """Whether it is sure that the answer has finished."""
        answer = self._uncut_answer
        return answer is not None and answer.finished

    @property
    def answered(self) -> bool:
        """Whether a reader who stops here has had the whole answer, on any path."""
        judge = self._judge
        return judge is not None and judge.answer.answered

    @property
    def at_last_frame(self) -> bool:
        """Whether the last progress is a frame at which an SDK stops reading."""
        judge = self._judge
        return judge is not None and judge.answer.at_last_frame

    @property
    def truncated(self) -> bool:
        """After `end`: whether a model's answer stopped short, or never began."""
        if not (self._has_ended and self._expects_answer):
            return False
        judge = self._judge
        if judge is None:
            is_blank = self._document is None and not (self._start and self._is_opaque)
            if is_blank:
                return self._is_read or self.first is None
            return self._is_no_answer or self._is_cut_document
        if not self.may_complete or judge.framer.is_lost:
            return False
        if judge.answer.shape is None and self.first_output:
            return False
        return judge.holds_half_a_frame or not judge.answer.concluded

    @property
    def _is_cut_document(self) -> bool:
        """Of a document that is longer than its head, only the last character can show that."""
        is_plain_text = self._is_opaque and not (self._document or b"").startswith(b'{"')
        if not self.is_document or is_plain_text:
            return False
        if self._is_read:
            return documents.is_cut(self._document or b"")
        return self._last_character not in (b"", b"}", b"]")
