"""The one loop of a call that holds its response back: contest, plan, and contest again.

A *contest* is an attempt and the hedges that join it, each read ahead as far as the release point.
It is over when one of them is ready for the caller, or all have failed. Then `next_plan` says what
to send next. This file gathers the facts for that and acts on the answer. It does no I/O: it
yields steps, which the sync and the async shell carry out.

The call's *owner*, which is the caller's thread or task, takes the `steps` and reads the attempt
that starts each contest. Each hedge has a reader of its own, which `HedgeTimer` starts. Any reader
asks `must_hold` before each read, and at last gives its `report`. Who has won is for the call to
say, under its lock.
"""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Callable, Generator, Iterator
from functools import partial
from math import inf
from typing import Protocol

from .._core import causes, release, verdicts
from .._core.attempt import Attempt
from .._core.recovery import Over
from .._core.verdicts import Verdict
from .._policy import memory
from .._policy.pace import PaceKey
from .._runtime import clock
from .._text import seconds
from .hedge_timer import HedgeTimer
from .history import History
from .requests import Reply

_SUSPECT_HOLD = 60.0

logger = logging.getLogger("httpx_liveness")
_long_holds_seen: list[None] = []

Step = Reply | float
"""For the owner: read this attempt ahead, or wait for so many seconds or until it is woken."""


class Shell(Protocol):
    """What only the sync or the async side can do. Any thread may ask, and neither waits."""

    def wake_owner(self) -> None: ...

    def launch(self, context: contextvars.Context, start: Callable[[], Reply | None]) -> bool:
        """A `Launch`, whose thread or task gets `context`."""


