"""The stall clock, which runs only while the caller waits for the server. Pure."""

from __future__ import annotations

from .._runtime.clock import Stamp


class Stopwatch:
    """Only the attempt's owner stops and starts it. Others read it without a lock, having taken
    `now` before, so that a race can only make the reading too small."""

    __slots__ = ("_stopped", "_zero")

    def __init__(self, now: float) -> None:
        self._zero = now
        self._stopped: float | None = None

    @property
    def running(self) -> bool:
        return self._stopped is None

    def stop(self, now: float) -> Stamp:
        if self._stopped is None:
            self._stopped = now - self._zero
        return now, self._stopped

    def add(self, seconds: float) -> None:
        """While it is stopped."""
        if self._stopped is not None:
            self._stopped += seconds

    def start(self, now: float) -> None:
        if self._stopped is not None:
            self._zero = now - self._stopped  # First, or a reader would count the pause.
            self._stopped = None

    def stamp(self, now: float) -> Stamp:
        stopped = self._stopped
        return now, (now - self._zero if stopped is None else stopped)

    def read(self, now: float) -> float:
        return self.stamp(now)[1]
