"""When a call says what it is doing. The time is passed in."""

from __future__ import annotations

from math import inf

from .._core.call import Call
from .._runtime.clock import Stamp
from .._status import EventType
from .waits import current_wait

_SOON = 0.05
_LONGEST_PAUSE = 15.0
"""A call that has been idle for this long, or for half its interval, is not progressing."""


class Heartbeat:
    """Only the supervisor's thread uses it, and not while the call waits for its turn."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._attempt = call.attempt
        self._progress: Stamp = (call.attempt.began, 0.0)
        self._said: EventType | None = None
        self._due = call.attempt.began + call.limits.heartbeat_interval

    def check(self, now: float) -> float:
        """Returns when to look again."""
        attempt, limits = self._call.attempt, self._call.limits
        interval = limits.heartbeat_interval
        if attempt is not self._attempt:
            # The interval begins anew, or each call would report as it left a long queue.
            self._attempt, self._due = attempt, max(self._due, attempt.began + interval)
        stale_at = attempt.last_progress[0] + min(_LONGEST_PAUSE, interval / 2)
        if self._due <= now:
            has_begun = attempt.progress.first is not None or attempt.phase == "sending"
            self._beat(now + interval, is_waiting=not has_begun or stale_at <= now)
        elif self._said == "call_progressing" and stale_at <= now:
            # Otherwise `status` would show a hung stream as progressing until the next beat.
            self._beat(self._due, is_waiting=True)

        # A stall limit that is shorter than the default interval must not come without a word.
        wait, share = current_wait(self._call, attempt, now), limits.share_until_heartbeat
        has_said_so = self._said == "call_waiting" and attempt.last_progress == self._progress
        is_needless = has_said_so or wait.setting == "drain_timeout" or attempt.verdict
        left = inf if is_needless or share == 1 else wait.limit * share - wait.so_far
        if left <= 0:
            # The next beat comes early, to say so if the call goes on.
            self._beat(min(self._due, now + wait.limit), is_waiting=True)
            return self._due
        # While the caller is not reading, the stall clock stands still, and `left` does not shrink.
        due = min(self._due, now + max(left, _SOON * (not attempt.stopwatch.running)))
        return min(due, stale_at) if self._said == "call_progressing" else due

    def _beat(self, next_due: float, *, is_waiting: bool) -> None:
        self._progress, self._due = self._call.attempt.last_progress, next_due
        self._said = "call_waiting" if is_waiting else "call_progressing"
        self._call.emit(self._said)
