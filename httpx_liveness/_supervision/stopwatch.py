"""The stall clock, which runs only while the caller waits for the server. Pure."""

from __future__ import annotations

Stamp = tuple[float, float]
"""A moment: the time, and the stopwatch's reading at that time."""


class Stopwatch:
    """The owner stops and starts it by setting its fields, which is the hot path: `zero` first,
    to start it. Others read it without a lock, having taken `now` before, so that a race can only
    make the reading too small."""

    __slots__ = ("stopped", "zero")

    def __init__(self, now: float) -> None:
        self.zero = now
        self.stopped: float | None = None

    @property
    def running(self) -> bool:
        return self.stopped is None

    def read(self, now: float) -> float:
        stopped = self.stopped
        return now - self.zero if stopped is None else stopped

    def stamp(self, now: float) -> Stamp:
        return now, self.read(now)
