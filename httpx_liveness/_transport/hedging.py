"""Watches a held call for silence, and tells the race when that calls for a hedge.

It knows the pace, the limits, the budget and the pool. Whether the call may still be hedged, and
where, is for the race to say.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf

from .._core import causes, events, verdicts
from .._core.attempt import Attempt
from .._core.race import hedge_target
from .._policy import pace
from .._policy.budget import budget_of
from .._runtime import clock
from .._text import seconds
from .._watchdog.monitor import Monitor
from .._watchdog.waits import current_wait

_HEDGE_GROWTH = 3
_LOOK_AGAIN = 0.5
"""How often a silent call asks whether the pace, the budget or the pool now allows a hedge."""


class Hedging:
    """One call's. Any thread may use it, and nothing here waits.

    `running` is always the call's running attempts, oldest first.
    """

    def __init__(self, monitor: Monitor, read_timeout: float, *, is_timeout_lifted: bool) -> None:
        """`read_timeout` is the client's, or `inf`. If it `is_timeout_lifted`, it is a stock value
        that nobody chose, and a hedge is sent at the moment when it would have cut the attempt."""
        self._monitor, self._call = monitor, monitor.call
        self._policy = monitor.call.race.policy
        self._read_timeout = read_timeout
        self._lifted_timeout = read_timeout if is_timeout_lifted else inf
        self._budget = budget_of(self._call.info.origin)
        self._paid_for: set[Attempt] = set()
        self._is_for_timeout = False
        """Whether the hedge that was last asked for stands in for the lifted timeout."""

    def call_began(self) -> None:
        self._budget.earn(self._policy.hedge_budget, self._call.id)
        self._call.at_end(partial(self._budget.leave, self._call.id))

    def attempt_began(self) -> None:
        self._monitor.look_by(clock.awake() + self._shortest_silence())

    # Silence.

    def look(
        self,
        running: list[Attempt],
        now: float,
        after_readers_catch_up: Callable[[Callable[[], None]], None],
    ) -> float:
        """Part of each of the supervisor's looks at the call. Returns when to look again."""
        alarms = (self._hedge_due(running), self._timeout_due(running))
        if min(alarms) <= now:
            # If a loop has been blocked, the silence may be only that nobody has read yet.
            after_readers_catch_up(self._act_on_silence)
        # New output, a pace that other calls have taught, or new budget can bring a hedge forward.
        shortest = self._shortest_silence()
        again = max(self._silent_since(running) + shortest, now + min(shortest, _LOOK_AGAIN))
        return min((again, *(alarm for alarm in alarms if alarm > now)))

    def _act_on_silence(self) -> None:
        race, now = self._call.race, clock.awake()
        running = [one.attempt for one in race.running]
        if not running or race.asking or race.spare == "sought":
            return
        self._is_for_timeout = self._timeout_due(running) <= now
        is_due = self._hedge_due(running) <= now and self._budget.allows(self._policy.hedge_budget)
        if hedge_target(race, now) and (is_due or self._is_for_timeout):
            delay = min(self._delay(running), self._lifted_timeout)
            self._call.tell(events.Silent(running[0], delay))
        elif self._is_for_timeout:
            self._time_out()

    def _time_out(self) -> None:
        """No hedge can be sent, so the read timeout applies after all."""
        for attempt in self._call.live_attempts:
            verdict = verdicts.read_timeout(attempt.info.host, self._lifted_timeout)
            self._call.end_attempt(attempt, verdict)

    def _hedge_due(self, running: list[Attempt]) -> float:
        older = running[0]
        is_finished_or_failed = older.progress.finished or causes.shows_failure(older)
        if older.verdict or is_finished_or_failed or not older.is_sent:
            return inf
        return self._silent_since(running) + self._delay(running, self._call.race.hedges)

    def _timeout_due(self, running: list[Attempt]) -> float:
        """When the lifted timeout would have cut every attempt that is running.

        Each hedge starts the count afresh, or hedges that fail at once would use up the allowance.
        """
        if not any(attempt.is_sent for attempt in running):
            return inf
        heard_at = max(attempt.heard_at for attempt in running)
        return max(heard_at, self._call.race.last_sent_at) + self._lifted_timeout

    def _silent_since(self, running: list[Attempt]) -> float:
        """Each hedge starts the count afresh."""
        return max(_last_sign_of_life(running[0]), self._call.race.last_sent_at)

    def _delay(self, running: list[Attempt], earlier_hedges: int = 0) -> float:
        """The silence after which a hedge is due. Each waits longer than the one before."""
        older, growth = running[0], _HEDGE_GROWTH**earlier_hedges
        if self._policy.hedge_after != "auto":
            return float(self._policy.hedge_after * growth)
        learnt = pace.pace_of(older.info).delay(has_output=older.progress.has_good_output)
        if learnt == inf:
            return inf
        # An automatic delay leaves the hedge at least as long as the older attempt has had.
        now, since = clock.awake(), self._silent_since(running)
        limit = current_wait(self._call, older, now).limit
        until_ceiling = now - since + self._monitor.time_left(clock.with_sleep())
        until_read_timeout = max(0.0, older.heard_at - since) + self._read_timeout / 2
        return float(min(learnt * growth, limit / 2, until_ceiling / 2, until_read_timeout))

    def _shortest_silence(self) -> float:
        """Nothing can be due after less, whatever is learnt in the meantime."""
        if self._policy.hedge_after != "auto":
            return min(self._policy.hedge_after, self._lifted_timeout)
        limits, time_left = self._call.limits, self._monitor.time_left(clock.with_sleep())
        waits = (limits.stall, limits.first_progress, limits.first_output, self._read_timeout)
        return max(0.01, min(pace.SHORTEST_DELAY, min(*waits, time_left) / 2))

    # A hedge whose turn has come.

    def find_room(self, hedge: Attempt) -> bool:
        """Take a slot in the pool and pay the budget, or else call the hedge off."""
        call = self._call

        def give_up_slot() -> None:
            # If the race has yet to hear of the hedge, its reader will find it cut and say so.
            if hedge not in call.tell(events.SlotWanted(hedge)).attempts:
                call.end_attempt(hedge, verdicts.REPLACED)

        # A hedge is not worth a wait in the pool, nor keeping a call from its first attempt.
        if hedge.lease.take_free_slot(give_up_slot):
            if self._is_for_timeout:
                return True
            if self._budget.spend(self._policy.hedge_budget):
                self._paid_for.add(hedge)
                return True
        hedge.lease.release()
        call.tell(events.NoRoomForHedge())
        if self._is_for_timeout:
            self._time_out()
        return False

    def refund(self, attempt: Attempt) -> None:
        if attempt in self._paid_for:
            self._budget.refund(self._policy.hedge_budget)

    def describe(self, hedge: Attempt) -> str:
        older = self._call.attempt
        what = "no progress" if older.progress.first_output else "no output"
        silence = seconds(clock.awake() - _last_sign_of_life(older))
        return f"{what} after {silence}, so a second attempt to {hedge.info.host}"


def _last_sign_of_life(attempt: Attempt) -> float:
    """Before any output, neither pings nor opening frames count as one."""
    return (attempt.last_progress if attempt.progress.first_output else attempt.moved)[0]
