"""Where in its answer a body is, given the readings of its frames in order. No bytes, no time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf

from . import markers
from .blocks import Block
from .dialects import UNKNOWN_CHOICES, Dialect, Part
from .frame_reading import Reading
from .provider_errors import ProviderError

_BARE = (Part.BARE_LAST, Part.DONE)
_LAST = (Part.LAST, Part.FAILURE, *_BARE)
_NOT_OUTPUT = (Part.OPENING, Part.ROLE, Part.REMARK, Part.TRAILER, *_BARE)
_END_NOTHING = (Part.CONTENT, Part.OPENING, Part.ROLE, Part.REMARK, Part.CLOSING)
_LEAVE_A_BLOCK_OPEN = (*_END_NOTHING, Part.TRAILER, Part.UNKNOWN, Part.UNREAD)
UNKNOWN_LIMIT = 64
"""After this many unknown frames and no other, a body has no known shape. Looking on for one
would mean reading every frame."""


class Answer:
    """Without a `dialect` there is no answer to follow, and all progress is output.

    Its fields are immutable values, so a shallow copy is a snapshot.
    """

    def __init__(self, dialect: Dialect | None, repeat_limit: float, choices: int = 1) -> None:
        self.has_output = False
        self.has_good_output = False
        """Some output was neither an error nor the ending that follows one."""
        self.has_text = False
        self.complete = False
        """A last frame has come, and nothing has reopened the answer."""
        self.concluded = False
        """Some ending or an error has come since the last content, so a clean end cuts nothing."""
        self.at_last_frame = False
        """The last progress ends an answer in some dialect, though maybe not in this one."""
        self.ends_in_tool_call = False
        self.is_thinking = False
        """A block is open that servers may hold back until it is whole."""
        self.error: ProviderError | None = None
        """The error that has come since the last content."""
        self.shape: Dialect | None = None
        """The dialect that the frames speak, once one has shown it."""
        self.is_followed = dialect is not None
        self._proposed = dialect
        self._repeat_limit = repeat_limit
        self._choices_asked = choices
        self._unknown_left = UNKNOWN_LIMIT if dialect else 0
        self._marks: Mapping[str, object] = {}
        self._text: object = None
        self._repeats = 0
        self._choices = self._finished_choices = 0
        self._at_finish = False  # Every choice seen has finished, with no output since.
        self._content_followed_a_finish = False
        self._is_empty = True  # Like `not has_output`, but whatever `is_progress` has said.
        self._block: Block | None = None  # That of the latest content, until another opens.
        self._awaits_done = False  # What came last ends the answer, if `[DONE]` follows.
        self._at_named_ending = False

    def take(self, reading: Reading) -> bool:
        """Move on by one frame, and say whether it was progress."""
        is_progress, is_output = self._is_progress(reading), self.is_output(reading)
        if is_progress:
            self.at_last_frame = reading.part in _LAST or reading.is_reply
        if is_output:
            self._is_empty = False
            self._follow_errors(reading)
            if is_progress:
                self.has_output = True
                self.has_good_output = self.has_good_output or self.error is None
        if self._unknown_left:
            self._follow_blocks(reading)
            self._follow(reading, is_progress)
        elif is_progress and self._proposed:
            self.complete = self._is_last(reading.part)
        return is_progress

    @property
    def finished(self) -> bool:
        """Whether it is sure that the model has nothing more to say."""
        is_sure = self._at_finish and not self._content_followed_a_finish
        return self.complete or (is_sure and self._has_every_choice)

    @property
    def answered(self) -> bool:
        """Whether a reader may take this for the end, even if it is not sure to be."""
        if self.complete or self.at_last_frame or self._at_named_ending:
            return True
        is_unknown = self._choices_asked == UNKNOWN_CHOICES
        return self._at_finish and (is_unknown or self._has_every_choice)

    @property
    def _has_every_choice(self) -> bool:
        has_choices = self.shape is not None and self.shape.choices is not None
        return not has_choices or self._choices.bit_count() >= self._choices_asked

    def _is_last(self, part: Part) -> bool:
        if part is not Part.DONE:
            return part in _LAST
        dialect = self.shape or self._proposed
        return self._at_named_ending or bool(dialect and dialect.ends_with_done)

    def is_output(self, reading: Reading) -> bool:
        if self._proposed is None:
            return True
        if reading.part is Part.CLOSING:
            return reading.is_filled or self._block is not None
        return reading.part not in _NOT_OUTPUT

    def _is_progress(self, reading: Reading) -> bool:
        if not reading.progress:
            is_new = not reading.marks.items() <= self._marks.items()
            if is_new:
                self._marks = {**self._marks, **reading.marks}
            return is_new
        if reading.text is None or reading.text != self._text:
            self._text, self._repeats = reading.text, 0
        elif self._repeats >= self._repeat_limit:
            return False
        self._repeats += 1
        self._marks = reading.marks
        return True

    def _follow_errors(self, output: Reading) -> None:
        if self._is_content(output) or output.part is Part.UNREAD:
            self.error = None
        # A reader stops at the first error, and what follows it only says that the answer failed.
        if output.error and (self.error is None or self.error.code is None):
            self.error = output.error

    def _is_content(self, reading: Reading) -> bool:
        """In a body of no known shape, the unknown frames are the content."""
        is_shapeless = self.shape is None and reading.part is Part.UNKNOWN
        return is_shapeless or bool(reading.written)

    def _follow_blocks(self, reading: Reading) -> None:
        part, block = reading.part, reading.block
        self.has_text = self.has_text or reading.has_text
        if reading.written or part is Part.OPENING:
            self._awaits_done = self._at_named_ending = False
        if block and part is Part.OPENING:
            self._block, self.is_thinking = None, block is Block.PREAMBLE
        elif block and (reading.written or reading.is_filled):
            self._block = block
            self.ends_in_tool_call = self.is_thinking = block is Block.CALL
        elif block is Block.CALL:  # A finish reason that asks for a tool.
            self.ends_in_tool_call = True

        if part is Part.CLOSING:
            self._awaits_done = self._block in (Block.TEXT, Block.CALL)
            self.is_thinking = self.is_thinking and reading.is_partial
        elif part not in _LEAVE_A_BLOCK_OPEN:
            self.is_thinking = False

    def _follow(self, reading: Reading, is_progress: bool) -> None:
        part = reading.part
        if reading.written or self.shape is None:
            self.shape = reading.dialect
        if reading.written or part is Part.OPENING or self._opens_a_choice(reading):
            self.complete = self._at_finish = self.concluded = self.at_last_frame = False
        if reading.written & self._finished_choices:
            self._content_followed_a_finish = True
        self._choices |= reading.seen
        self._finished_choices = self._finished_choices & ~reading.written | reading.finished

        if part in _END_NOTHING:
            return
        if part is Part.FINISH:
            if self._finished_choices == self._choices:
                self._at_finish = self.concluded = True
        elif self._is_last(part):
            if part not in _BARE or not self._is_empty:
                self.complete = self.concluded = True
        elif part is Part.DONE:
            self.concluded = self.concluded or self._awaits_done
        elif part is Part.TRAILER:
            has_one_choice = self._choices == 1 and self._choices_asked in (1, UNKNOWN_CHOICES)
            self.concluded = self.concluded or (has_one_choice and not self._is_empty)
        elif part is Part.NAMED_ENDING:
            self.concluded = self._at_named_ending = True
        elif part is Part.ERROR:
            self._at_finish, self.concluded = False, True
        elif part is Part.UNREAD:  # Neither cut it, nor call it truncated.
            self.complete = self._at_finish = self._at_named_ending = False
            self.concluded = True
        elif part is Part.UNKNOWN and is_progress:
            self._at_finish = False
            if self.shape is None:  # Then such frames are the content.
                self.complete = self._at_named_ending = False
                self._unknown_left -= 1

    def _opens_a_choice(self, reading: Reading) -> bool:
        return reading.part is Part.ROLE and (self.complete or bool(reading.seen & ~self._choices))

    # Skipping frames.

    @property
    def can_skip(self) -> bool:
        """Whether it has seen what it must see in order: good output, and the body's shape."""
        return self.has_good_output and (self.shape is not None or not self._unknown_left)

    def skip_to(self, newest_first: Iterable[tuple[int, Reading]]) -> int | None:
        """The number of the newest frame before which none need be taken, if there is one.

        It holds if `can_skip`, and for frames of the first choice alone. Content then resets
        where the answer is, but for what `take_skipped` keeps. Progress that differs from the
        progress before it resets the rest: the count of repeats, and the memory of roles and
        usage. So a repeat of those counts once more.
        """
        has_content, newer = False, None
        for number, reading in newest_first:
            if reading.progress:
                text = reading.text if self._repeat_limit < inf else None
                has_content = has_content or self._resets(reading)
                if has_content and (text is None or newer not in (None, text)):
                    return number
                newer = text
        return None

    def _resets(self, reading: Reading) -> bool:
        if self._unknown_left:
            return bool(reading.written and reading.block)
        return not self.is_followed or self._is_content(reading)

    @property
    def lasting_markers(self) -> markers.Markers | None:
        """Of the skipped frames that `take_skipped` must see."""
        finish, text = not self._content_followed_a_finish, not self.has_text
        if self.shape is None or not (finish or text):
            return None
        return markers.lasting(self.shape, finish=finish, text=text)

    def take_skipped(self, reading: Reading) -> None:
        """Keep what the content that is known to follow this frame does not reset."""
        self.has_text = self.has_text or reading.has_text
        self._content_followed_a_finish = self._content_followed_a_finish or bool(reading.finished)
