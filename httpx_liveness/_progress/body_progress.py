"""Reads one body as it comes: inflates it, finds out what kind it is, and cuts it into frames."""

from __future__ import annotations

import codecs
from copy import copy
from math import inf

from .._runtime.clock import Stamp
from . import bodies, decoding, json_values, readings, rules
from .answer import Answer
from .dialects import Dialect
from .documents import Document
from .eventstream import EventStream
from .framing import BARE_ERROR, FRAME_LIMIT, Framer, ServerSentEvents
from .json_values import HEAD
from .readings import IsProgress

# One compressed chunk may inflate to this much. Past either limit, every byte is progress.
INFLATED_LIMIT = 16 * 1024 * 1024
LINES_LIMIT = 50_000


class BodyProgress(Answer):
    """An answer that is read from bytes. Only the body's reader calls `add` and `end`."""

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
        """`expects_document` is for a model call with no dialect, whose answer is always JSON.
        `expects_finish` is for a server that is known to send finish reasons."""
        self._is_pull = path.rstrip("/").endswith("/api/pull")
        repeat_limit = repeat_limit if dialect or self._is_pull else inf
        super().__init__(dialect, repeat_limit, choices, status, expects_finish=expects_finish)
        self._media = media
        self._is_progress = is_progress
        self._expects_answer = dialect is not None or expects_document
        self._labelled = bodies.framer_for(media, dialect is not None)
        self._is_opaque = self._labelled is None and not bodies.is_json(media)
        is_wanted = self._expects_answer or not self._is_opaque
        self._inflate = decoding.inflater(codings) if is_wanted and codings else None
        self._is_read = is_wanted and (not codings or self._inflate is not None)
        """False for a body that we cannot follow, in which every byte is progress."""
        self._start = b""  # The first bytes are kept until they show what kind of body this is.
        self._is_at_start = True
        self._framer: Framer | None = None
        self._document: Document | None = None
        self._holds_half_a_frame = False
        self._last_character = b""  # Of that half, but for white space.
        self._preview: Answer | None = None
        self._before_large_frame: Answer | None = None
        self._has_ended = False

    def add(self, stamp: Stamp, chunk: bytes) -> None:
        self.now = stamp
        if self._inflate:
            self._add_compressed(chunk, self._inflate)
        elif self._is_read:
            self._add_plain(chunk)
        if self._document:
            self.note_output(is_good=False)  # The document itself says whether it is good.
        elif not self._is_read:
            self.add_unread()

    def _add_compressed(self, chunk: bytes, inflate: decoding.Inflate) -> None:
        size, most_lines = 0, LINES_LIMIT + (self._framer.lines if self._framer else 0)
        try:
            for piece in filter(None, inflate(chunk)):
                self._add_plain(piece)
                size += len(piece)
                lines = self._framer.lines if self._framer else 0
                is_bomb = size > INFLATED_LIMIT or lines > most_lines
                if is_bomb or (self._document and self._document.is_past_limit):
                    self._stop_reading()
                if not self._is_read:
                    return
        except Exception:  # A corrupt body is for the caller's own decoder to report.
            self._stop_reading()

    def _stop_reading(self) -> None:
        if self._document:
            self._document.end()
            self._copy_from(self._document)
        self._is_read, self._inflate, self.shape = False, None, None

    def _add_plain(self, text: bytes) -> None:
        if not (self._framer or self._document):
            text = self._open(text)
        if self._framer:
            self._add_frames(text, self._framer)
        elif self._document:
            self._document.add(text)
            self._copy_from(self._document)

    def _open(self, text: bytes) -> bytes:
        """Choose a framer or a document, once the first bytes allow it. Returns what it gets."""
        text, self._start = self._start + text, b""
        labelled, is_model_call = self._labelled, self.dialect is not None
        if self._is_at_start:
            if labelled is EventStream and text[0] <= 1:  # It begins with a length under 32 MiB.
                self._framer = EventStream()
                return text
            if codecs.BOM_UTF8.startswith(text) and text != codecs.BOM_UTF8:
                self._start = text
                return b""
            self._is_at_start, text = False, text.removeprefix(codecs.BOM_UTF8)
        if labelled and not is_model_call:
            self._framer = labelled()
            return text

        text = text.lstrip()
        may_be_sse = is_model_call or not self._media
        # Some gateways label a whole answer, or an error, as the stream that was asked for.
        is_mislabelled = labelled is ServerSentEvents and text.startswith((b"{", b"["))
        if may_be_sse and text.startswith(bodies.SSE_STARTS):
            self._framer = ServerSentEvents()
        elif not text or (may_be_sse and bodies.may_become_sse(text)):
            self._start = text
        elif labelled and labelled is not EventStream and not is_mislabelled:
            self._framer = labelled()
        else:
            self._document = Document(self._media, self.status, self.dialect)
        return text

    # Frames.

    def _add_frames(self, text: bytes, framer: Framer) -> None:
        for event, data in framer.take(text):
            self._holds_half_a_frame = False  # The half that was held has now been finished.
            if self._before_large_frame:
                self._read_large_frame(event, data, self._before_large_frame)
            else:
                self._read_frame(event, data)
        held = framer.data_held()
        self._holds_half_a_frame = held > 0
        if framer.is_lost:
            self._stop_reading()
        elif held:
            self._last_character = text.rstrip()[-1:] or self._last_character
            if held > HEAD and framer.has_grown:
                self._note_large_frame(framer)

    def _read_frame(self, event: str, data: bytes) -> None:
        now, last, is_whole = self.now, self.last, len(data) <= FRAME_LIMIT
        verdict = None
        if self._is_progress and is_whole:
            verdict = readings.ask(self._is_progress, event, data)
        if self._is_pull and verdict is None:  # A download that is stuck repeats its status line.
            self.repeats.add(data.decode(errors="replace"))
            verdict = False if self.repeats.is_looping else None
        if verdict is False:
            self.now = None
        rules.read_frame(event, data, self, is_whole)
        self.now = now
        if verdict and self.last is last:
            self.note_output()

    def _note_large_frame(self, framer: Framer) -> None:
        """A frame such as an image can take long to come, so its head is judged meanwhile."""
        if self._preview is None:
            self._before_large_frame = copy(self)
            self._preview = Answer(self.dialect)
            self._preview.now, self._preview.statuses = self.now, self.statuses.copy()
            rules.read_frame(*framer.unfinished(), self._preview, is_whole=False)
        if self._preview.first_output:
            self.note_output(is_good=False)  # The rest of the frame may yet hold an error.
        elif self._preview.first:
            self.remark()

    def _read_large_frame(self, event: str, data: bytes, before: Answer) -> None:
        """Now that it is whole, take back what its head seemed to be and it is not. Otherwise
        padded keep-alives would hold a call for as long as each came in two chunks."""
        self._preview = self._before_large_frame = None
        self._is_empty = before._is_empty
        self._read_frame(event, data)
        if self.last_output is not self.now:
            self.first_output, self.last_output = before.first_output, before.last_output
        if self.last is not self.now:
            self.first, self.last, self.at_last_frame = (
                before.first,
                before.last,
                before.at_last_frame,
            )

    def _end_frames(self, framer: Framer) -> None:
        """Servers omit the last line ends, so a frame whose data is whole counts without them."""
        if isinstance(framer, EventStream):
            return
        for event, data in framer.take(b"\n\n"):
            text = data.strip()
            if event == BARE_ERROR:  # It need not be JSON, so nothing can show it to be half.
                self._holds_half_a_frame = False
            elif len(data) > FRAME_LIMIT:
                self._holds_half_a_frame = self._last_character != b"}"
            elif text.startswith(b"{"):
                self._holds_half_a_frame = json_values.parse(text) is None
            else:
                self._holds_half_a_frame = text not in (b"", rules.DONE) and rules.DONE.startswith(
                    text
                )
            if text and not self._holds_half_a_frame:
                self._read_frame(event, data)

    # Documents.

    def _copy_from(self, document: Document) -> None:
        error = document.error
        # What looks like half an answer may be the first of Ollama's lines, so wait for the end.
        self.error = error if self._has_ended or not (error and error.is_overlooked) else None
        self.is_misleading = self.status == 200 and bool(self.error and self.error.is_overlooked)
        self.stopped_at_length = document.stopped_at_length
        if document.is_good and not self.has_good_output:
            # An empty object must not win a race. Mocks send one, so it is not called truncated.
            is_void = self._expects_answer and (document.is_no_answer or document.is_empty)
            self.has_good_output = not is_void

    def end(self) -> None:
        """The body has ended cleanly, or the caller has stopped reading it."""
        if self._has_ended:
            return
        self._has_ended = True
        # The supervisor closes a response that was dropped, and it must never run the user's code.
        self._is_progress = None
        if self._is_read and self._framer:
            self._end_frames(self._framer)
        elif self._is_read and self._document:
            self._document.end()
            self._copy_from(self._document)

    # What follows from all that.

    @property
    def is_framed(self) -> bool:
        """Whether it is a stream of frames, or is labelled as one and has not begun."""
        return self._document is None and (self._framer or self._labelled) is not None

    @property
    def is_document(self) -> bool:
        """Whether a JSON document has begun."""
        return self._document is not None and self._document.is_json

    @property
    def is_whole_document(self) -> bool:
        return self._document is not None and self._document.is_whole

    @property
    def is_compressed(self) -> bool:
        return self._inflate is not None

    @property
    def has_unknown_shape(self) -> bool:
        """Whether there is good output, in a body in which we cannot tell text or an ending."""
        return self.has_good_output and not (self.is_document or (self.dialect and self.shape))

    @property
    def may_complete(self) -> bool:
        """Whether this body could have a last frame. Until it starts, any type may prove SSE."""
        return self.dialect is not None and self._is_read and self._document is None

    @property
    def complete(self) -> bool:
        return super().complete and self.may_complete and not self._holds_half_a_frame

    @property
    def finished(self) -> bool:
        return super().finished and self.may_complete and not self._holds_half_a_frame

    @property
    def truncated(self) -> bool:
        """After `end`: whether a model's answer stopped short, or never began."""
        if not (self._has_ended and self._expects_answer):
            return False
        if not self._is_read:
            return self.first is None
        if document := self._document:
            # A model's plain text may begin with a bracket too.
            is_json = not self._is_opaque or document.head.startswith(b'{"')
            return document.is_no_answer or (document.is_cut and is_json)
        if self._framer is None:
            return not (self._start and self._is_opaque)
        is_cut = self._holds_half_a_frame and self._has_known_ending
        return self.dialect is not None and (is_cut or self.stops_short)
