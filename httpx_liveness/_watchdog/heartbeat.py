"""When a call says what it is doing. The time is passed in."""

from __future__ import annotations

from math import inf

from .._core.call import Call
from .._runtime.clock import Stamp
from .waits import current_wait

_SOON = 0.05


class Heartbeat:
    """One look at a time uses it, after the body has been judged."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._progress: Stamp = (call.attempts[0].began, 0.0)
        self._said_waiting = False
        self._due = self._progress[0] + call.limits.heartbeat_interval

    def check(self, now: float) -> float:
        """Returns when to look again."""
        attempt, limits = self._call.attempt, self._call.limits
        has_moved = attempt.last_progress != self._progress
        if self._due <= now:
            is_moving = attempt.progress.first is not None or attempt.phase == "sending"
            self._beat(now + limits.heartbeat_interval, is_waiting=not (has_moved and is_moving))
            has_moved = False

        # A limit that is shorter than the default interval must not come without a word.
        wait, share = current_wait(self._call, attempt, now), limits.share_until_heartbeat
        is_needless = wait.setting == "drain_timeout" or (self._said_waiting and not has_moved)
        left = (
            inf
            if is_needless or attempt.verdict or share == 1
            else wait.limit * share - wait.so_far
        )
        if left <= 0:
            # If the call goes on, the next beat says so.
            self._beat(min(self._due, now + wait.limit), is_waiting=True)
            return self._due
        return min(self._due, now + max(left, _SOON * (not attempt.stopwatch.running)))

    def _beat(self, next_due: float, *, is_waiting: bool) -> None:
        self._progress, self._said_waiting = self._call.attempt.last_progress, is_waiting
        self._due = next_due
        self._call.emit("call_waiting" if is_waiting else "call_progressing")
