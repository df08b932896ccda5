"""Reads the frames of one batch, each on first use, so that a flood of one frame is read once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import compress

from . import rules
from .dialects import Part
from .frame_reading import Reading
from .framing import Framer
from .rules import Frame

IsProgress = Callable[[Frame], bool | None]

_FLOOD = 16
"""A healthy stream needs fewer frames read in one batch."""
_COUNTER_OR_PADDING = re.compile(
    rb'"(?:sequence_number|created|created_at|obfuscation|p)": ?(?:[1-9]\d{0,18}|"[\w:.+-]+")'
)


class Readings(dict[bytes, Reading | None]):
    """By raw frame. None is a keep-alive that says nothing."""

    def __init__(self, framer: Framer, is_progress: IsProgress | None, *, is_pull: bool) -> None:
        self._framer = framer
        self._is_progress = is_progress
        self._is_pull = is_pull
        self._of_alike: dict[tuple[object, ...], Reading | None] = {}

    def of(
        self, frames: list[bytes], start: int, *, newest_first: bool = False
    ) -> Iterator[tuple[int, Reading]]:
        """Those from `start` on that say anything. No Python runs for a ping that is known."""
        step = -1 if newest_first else 1
        numbers, raws = range(start, len(frames))[::step], frames[start:][::step]
        for number in compress(numbers, map(self.__getitem__, raws)):
            yield number, self[frames[number]]  # type: ignore[misc]

    def __missing__(self, raw: bytes) -> Reading | None:
        frame = self._framer.parse(raw) if raw else None
        reading = self[raw] = self._read(frame, raw) if frame else None
        return reading

    def _read(self, frame: Frame, raw: bytes) -> Reading | None:
        if len(frame.data) > rules.FRAME_LIMIT:
            return rules.read_head(frame)
        reading = rules.read(frame) if len(self) < _FLOOD else self._read_in_flood(frame)
        if reading and reading.seen > 1 and not rules.may_have_later_choices(raw):
            # A choice that only parsing reveals would count or not, as the frame was skipped.
            written, finished = min(reading.written, 1), min(reading.finished, 1)
            reading = reading._replace(seen=1, written=written, finished=finished)
        if reading and self._is_pull:
            reading = reading._replace(text=frame.data)
        return _ask(self._is_progress, frame, reading) if self._is_progress else reading

    def _read_in_flood(self, frame: Frame) -> Reading | None:
        """The frames of a loop differ, but mostly in values that no rule looks at."""
        key = (frame.event, *_COUNTER_OR_PADDING.split(frame.data))
        if key not in self._of_alike:
            self._of_alike[key] = rules.read(frame)
        return self._of_alike[key]


def _ask(is_progress: IsProgress, frame: Frame, reading: Reading | None) -> Reading | None:
    """The hook decides what is progress, but not what a frame is to the answer."""
    try:
        verdict = is_progress(frame)
        if verdict is None:
            return reading
        verdict = bool(verdict)
    except Exception:  # Not logged: its message may quote the frame.
        verdict = True
    if reading is None:
        return Reading(True, Part.UNKNOWN) if verdict else None
    return reading._replace(progress=verdict, marks={}, text=None)
