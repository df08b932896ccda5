"""The rest of a body that was closed at its answer's last frame.

SDKs close the response there, a moment before the body's end. Reading on to that end saves the
next call a connection. The shells do the reading: at once as far as that needs no wait, and then
in a thread or a task.
"""

from __future__ import annotations

from .._core.attempt import Attempt
from .._network.pool import DrainingConnection
from .._progress.body_progress import BodyProgress
from .._runtime import clock

_MOST_CHUNKS_IN_CLOSE = 4


class Drain:
    """One thread or task at a time uses it. Whatever happens, it must be told to `end`."""

    def __init__(self, aside: DrainingConnection, attempt: Attempt, seconds: float) -> None:
        assert attempt.head is not None
        self._aside = aside
        self.wire = aside.connection.wire
        self._deadline = clock.awake() + seconds
        self._length_is_met = attempt.bytes_received == attempt.head.length
        self._meter = BodyProgress(attempt.head.media, [], dialect=attempt.info.dialect)
        self._chunks = 0
        self._has_helper = False
        self.wire.end_reads_at(clock.awake())

    @property
    def needs_a_helper(self) -> bool:
        """Whether the next read could keep `close` waiting.

        If it seems not to and would, it fails at once, and only the connection is lost.
        """
        if self._has_helper:
            return False
        is_at_hand = self._length_is_met or self.wire.has_more_at_hand
        return not is_at_hand or self._chunks >= _MOST_CHUNKS_IN_CLOSE

    def pass_to_helper(self) -> None:
        self._has_helper = True
        self.wire.end_reads_at(self._deadline)

    def is_harmless(self, chunk: bytes) -> bool:
        """False if the answer goes on after all, or the time is up."""
        self._chunks += 1
        if chunk:
            self._meter.add((0.0, 0.0), chunk)
            self._meter.catch_up()
        return self._meter.first_output is None and clock.awake() < self._deadline

    def end(self, *, is_clean: bool) -> None:
        if is_clean:
            self.wire.end_reads_at(None)
        self._aside.release(reuse=is_clean)
