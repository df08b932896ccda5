"""When to look at a call, and the checks on the call as a whole. The time is passed in.

A call that ends within its limits is never looked at.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._runtime import clock
from .checks import Checks, check_connect
from .heartbeat import Heartbeat
from .waits import ERROR_BODY_SECONDS, shortest_wait

_SHORTEST_SLEEP = 0.5  # A smaller gap between the two clocks may be a thread's bad luck.


class Total(NamedTuple):
    """A scope's budget for all its calls."""

    ends_at: float
    seconds: float


class Monitor:
    """The supervisor's view of one call.

    Anybody may ask for a look. Everything else is for the supervisor's thread.
    """

    def __init__(
        self,
        call: Call,
        ring: Callable[[Monitor, float], None],
        keepalive_budget: float = inf,
        total: Total | None = None,
    ) -> None:
        """`ring` tells the supervisor of each time by which a look is wanted."""
        self.call = call
        self._ring = ring
        self._total = total
        self._keepalive_budget = keepalive_budget
        self._wanted: list[float] = []  # Appending to it needs no lock.
        self._checks: dict[Attempt, Checks] = {}
        self._heartbeat: Heartbeat | None = None
        self._time_asleep = clock.with_sleep() - clock.awake()
        self._slept = False
        self.check_race: Callable[[float], float] | None = None
        """While the call's race is open, this is part of each look. It must not wait."""

    # Asking for a look.

    @property
    def due(self) -> float:
        return min(self._wanted, default=inf)

    def look_by(self, time: float) -> None:
        self._wanted.append(time)
        self._ring(self, time)

    def wake(self) -> None:
        self.look_by(-inf)

    def attempt_began(self) -> None:
        now, limits = clock.awake(), self.call.limits
        first_limit = min(
            self.time_left(clock.with_sleep()),
            limits.connect,
            self._next_wait(),
            limits.heartbeat_interval,
            limits.probe_interval,
            self._keepalive_budget / 2,  # A pooled connection may have been quiet for the rest.
        )
        self.look_by(now + first_limit)

    def headers_arrived(self, attempt: Attempt) -> None:
        if attempt.head and attempt.head.status >= 400:  # Its body may never have a first chunk.
            self.look_by(clock.awake() + min(self.call.limits.drain, ERROR_BODY_SECONDS))
        self._expect_last_frame(attempt)

    def _expect_last_frame(self, attempt: Attempt) -> None:
        """Have the next bytes bring a look within `drain_timeout`."""
        limits, head = self.call.limits, attempt.head
        if not (head and limits.drains and attempt.info.is_model_call):
            return
        if not head.is_open_ended and not self.call.race.is_open:
            return
        if head.status >= 400 or attempt.progress.may_complete:
            attempt.call_at_next_chunk(lambda: self.look_by(clock.awake() + limits.drain))

    def notice_sleep(self, time_asleep: float) -> None:
        if time_asleep - self._time_asleep > _SHORTEST_SLEEP:
            self._slept = True
            self.wake()
        self._time_asleep = time_asleep

    def check_ceiling(self, now_with_sleep: float) -> float:
        """Returns the time that is left."""
        call, total = self.call, self._total
        if call.deadline <= now_with_sleep:
            call.enforce(verdicts.deadline_exceeded(call.info.host, call.limits.ceiling))
        if total and total.ends_at <= now_with_sleep:
            call.enforce(verdicts.total_exceeded(call.info.host, total.seconds))
        return self.time_left(now_with_sleep)

    def time_left(self, now_with_sleep: float, *, to_wait: bool = False) -> float:
        """Until the ceiling, or the end of a scope's budget. For any thread.

        `to_wait` is for a queue or a back-off, which the default ceiling does not count.
        """
        call, total = self.call, self._total
        is_spared = to_wait and not call.limits.is_explicit("max_call_seconds")
        end = inf if is_spared or "max_call_seconds" in call.exceeded else call.deadline
        if total and "total_seconds" not in call.exceeded:
            end = min(end, total.ends_at)
        return end - now_with_sleep

    def look(self, now: float, now_with_sleep: float) -> float:
        """Run every check. Returns when to look again."""
        self._wanted.clear()
        call, due = self.call, now + self.check_ceiling(now_with_sleep)
        self._checks = {
            attempt: self._checks.get(attempt)
            or Checks(call, attempt, self._keepalive_budget, self.wake)
            for attempt in call.live_attempts
        }
        for attempt, checks in self._checks.items():
            # This comes before the checks, so that no chunk can arrive unnoticed between the two.
            self._expect_last_frame(attempt)
            due = min(due, check_connect(call, attempt, now), checks.run(now, slept=self._slept))
        self._slept = False
        if check_race := self.check_race:
            due = min(due, check_race(now))
        if call.is_waiting:  # Its queue speaks for it, and its next attempt asks for a look.
            return due
        self._heartbeat = self._heartbeat or Heartbeat(call)
        return min(due, now + self._next_wait(), self._heartbeat.check(now))

    def _next_wait(self) -> float:
        """Progress, or the next phase, can begin a wait that needs a look so soon."""
        call, limits = self.call, self.call.limits
        wait = shortest_wait(call.attempts[-1], limits)
        if call.attempt is not call.attempts[-1]:
            wait = min(wait, shortest_wait(call.attempt, limits))
        return wait * limits.share_until_heartbeat
