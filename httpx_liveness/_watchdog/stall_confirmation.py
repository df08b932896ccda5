"""The second look. A call seems stalled, but its progress may be waiting, unread, for a blocked
event loop or a stopped process. So a verdict needs evidence that the reader has caught up.

The best evidence is that it waits with nothing to read. A flood of keep-alives, or a steady
trickle into a busy loop, may never allow that, and so enough reading counts as well.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .._network.wire import Wire

_FLOOD_BYTES = 1024 * 1024
_TRICKLE_LOOKS = 8
_TRICKLE_SECONDS = 0.5


class StallConfirmation:
    """The evidence gathered since a wire first seemed stalled. One look at a time uses it."""

    def __init__(self, wire: Wire, now: float) -> None:
        self.wire = wire
        self.since = now
        self._bytes_then = self._bytes_seen = wire.bytes_read
        self._looks_with_reads = 0
        self._reading_since = inf

    def caught_up_at(self, now: float, limit: float, wake: Callable[[], None]) -> float:
        """The last time by which the reader is known to have read all that had arrived."""
        bytes_read = self.wire.bytes_read
        if bytes_read != self._bytes_seen:
            self._bytes_seen = bytes_read
            self._looks_with_reads += 1
            self._reading_since = min(self._reading_since, now)
            has_had_time = now - self._reading_since >= max(_TRICKLE_SECONDS, limit / 10)
            is_trickle = has_had_time and self._looks_with_reads >= _TRICKLE_LOOKS
            if is_trickle or bytes_read - self._bytes_then >= _FLOOD_BYTES:
                return now
        return self.wire.starved_at(wake)
