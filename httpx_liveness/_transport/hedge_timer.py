"""Watches a held call for silence, and starts the hedge that `next_plan` says is due after it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf

from .._core import causes, verdicts
from .._core.attempt import Attempt
from .._core.recovery import Plan
from .._policy import memory
from .._policy.pace import SHORTEST_DELAY, PaceKey
from .._runtime import clock
from .._text import seconds
from .._watchdog.waits import current_wait
from .history import History
from .requests import Reply

_LOOK_AGAIN = 0.5
"""How often a silent call asks whether the pace, or the budget, now allows a hedge."""
_WHOLE_RESPONSES = ("status", "provider_error", "truncation")

Launch = Callable[[Callable[[], Reply | None]], bool]
"""Has a new thread or task call the function, and read ahead the attempt that it returns. It does
not wait. False if there is no thread, or the loop is closed."""


class HedgeTimer:
    """`check` is part of the supervisor's looks, and so neither waits nor runs user code. The rest
    of a hedge's start does both, on the hedge's own thread or task. The two take turns: while a
    hedge is starting, `check` starts no other.
    """

    def __init__(self, history: History, client_read: float | None) -> None:
        """`client_read` is the client's read timeout, where that still applies."""
        self.older_output: object = None
        """The older attempt's last output when the newest hedge was sent."""
        self._history = history
        self._monitor, self._call = history.monitor, history.monitor.call
        self._policy = history.policy
        self._client_read = client_read or inf
        self._no_hedge_before = -inf

    def check(self, launch: Launch, now: float) -> float:
        """Start a hedge if one is due. Returns when to look again."""
        live = self._call.live_attempts
        if not live or not self._history.requests.may_hedge or self._call.state != "holding":
            return inf  # A resend asks for the next look.
        older, account = live[0], (self._call.info.origin, self._policy.hedge_budget)
        soonest = self.shortest_silence()
        due = self._check_lone_hedge(older, now)
        if not _may_be_hung(older):
            return min(due, now + soonest)
        plan = self._next_hedge(older)
        silent_since = self._silent_since(older)
        hedge_due = silent_since + plan.delay if plan else inf
        if max(hedge_due, self._no_hedge_before) <= now and memory.budget.spend(*account):
            self._no_hedge_before = inf  # Until the hedge has started, or has been called off.
            if not launch(partial(self._start, older)):
                self._call_off(older)
        # New output, a pace that other calls have taught, or new budget can each bring it forward.
        return min(
            due,
            hedge_due if hedge_due > now else inf,
            max(silent_since + soonest, now + min(soonest, _LOOK_AGAIN)),
        )

    def _check_lone_hedge(self, older: Attempt, now: float) -> float:
        """A whole response, though a failure, waits only so long for a hedge that has no output."""
        attempts = self._call.attempts
        hedged = next(one for one in reversed(attempts) if not one.is_hedge)
        failed = self._history.failures.get(hedged)
        is_whole = failed and failed.cause and failed.cause.kind in _WHOLE_RESPONSES
        if not (failed and is_whole) or older.progress.has_good_output:
            return inf
        due = failed.ended + min(self._delay(older), self._longest_delay(older))
        if due > now:
            return due
        self._no_hedge_before = now + _LOOK_AGAIN
        for hedge in self._call.live_attempts:
            self._call.end_attempt(hedge, verdicts.REPLACED)
        return inf

    def _start(self, older: Attempt) -> Reply | None:
        call, reply, is_sent = self._call, None, False
        try:
            plan = self._next_hedge(older) if self._history.requests.ask_for_hedge() else None
            silence = clock.awake() - self._silent_since(older)
            if plan is None or silence < plan.delay or not _may_be_hung(older):
                return None
            call.prefer(older)  # A hedge that has had no output gives way to this one.
            self.older_output = older.progress.last_output
            reply = self._history.new_reply(plan)
            what = "no progress" if older.progress.first_output else "no output"
            to = reply.attempt.info.host
            detail = f"{what} after {seconds(silence)}, so a second attempt to {to}"
            # A hedge is not worth a wait in the pool, behind calls that have had no attempt yet.
            has_slot = reply.attempt.lease.take_free_slot()
            is_sent = has_slot and call.add(reply.attempt, detail, beside=older)
        finally:
            if not is_sent:
                if reply:
                    reply.attempt.lease.release(reset=True)
                self._call_off(older)
        if is_sent:
            self._no_hedge_before = -inf
            self._monitor.attempt_began()
        return reply if is_sent else None

    def _call_off(self, older: Attempt) -> None:
        memory.budget.refund(self._call.info.origin, self._policy.hedge_budget)
        self._no_hedge_before = clock.awake() + max(self.shortest_silence(), _LOOK_AGAIN)

    def _next_hedge(self, older: Attempt) -> Plan | None:
        plan = self._history.next_plan(self._delay(older), self._longest_delay(older))
        return plan if isinstance(plan, Plan) and plan.is_hedge else None

    def _silent_since(self, older: Attempt) -> float:
        """Before any output, neither pings nor opening frames count as a sign of life."""
        since = older.last_progress if older.progress.first_output else older.moved
        newest = self._call.attempts[-1]
        return since[0] if newest is older else max(since[0], newest.began)

    def _delay(self, older: Attempt) -> float:
        if self._policy.hedge_after != "auto":
            return self._policy.hedge_after
        return memory.pace.delay(PaceKey.of(older.info), has_output=older.progress.has_good_output)

    def _longest_delay(self, older: Attempt) -> float:
        """An automatic delay leaves the hedge at least as long as the older attempt has had."""
        if self._policy.hedge_after != "auto":
            return inf
        now, since = clock.awake(), self._silent_since(older)
        wait = current_wait(self._call, older, now)
        until_ceiling = now - since + self._monitor.time_left(clock.with_sleep())
        until_read_timeout = max(0.0, older.heard_at - since) + self._client_read / 2
        return min(wait.limit / 2, until_ceiling / 2, until_read_timeout)

    def shortest_silence(self) -> float:
        """No hedge can be due after less, whatever is learnt in the meantime."""
        policy, limits = self._policy, self._call.limits
        if policy.hedge_after != "auto":
            return policy.hedge_after
        waits = (limits.stall, limits.first_progress, limits.first_output, self._client_read)
        shortest = min(*waits, self._monitor.time_left(clock.with_sleep()))
        return max(0.01, min(SHORTEST_DELAY, shortest / 2))


def _may_be_hung(attempt: Attempt) -> bool:
    """Not once the server has had its say, be that a finish or an error."""
    has_spoken = attempt.progress.finished or causes.in_response(attempt)
    return attempt.is_sent and not (attempt.verdict or has_spoken)
