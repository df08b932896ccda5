"""A process that makes calls in simulated time, with the shipped policy.

What is sent, and when, is decided by the package's own `next_plan`, `Pace`, `Budget` and `Outages`.
The rest of a call needs sockets and threads, so this file models it: who cuts whom in a race, what
is learnt from an attempt, the default limits, and the SDK's two retries.

A call is a generator that yields each time until which it waits. `Process.run` plays several.
"""

import heapq
import itertools
from math import inf
from typing import NamedTuple

from httpx_liveness._core.causes import REPLACED, Cause
from httpx_liveness._core.policy import policy_for
from httpx_liveness._core.recovery import Facts, Over, Plan, Tried, looks_like_an_outage, next_plan
from httpx_liveness._policy.budget import Budget
from httpx_liveness._policy.memory import Outages
from httpx_liveness._policy.pace import Pace, PaceKey

KEY = PaceKey("origin", "model", streamed=True)
STALL, CEILING = 600.0, 1800.0
SDK_BACK_OFFS = (0.5, 1.0)
LOOK_AGAIN = 0.5


class Script(NamedTuple):
    """What the provider does with one attempt. Times are from its start."""

    writes: tuple[tuple[float, float], ...]
    """From when until when it gives output."""
    ends: float
    cause: Cause | None = None
    """None if it ends with a whole answer."""
    has_head: bool = True


class Attempt:
    def __init__(self, plan, script, now):
        self.script, self.tried = script, Tried(plan, began=now)
        self._spans = [(now + start, now + end) for start, end in script.writes]
        self.ends = now + script.ends

    def next_change(self, now):
        return next((time for span in self._spans for time in span if time > now), self.ends)

    def starts_writing(self, now):
        return any(start == now for start, _ in self._spans)

    def silent_since(self, now):
        """`inf` while it is writing."""
        begun = [end for start, end in self._spans if start <= now]
        return self.tried.began if not begun else begun[-1] if begun[-1] <= now else inf

    def written(self, now):
        return sum(max(0.0, min(end, now) - start) for start, end in self._spans)


class Process:
    def __init__(self, chance, **settings):
        self.policy = policy_for(settings, is_repeatable=True, may_hedge=False, is_local=False)
        self.pace, self.budget, self.outages = Pace(), Budget(), Outages()
        self.chance, self.now = chance, 0.0
        self.requests = []
        """When each was sent."""
        self.output = 0.0
        """The seconds for which any attempt was writing, which stand for what is billed."""
        self.won_by_first = 0

    def run(self, *jobs):
        """What each of the generators returns."""
        results, due = {}, [(self.now, number) for number in range(len(jobs))]
        while due:
            self.now, number = heapq.heappop(due)
            try:
                heapq.heappush(due, (next(jobs[number]), number))
            except StopIteration as end:
                results[number] = end.value
        return [results[number] for number in range(len(jobs))]

    def ask(self, provider):
        """Whether the program gets an answer. `provider` gives an attempt's script, by the time."""
        earlier, deadline = [], self.now + CEILING
        for back_off in (*SDK_BACK_OFFS, None):
            call = Call(self, provider, earlier, deadline)
            if (failure := (yield from call.play())) is None:
                return True
            # No SDK retries once it has seen a 200.
            if back_off is None or (failure.had_head and not failure.cause.status):
                return False
            earlier = earlier + call.history()
            yield self.now + back_off
            if self.now >= deadline:
                return False


class Call:
    _ids = itertools.count()

    def __init__(self, process, provider, earlier, deadline):
        self._process, self._provider = process, provider
        self._earlier, self._deadline = earlier, deadline
        self._attempts = []
        self._share = process.policy.hedge_budget

    def history(self):
        return [attempt.tried for attempt in self._attempts]

    def play(self):
        """None if it succeeds, and otherwise the failure that the SDK gets."""
        process, name = self._process, str(next(self._ids))
        process.budget.earn(KEY.origin, self._share, name)
        plan = Plan()
        try:
            while not isinstance(plan, Over):
                yield process.now + plan.delay
                self._send(plan)
                if (yield from self._contest()):
                    return None
                plan = self._next_plan()
            return self._attempts[plan.failure].tried
        finally:
            process.budget.leave(KEY.origin, name)

    def _contest(self):
        process = self._process
        while live := self._live():
            changes = (attempt.next_change(process.now) for attempt in live)
            yield min(self._hedge_if_due(live[0]), self._deadline, *changes)
            for attempt in self._live():
                if attempt.tried.cause is None and attempt.starts_writing(process.now):
                    self._on_output(attempt)
                if attempt.tried.cause is None and process.now >= attempt.ends:
                    if attempt.script.cause is None:
                        self._on_success(attempt)
                        return True
                    self._end(attempt, attempt.script.cause)
                elif attempt.tried.cause is None and process.now >= self._deadline:
                    self._end(attempt, Cause("other", "deadline_exceeded", is_transient=False))
        return False

    def _hedge_if_due(self, older):
        """When to look again."""
        process, now = self._process, self._process.now
        since = max(older.silent_since(now), self._attempts[-1].tried.began)
        if since == inf or not process.policy.max_hedges:
            return inf
        delay = process.pace.delay(KEY, has_output=older.tried.had_output)
        longest = min(STALL, self._deadline - since) / 2
        if (soonest := since + min(delay, longest)) > now:
            return soonest
        plan = self._next_plan(hedge_delay=delay, longest_hedge_delay=longest)
        if isinstance(plan, Over):
            return inf
        if since + plan.delay > now:
            return since + plan.delay
        if not process.budget.spend(KEY.origin, self._share):
            return now + LOOK_AGAIN
        self._cut_all_but(older)
        self._send(plan)
        return now

    def _on_output(self, attempt):
        process, older = self._process, self._live()[0]
        if not attempt.tried.had_output:
            attempt.tried = attempt.tried._replace(had_output=True)
            process.outages.note_success(KEY.origin)
            process.pace.record(KEY, process.now - attempt.tried.began)
        if attempt is older or not older.tried.had_output:
            self._cut_all_but(attempt)

    def _on_success(self, attempt):
        process, writes = self._process, attempt.script.writes
        self._cut_all_but(attempt)
        pauses = (after[0] - before[1] for before, after in itertools.pairwise(writes))
        process.pace.record(KEY._replace(is_pause=True), max(pauses, default=0.0))
        process.output += attempt.written(process.now)
        process.won_by_first += attempt is self._attempts[0]
        if attempt.tried.plan.is_hedge:
            process.budget.refund(KEY.origin, self._share)

    def _cut_all_but(self, winner):
        for attempt in self._live():
            if attempt is not winner:
                self._end(attempt, REPLACED)

    def _end(self, attempt, cause):
        process, now = self._process, self._process.now
        tried = attempt.tried._replace(cause=cause, had_head=attempt.script.has_head, ended=now)
        if process.policy.outage_seconds and looks_like_an_outage(tried):
            tried = tried._replace(outage_began=process.outages.note_failure(KEY.origin, now))
        attempt.tried = tried
        process.output += attempt.written(now)

    def _send(self, plan):
        now = self._process.now
        self._process.requests.append(now)
        self._attempts.append(Attempt(plan, self._provider(now), now))

    def _live(self):
        return [attempt for attempt in self._attempts if attempt.tried.cause is None]

    def _next_plan(self, **delays):
        process = self._process
        jitter = process.chance.random()
        facts = Facts(process.now, self._deadline, self._earlier, jitter=jitter, **delays)
        return next_plan(process.policy, self.history(), facts)
