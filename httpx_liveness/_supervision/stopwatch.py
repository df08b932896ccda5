"""The stall clock, which runs only while the caller waits for the server. Pure."""

from __future__ import annotations

Stamp = tuple[float, float]
"""A moment: the time, and the stopwatch's reading at that time."""


class Stopwatch:
    """The owner stops and starts it. Others read it without a lock, having taken `now` first,
    so that a race can only make the reading too small."""

    __slots__ = ("_stopped", "_zero")

    def __init__(self, now: float) -> None:
        self._zero = now
        self._stopped: float | None = None

    @property
    def running(self) -> bool:
        return self._stopped is None

    def read(self, now: float) -> float:
        stopped = self._stopped
        return now - self._zero if stopped is None else stopped

    def stamp(self, now: float) -> Stamp:
        return now, self.read(now)

    def stop(self, now: float) -> Stamp:
        self._stopped = reading = now - self._zero
        return now, reading

    def start(self, now: float) -> None:
        if self._stopped is not None:
            self._zero = now - self._stopped
            self._stopped = None
