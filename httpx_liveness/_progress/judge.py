"""Follows a framed body, and times its progress, reading as few frames as it can.

The result is that of giving every frame to the `Answer`, however the bytes were batched. But of
each second's frames, only those at the two ends are read: from the start up to the first progress,
which ends a wait, and from the end back to where `Answer.skip_to` says. Those in between are
only searched for markers.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import TypeVar

from .._runtime.clock import Stamp
from . import rules
from .answer import Answer
from .dialects import Part
from .frame_reading import Reading
from .framing import Framer
from .readings import IsProgress, Readings

_READING_FEE = 200
_LINE_FEE = 20
_SHORTEST_IDLE = 1.0
"""A shorter wait is not measured, since that would mean reading every frame."""

_Copied = TypeVar("_Copied")


def snapshot(original: _Copied) -> _Copied:
    """`copy.copy`, at a fifth of its cost."""
    copy = object.__new__(type(original))
    copy.__dict__.update(original.__dict__)
    return copy


class Judge:
    """One thread feeds a `copy`, and then publishes it. A published judge never changes."""

    def __init__(
        self, framer: Framer, answer: Answer, is_progress: IsProgress | None, *, is_pull: bool
    ) -> None:
        self.framer = framer
        self.answer = answer
        self.first: Stamp | None = None
        self.first_output: Stamp | None = None
        self.last: Stamp | None = None
        self.last_output: Stamp | None = None
        self.arriving: Stamp | None = None
        """When a large unfinished frame last grew. Once whole, it is judged like any other."""
        self.output_is_arriving = False
        self.good_output_is_arriving = False
        self.longest_idle = 0.0
        self.holds_half_a_frame = False
        self.effort = 0
        """Bytes that could not be skipped, plus fees for frames read and lines held."""
        self._is_progress = is_progress
        self._is_pull = is_pull
        self._idle_since = 0.0
        self._newest: Stamp = (0.0, 0.0)

    def copy(self) -> Judge:
        copy = snapshot(self)
        copy.framer, copy.answer = snapshot(self.framer), snapshot(self.answer)
        return copy

    def feed(self, stamps: Sequence[Stamp], chunks: list[bytes]) -> None:
        readings, start = self._new_readings(), 0
        while start < len(chunks):
            limit = stamps[start][1] + _SHORTEST_IDLE
            end = bisect_left(stamps, limit, start + 1, key=itemgetter(1))
            self._feed_one_second(stamps[start:end], chunks[start:end], readings)
            start = end
        self.effort += _READING_FEE * len(readings)

    def end(self) -> None:
        """The body has ended, so what is held is either a whole frame or never will be."""
        if self.holds_half_a_frame and (raw := self.framer.unterminated()) is not None:
            self.holds_half_a_frame, self.arriving = False, None
            self.output_is_arriving = self.good_output_is_arriving = False
            self._judge([raw], lambda _: self._newest, self._new_readings(), may_skip=False)

    def _new_readings(self) -> Readings:
        return Readings(self.framer, self._is_progress, is_pull=self._is_pull)

    def _feed_one_second(
        self, stamps: Sequence[Stamp], chunks: list[bytes], readings: Readings
    ) -> None:
        framer = self.framer
        text = framer.join(chunks)
        frames, after = framer.take(text)
        self._newest = stamps[-1]
        ends = list(accumulate(map(len, chunks)))

        def stamp_at(from_end: int) -> Stamp:
            return stamps[bisect_left(ends, len(text) - from_end)]

        def stamp_of(number: int) -> Stamp:
            return stamp_at(len(framer.separator.join(frames[number + 1 :])) + after)

        if frames:
            # The first frame may have begun before `text`.
            has_choices = any(map(rules.may_have_later_choices, (text, frames[0])))
            skipped = self._judge(frames, stamp_of, readings, may_skip=not has_choices)
            self.effort += (len(text) - after) * (len(frames) - skipped) // len(frames)
        self.effort += _LINE_FEE * text.count(b"\n", len(text) - after)

        held = framer.data_held
        self.holds_half_a_frame = held > 0
        head = rules.read_head(framer.head()) if held > rules.HEAD else None
        if head is None:
            self.arriving = None
        elif framer.grew_at is not None:
            self.arriving = stamp_at(framer.grew_at)
            self._stop_waiting(self.arriving)
        self.output_is_arriving = head is not None and self.answer.is_output(head)
        self.good_output_is_arriving = (
            head is not None and self.output_is_arriving and self._is_good_so_far(head)
        )

    def _is_good_so_far(self, head: Reading) -> bool:
        """Without a name for content it could prove an error, unless it will never be parsed."""
        if head.part is Part.CONTENT and head.block:
            return True
        is_unparsed = self.framer.is_lost or self.framer.data_held > rules.FRAME_LIMIT
        return is_unparsed and not (head.error or self.answer.error)

    def _judge(
        self,
        frames: list[bytes],
        stamp_of: Callable[[int], Stamp],
        readings: Readings,
        *,
        may_skip: bool,
    ) -> int:
        """Returns how many frames it skipped."""
        answer, last, last_output, start = self.answer, None, None, len(frames)
        for number, reading in readings.of(frames, 0):
            if answer.take(reading):
                if last is None:
                    stamp = stamp_of(number)
                    self.first = self.first or stamp
                    self._stop_waiting(stamp)
                last = number
                if answer.is_output(reading):
                    last_output = number
                    self.first_output = self.first_output or stamp_of(number)
                if answer.can_skip:
                    start = number + 1
                    break

        newest_first = readings.of(frames, start, newest_first=True)
        resume = (answer.skip_to(newest_first) if may_skip else None) or start
        if resume > start:
            self._skip(frames[start:resume], readings)
        for number, reading in readings.of(frames, resume):
            if answer.take(reading):
                last = number
                last_output = number if answer.is_output(reading) else last_output
        if last is not None:
            self.last = stamp_of(last)
            self._idle_since = self.last[1]
        if last_output is not None:
            self.last_output = self.last if last_output == last else stamp_of(last_output)
        return resume - start

    def _skip(self, frames: list[bytes], readings: Readings) -> None:
        """Read only those that later content does not make irrelevant. Usually there are none."""
        answer, searchable = self.answer, self.framer.searchable
        markers = answer.lasting_markers
        if markers is None or not markers.are_in(searchable(frames)):
            return
        for number, raw in enumerate(frames):
            if markers.are_in(searchable([raw])) and (reading := readings[raw]):
                answer.take_skipped(reading)
                if answer.lasting_markers is not markers:  # There is less to look for in the rest.
                    self._skip(frames[number + 1 :], readings)
                    return

    def _stop_waiting(self, stamp: Stamp) -> None:
        idle, self._idle_since = stamp[1] - self._idle_since, stamp[1]
        if self.first_output and idle >= _SHORTEST_IDLE:
            self.longest_idle = max(self.longest_idle, idle)
