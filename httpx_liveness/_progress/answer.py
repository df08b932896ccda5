"""Where in its answer a body is, given the readings of its frames in order. No bytes, no time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf

from .dialects import Dialect, Part
from .rules import Reading

_BARE = (Part.BARE_LAST, Part.DONE)
_LAST = (Part.LAST, Part.FAILURE, *_BARE)
_NOT_OUTPUT = (Part.OPENING, Part.ROLE, Part.REMARK, *_BARE)
_END_NOTHING = (Part.CONTENT, Part.OPENING, Part.ROLE, Part.REMARK, Part.CLOSING)
_ERRORS = (Part.ERROR, Part.FAILURE)
UNKNOWN_LIMIT = 64
"""After this many unknown frames and no other, a body has no known shape. Looking on for one
would mean reading every frame."""


class Answer:
    """Without a `dialect` there is no answer to follow, and all progress is output.

    Its fields are immutable values, so a shallow copy is a snapshot.
    """

    def __init__(self, dialect: Dialect | None, repeat_limit: float) -> None:
        self.has_output = False
        self.opens_with_error = False
        self.complete = False
        """A last frame has come, and nothing has reopened the answer."""
        self.finished = False
        """Every choice has finished, or a last frame has come, with no output since."""
        self.concluded = False
        """A finish, a last frame or an error has come since the last content."""
        self.at_last_frame = False
        """The last progress ends an answer in some dialect, though maybe not in this one."""
        self.shape: Dialect | None = None
        """The dialect that the frames speak, once one has shown it."""
        self._proposed = dialect
        self._repeat_limit = repeat_limit
        self._unknown_left = UNKNOWN_LIMIT if dialect else 0
        self._marks: Mapping[str, object] = {}
        self._text: object = None
        self._repeats = 0
        self._choices = self._finished_choices = 0

    def take(self, reading: Reading) -> bool:
        """Move on by one frame, and say whether it was progress."""
        is_progress = self._is_progress(reading)
        if is_progress:
            self.at_last_frame = reading.part in _LAST or reading.is_reply
            if not self.has_output and self.is_output(reading):
                self.has_output = True
                self.opens_with_error = reading.part in _ERRORS
        if self._unknown_left:
            self._follow(reading, is_progress)
        elif is_progress and self._proposed:
            self.complete = self.finished = self._is_last(reading.part)
        return is_progress

    def _is_last(self, part: Part) -> bool:
        dialect = self.shape or self._proposed
        return part in _LAST and (part is not Part.DONE or bool(dialect and dialect.ends_with_done))

    def is_output(self, progress: Reading) -> bool:
        return self._proposed is None or progress.part not in _NOT_OUTPUT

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

    def _follow(self, reading: Reading, is_progress: bool) -> None:
        part = reading.part
        if reading.written or self.shape is None:
            self.shape = reading.dialect
        if reading.written or part is Part.OPENING or self._opens_a_choice(reading):
            self.complete = self.finished = self.concluded = self.at_last_frame = False
        self._choices |= reading.seen
        self._finished_choices = self._finished_choices & ~reading.written | reading.finished

        if part in _END_NOTHING:
            return
        if part is Part.FINISH:
            if self._finished_choices == self._choices:
                self.finished = self.concluded = True
        elif self._is_last(part):
            self.concluded = True
            self.complete = self.finished = part not in _BARE or self.has_output or self.finished
        elif part is Part.ERROR:
            self.finished, self.concluded = False, True
        elif part is Part.UNREAD:  # Neither cut it, nor call it truncated.
            self.complete, self.finished, self.concluded = False, False, True
        elif part is Part.UNKNOWN and is_progress:
            self.finished = False
            if self.shape is None:  # Then such frames are the content.
                self.complete = False
                self._unknown_left -= 1

    def _opens_a_choice(self, reading: Reading) -> bool:
        return reading.part is Part.ROLE and (self.complete or bool(reading.seen & ~self._choices))

    @property
    def can_skip(self) -> bool:
        """Whether it has seen what it must see in order: the first output, and the body's shape."""
        return self.has_output and (self.shape is not None or not self._unknown_left)

    def skip_to(self, newest_first: Iterable[tuple[int, Reading]]) -> int | None:
        """The number of the newest frame before which none need be taken, if there is one.

        It holds if `can_skip`, and for frames of the first choice alone. Content then resets
        where the answer is. Progress that differs from the progress before it resets the rest: the
        count of repeats, and the memory of roles and usage. So a repeat of those counts once more.
        """
        has_content, has_fresh_progress = not self._unknown_left, False
        newer = None
        for number, reading in newest_first:
            if reading.progress:
                text = reading.text if self._repeat_limit < inf else None
                has_fresh_progress = has_fresh_progress or text is None or newer not in (None, text)
                has_content = has_content or bool(reading.written)
                if has_content and has_fresh_progress:
                    return number
                newer = text
        return None