class RecoveryLoop:
    """One call's attempts, until the caller gets one of them."""

    def __init__(self, history: History, client_read: float | None) -> None:
        self._history = history
        self._monitor, self._call = history.monitor, history.monitor.call
        self._policy = history.policy
        self._timer = HedgeTimer(history, client_read)
        self._overdue_from = self._call.attempt.began + self._policy.hold_seconds
        self._have_output: set[Attempt] = set()
        self._withholds_head = False

    # The owner's part.

    def steps(self, shell: Shell) -> Iterator[Step]:
        call, policy = self._call, self._policy
        reply: Reply | None = self._history.replies[call.attempt]
        try:
            if policy.max_hedges:
                memory.budget.earn(call.info.origin, policy.hedge_budget, call.id)
                if call.verdict:  # Its end came too soon to take it out of the calls in flight.
                    memory.budget.leave(call.info.origin, call.id)
                context = contextvars.copy_context()
                self._monitor.check_hedge = partial(
                    self._timer.check, lambda start: shell.launch(context.copy(), start)
                )
            while reply:
                if policy.max_hedges:
                    self._monitor.look_by(clock.awake() + self._timer.shortest_silence())
                yield reply
                yield from self._wait(shell, self._until_hedges_report)
                reply = yield from self._resend(shell)
        finally:
            # Both would keep the owner from being collected.
            self._monitor.check_hedge = call.on_release = None

    def _until_hedges_report(self) -> float:
        failures = self._history.failures
        return 0.0 if all(attempt in failures for attempt in self._call.attempts) else inf

    def _wait(self, shell: Shell, time_left: Callable[[], float]) -> Iterator[float]:
        """It asks to be woken before it looks, so that no news can fall between the two."""
        if self._call.state == "holding":
            self._call.on_release = shell.wake_owner
        while self._call.state == "holding" and (left := time_left()) > 0:
            yield left
        self._call.on_release = None

    def _resend(self, shell: Shell) -> Generator[float, None, Reply | None]:
        call, history = self._call, self._history
        if call.state != "holding":
            return None
        failures = [one.cause for one in history.failures.values() if not one.plan.to_spare]
        if self._policy.is_rescue and all(cause and cause.is_transient for cause in failures):
            history.requests.ask_for_hedge()  # It may name a spare.
        plan = history.next_plan()
        if isinstance(plan, Over):
            self._give_up(plan)
            return None
        due = clock.awake() + plan.delay
        yield from self._wait(shell, lambda: due - clock.awake())
        detail, reply = self._describe_failure(), history.new_reply(plan)
        if not call.add(reply.attempt, detail):
            return None
        self._monitor.attempt_began()
        return reply

    def _describe_failure(self) -> str:
        attempt = self._call.attempt
        verdict, cause = attempt.verdict, self._history.cause(attempt)
        if cause and cause.status:
            return f"status {cause.status}"
        return (verdict and verdict.message) or type(self._history.replies[attempt].error).__name__

    def _give_up(self, over: Over) -> None:
        call = self._call
        attempt = call.attempts[over.failure]
        verdict = attempt.verdict
        assert verdict is not None
        if over.fixed_limit:
            logger.warning(
                "two attempts to %s were cut after %s, which looks like a fixed limit on the way "
                "there, so the call is not sent again",
                call.info.host,
                seconds(over.fixed_limit),
            )
        call.commit(attempt, verdict, None)
        if not verdict.is_whole:
            self._withholds_head = over.needs_new_signature
        must_raise = release.must_raise(self._policy, call, attempt)
        if must_raise or not verdict.is_whole:
            is_ended = call.finish(verdict._replace(is_whole=False))
            if is_ended and must_raise:
                self._history.replies[attempt].drop_held()

    def result(self) -> tuple[Reply, bool]:
        """After the steps: the attempt that the caller gets, and whether it gets its head.

        An error comes after the head, as it would have without the hold. SDKs retry, and back off
        from, what fails before the headers.
        """
        call, replies = self._call, self._history.replies
        if call.verdict:
            # The thread that ended the call may not have cut its attempts yet. One that is still
            # running would give the caller whatever follows the bytes that are dropped below.
            call.finish(call.verdict)
        reply = replies[call.attempt]
        has_head = reply.response is not None and not self._withholds_head
        if call.verdict and call.verdict.outcome in ("aborted", "deadline_exceeded"):
            # Behind an error's status, an SDK would not read as far as ours.
            opened = (replies[one] for one in call.attempts if one.head and one.head.status == 200)
            first_opened = next((one for one in opened if one.response), None)
            reply, has_head = first_opened or reply, first_opened is not None
            if call.verdict.outcome == "aborted" or reply.attempt.progress.at_last_frame:
                reply.drop_held()
        self._history.pass_on()
        for other in replies.copy().values():
            if other is not reply:
                other.drop_held()
                other.error = None  # Its traceback leads back here.
        return reply, has_head

    def warn_of_a_long_hold(self) -> None:
        """The caller has given up. If it has waited long, a timer of its own has probably fired."""
        output = self._call.attempt.progress.first_output
        if output and clock.awake() - output[0] > _SUSPECT_HOLD and not _long_holds_seen:
            _long_holds_seen.append(None)
            logger.warning(
                "the program gave up on a call to %s whose output had been held back for %s. If a "
                "timeout of its own has fired, set hold_seconds below that.",
                self._call.info.host,
                seconds(clock.awake() - output[0]),
            )

    # Any reader's part.

    def must_hold(self, attempt: Attempt) -> bool:
        call, policy, progress = self._call, self._policy, attempt.progress
        if attempt.verdict:
            return False
        is_racing = len(call.attempts) > 1 and len(call.live_attempts) > 1
        if cause := causes.in_response(attempt):
            is_ready = not release.is_worth_holding(policy, call, attempt, cause)
        else:
            self._note_output(attempt, is_racing)
            is_ready = release.is_reached(policy, attempt, self._overdue_from)
        if is_ready or attempt.held_bytes <= policy.hold_bytes:
            return not is_ready
        if attempt is not call.attempt and (cause or not progress.has_good_output):
            call.end_attempt(attempt, verdicts.REPLACED)  # Mere size makes no hedge a winner.
        return False

    def _note_output(self, attempt: Attempt, is_racing: bool) -> None:
        progress = attempt.progress
        if not progress.has_good_output:
            return
        if attempt not in self._have_output:
            self._have_output.add(attempt)
            self._learn_from_output(attempt)
        if not is_racing:
            return
        # The older attempt has the head start, so it only has to show that it is alive. If the
        # first to finish won, short answers would be favoured.
        older = self._call.attempt
        if attempt is older:
            cuts_the_other = progress.last_output != self._timer.older_output
        else:
            cuts_the_other = older not in self._have_output
        if cuts_the_other:
            self._call.prefer(attempt)

    def report(self, reply: Reply) -> None:
        """The attempt is ready for the caller, or has a verdict."""
        attempt, call = reply.attempt, self._call
        attempt.pause()
        if not attempt.verdict and self._commit(attempt, None):
            return
        # A verdict may have come just now. If that is a clean end, the attempt is still good.
        verdict = attempt.verdict
        if verdict and self._history.cause(attempt) is None and self._commit(attempt, verdict):
            return
        attempt.stop(verdicts.REPLACED)  # If it has no verdict by now, another attempt has won.
        cause = self._history.note_failure(attempt)
        if cause is causes.REPLACED and not call.verdict:
            reply.drop_held()
        if attempt is call.attempts[0] and attempt.head and not cause.is_transient:
            for hedge in call.live_attempts:  # A final response does not wait for them.
                call.end_attempt(hedge, verdicts.REPLACED)
        call.end_attempt(attempt, verdicts.REPLACED)  # It keeps its verdict. This wakes the owner.
        self._monitor.wake()

    def _commit(self, attempt: Attempt, seen: Verdict | None) -> bool:
        first, head = self._call.attempts[0], attempt.head
        if head is None or head.status >= 400 or attempt.progress.error:
            return self._call.commit(attempt, seen, None)
        self._note_output(attempt, is_racing=False)
        first_cause = (first.verdict and self._history.cause(first)) or causes.REPLACED
        if not self._call.commit(attempt, seen, None if attempt is first else first_cause.name):
            return False
        self._learn_from_success(attempt)
        return True

    # What later calls learn from this one.

    def _learn_from_output(self, attempt: Attempt) -> None:
        """Timed from the call's start instead, each rescued hang would raise the next delay."""
        memory.outages.note_success(attempt.info.origin)
        output = attempt.progress.first_output
        if output and self._policy.max_hedges and attempt.info.is_model_call:
            memory.pace.record(PaceKey.of(attempt.info), output[1] - attempt.moved[1])

    def _learn_from_success(self, attempt: Attempt) -> None:
        policy = self._policy
        if policy.is_rescue and policy.max_hedges and policy.release != "output":
            key = PaceKey.of(attempt.info)._replace(is_pause=True)
            memory.pace.record(key, attempt.progress.longest_idle)
        if policy.is_rescue and attempt.is_hedge:
            memory.budget.refund(self._call.info.origin, policy.hedge_budget)
