"""What has become of one call's attempts, in the form in which `next_plan` takes it."""

from __future__ import annotations

import random
from collections.abc import Callable
from math import inf

from .._core import causes
from .._core.attempt import Attempt
from .._core.causes import Cause, Kind
from .._core.policy import Policy
from .._core.recovery import Facts, Over, Plan, Tried, looks_like_an_outage, next_plan
from .._policy import memory
from .._runtime import clock
from .._watchdog.monitor import Monitor
from .requests import Reply, Requests

_random = random.SystemRandom()
"""Neither draws from a program's seeded sequence, nor gives forked workers the same jitter."""


class History:
    """Anybody may read it. An attempt's entries are written only by that attempt's reader, each in
    one step, so it needs no lock."""

    def __init__(
        self,
        monitor: Monitor,
        policy: Policy,
        requests: Requests,
        first: Reply,
        earlier: list[Tried],
        kind_of_error: Callable[[Exception], Kind],
    ) -> None:
        """`earlier` has the attempts of the calls that an SDK retries with this one."""
        self.monitor = monitor
        self.policy = policy
        self.requests = requests
        self.replies = {first.attempt: first}
        self.failures: dict[Attempt, Tried] = {}
        self._earlier = earlier
        self._kind_of_error = kind_of_error

    def new_reply(self, plan: Plan) -> Reply:
        reply = self.requests.new_reply(plan)
        self.replies[reply.attempt] = reply
        return reply

    def cause(self, attempt: Attempt) -> Cause | None:
        """For an attempt that has a verdict. None if it succeeded."""
        error = self.replies[attempt].error
        return causes.of_ended(attempt, self._kind_of_error(error) if error else None)

    def note_failure(self, attempt: Attempt) -> Cause:
        cause = self.cause(attempt) or causes.REPLACED
        tried = self._entry(attempt, cause)._replace(ended=clock.awake())
        if self.policy.outage_seconds and looks_like_an_outage(tried):
            began = memory.outages.note_failure(attempt.info.origin, tried.ended)
            tried = tried._replace(outage_began=began)
        self.failures[attempt] = tried
        return cause

    def _entry(self, attempt: Attempt, cause: Cause | None) -> Tried:
        plan, has_output = self.replies[attempt].plan, attempt.progress.has_good_output
        head = attempt.head
        has_output = has_output and head is not None and head.status == 200
        return Tried(plan, cause, head is not None, has_output, attempt.began)

    def next_plan(self, hedge_delay: float = inf, longest_hedge_delay: float = inf) -> Plan | Over:
        now = clock.awake()
        # An attempt that has been cut counts as replaced until its reader says otherwise.
        tried = [
            self.failures.get(attempt) or self._entry(attempt, attempt.verdict and causes.REPLACED)
            for attempt in self.monitor.call.attempts
        ]
        facts = Facts(
            now=now,
            deadline=now + self.monitor.time_left(clock.with_sleep()),
            earlier=self._earlier,
            first_valid_until=now + self.requests.valid_for(at_spare=False),
            spare_valid_until=now + self.requests.valid_for(at_spare=True),
            hedge_delay=hedge_delay,
            longest_hedge_delay=longest_hedge_delay,
            jitter=_random.random(),
        )
        return next_plan(self.policy, tried, facts)

    def pass_on(self) -> None:
        """Leave the attempts that were not passed to the caller for an SDK's retry to count."""
        self._earlier += self.failures.copy().values()
