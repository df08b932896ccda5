"""Finds the first and the last progress in a framed body, reading as few frames as it can.

Only the time of the last progress matters, so frames are read newest first, down to one that is
progress in its own right. Such a frame also clears the memory of roles, usage and status
reports. That makes all older frames irrelevant, and the result independent of how the bytes
were batched. The price is that a repeat counts once after each such frame.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from . import rules
from .framing import Framer
from .rules import Frame, Reading

_READING_FEE = 200
_LINE_FEE = 20

Stamp = TypeVar("Stamp")
IsProgress = Callable[[Frame], "bool | None"]


class Judge(Generic[Stamp]):
    def __init__(
        self, framer: Framer, last_frames: tuple[str, ...], is_progress: IsProgress | None
    ) -> None:
        self.framer = framer
        self.first: Stamp | None = None
        self.last: Stamp | None = None
        self.arriving: Stamp | None = None
        """When a large unfinished frame last grew. Once whole, it is judged like any other."""
        self.complete = False
        """Whether one of `last_frames` has come."""
        self.ends_an_answer = False
        """Whether the last progress ends an answer in any dialect."""
        self.effort = 0
        """Bytes that had to be cut into frames, plus fees for frames read and lines held."""
        self._last_frames = last_frames
        self._is_progress = is_progress
        self._marks: dict[str, object] = {}
        self._readings: dict[bytes, Reading] = {}

    def feed(self, stamps: Sequence[Stamp], chunks: list[bytes]) -> None:
        framer = self.framer
        text = framer.join(chunks)
        block, after = framer.take(text)
        self.effort += _LINE_FEE * text.count(b"\n", len(text) - after)

        def stamp_at(from_end: int) -> Stamp:
            index = len(chunks) - 1
            while index and from_end >= len(chunks[index]):
                from_end -= len(chunks[index])
                index -= 1
            return stamps[index]

        if block:
            self._judge(block, lambda from_end: stamp_at(from_end + after))
            self._readings.clear()
        if framer.data_held <= rules.HEAD or rules.is_named_as_ping(framer.head()):
            self.arriving = None
        elif framer.grew_at is not None:
            self.arriving = stamp_at(framer.grew_at)

    def _judge(self, block: bytes, stamp_at: Callable[[int], Stamp]) -> None:
        separator = self.framer.separator
        if not self.complete:
            self.complete = self._has_last_frame(block)

        # On a healthy stream the newest frame settles it, and the block is never split.
        start = block.rfind(separator, 0, -len(separator))
        if start >= 0 and self.first is not None:
            newest = block[start + len(separator) : -len(separator)]
            if (reading := self._read(newest)).progress and not newest.endswith(b"\n"):
                self._marks, self.ends_an_answer = dict(reading.marks), reading.is_last
                self.last = stamp_at(0)
                return
        frames = block.split(separator)
        self.effort += len(block)

        def stamp_of(index: int) -> Stamp:
            return stamp_at(len(separator.join(frames[index + 1 :])))

        if self.first is None:
            first = next((raw for raw in dict.fromkeys(frames) if self._may_count(raw)), None)
            if first is None:
                return
            self.first = stamp_of(frames.index(first))
        index = self._index_of_last_progress(frames)
        if index is not None:
            self.ends_an_answer = self._read(frames[index]).is_last
            self.last = stamp_of(index)

    def _has_last_frame(self, block: bytes) -> bool:
        for name in self._last_frames:
            if (hint := name.encode()) in block:
                self.effort += len(block)
                suspects = (raw for raw in set(block.split(self.framer.separator)) if hint in raw)
                if any(name in self._read(raw).names for raw in suspects):
                    return True
        return False

    def _index_of_last_progress(self, frames: list[bytes]) -> int | None:
        found = None
        has_marks = False
        for raw in dict.fromkeys(reversed(frames)):  # A flood of one ping is read once.
            reading = self._read(raw)
            if reading.progress:
                found = len(frames) - 1 - frames[::-1].index(raw)
                self._marks = dict(reading.marks)
                break
            has_marks = has_marks or bool(reading.marks)
        if has_marks:
            for index in range(0 if found is None else found + 1, len(frames)):
                marks = self._readings[frames[index]].marks
                if marks and not marks.items() <= self._marks.items():
                    self._marks |= marks
                    found = index
        return found

    def _may_count(self, raw: bytes) -> bool:
        reading = self._read(raw)
        return reading.progress or bool(reading.marks)

    def _read(self, raw: bytes) -> Reading:
        reading = self._readings.get(raw)
        if reading is None:
            self.effort += _READING_FEE
            frame = self.framer.parse(raw)
            reading = self._readings[raw] = rules.KEEP_ALIVE if frame is None else self._ask(frame)
        return reading

    def _ask(self, frame: Frame) -> Reading:
        reading = rules.read(frame)
        if self._is_progress is None or len(frame.data) > rules.FRAME_LIMIT:
            return reading
        try:
            answer = self._is_progress(frame)
            return reading if answer is None else reading._replace(progress=bool(answer), marks={})
        except Exception:  # Not logged: its message may quote the frame.
            return reading._replace(progress=True)
