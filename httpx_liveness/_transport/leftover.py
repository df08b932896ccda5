"""The rest of a body that was closed at its answer's last frame.

SDKs close the response there, a moment before the body's end. Reading on to that end saves the
next call a connection. The shells do the reading: at once as far as that needs no wait, and then
in a thread or a task.
"""

from __future__ import annotations

from .. import _clock
from .._network.pool import Aside
from .._progress.meter import Meter
from .._supervision.attempt import Attempt

_MOST_READS_IN_CLOSE = 4


class Leftover:
    """One thread or task at a time uses it. Whatever happens, it must be told to `end`."""

    def __init__(self, aside: Aside, attempt: Attempt, seconds: float) -> None:
        assert attempt.head is not None
        self._aside = aside
        self._wire = aside.connection.wire
        self._deadline = _clock.awake() + seconds
        self._length_is_met = attempt.bytes_received == attempt.head.length
        self._meter = Meter(attempt.head.media, [], dialect=attempt.subject.dialect)
        self._callers_reads: int | None = 0
        self._wire.end_reads_at(_clock.awake())

    def may_read(self) -> bool:
        """False, once, when the caller's own thread or task must leave the rest to another.

        It reads only what seems to be there. If that guess is wrong, the read fails at once, and
        only the connection is lost.
        """
        if self._callers_reads is None:
            return True
        self._callers_reads += 1
        is_at_hand = self._length_is_met or self._wire.has_more_at_hand
        if is_at_hand and self._callers_reads <= _MOST_READS_IN_CLOSE:
            return True
        self._callers_reads = None
        self._wire.end_reads_at(self._deadline)
        return False

    def is_harmless(self, chunk: bytes) -> bool:
        """False if the answer goes on after all, or the time is up."""
        if chunk:
            self._meter.add((0.0, 0.0), chunk)
            self._meter.catch_up()
        return self._meter.first_output is None and _clock.awake() < self._deadline

    def end(self, *, is_clean: bool) -> None:
        if is_clean:
            self._wire.end_reads_at(None)
        self._aside.release(reuse=is_clean)
