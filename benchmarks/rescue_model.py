"""A process that makes calls in simulated time, with the shipped race.

What is sent, cut and handed over is decided by the package's own `decide`, and when by its `Line`,
`Pace` and `Budget`. This file stands for what needs sockets and threads: the readers, the watch for
silence, the default limits, and the SDK's two retries.

A job is a generator. It yields a time until which it sleeps, or a `Call` for whose end it waits.
"""

import heapq
import itertools
from functools import partial
from math import inf
from typing import NamedTuple

from httpx_liveness._core import events, policy, verdicts
from httpx_liveness._core.race import decide, hedge_target, new_race
from httpx_liveness._policy.budget import Budget
from httpx_liveness._policy.pace import Pace
from httpx_liveness._queue.line import Line, Ticket
from httpx_liveness._transport.hedging import _HEDGE_GROWTH, _LOOK_AGAIN

STALL, CEILING = 600.0, 1800.0
SDK_BACK_OFFS = (0.5, 1.0)


class Script(NamedTuple):
    """What the provider does with one attempt. Times are from its start."""

    writes: tuple[tuple[float, float], ...]
    """From when until when it gives output."""
    ends: float
    failure: verdicts.Verdict | None = None
    """None if it ends with a whole answer."""
    has_head: bool = True


class Attempt:
    def __init__(self, pass_, is_hedge, now):
        self.pass_, self.is_hedge, self.began = pass_, is_hedge, now
        self.script, self.is_cut = None, False
        self.silent_since = now
        """`inf` while it is writing."""

    def written(self, now):
        age = now - self.began
        return sum(max(0.0, min(end, age) - start) for start, end in self.script.writes)


class Process:
    def __init__(self, chance, **settings):
        facts = {"is_local": False, "has_spare_setting": False, "has_somewhere_better": False}
        self.policy = policy.rescue(settings, **facts) if settings else policy.SEND_ONCE
        self.pace, self.budget = Pace(is_streamed=True), Budget()
        self.line, self.waiting = Line(self.policy.patience), {}
        self.chance, self.now = chance, 0.0
        self._timers, self._order, self._admits_at = [], itertools.count(), inf
        self.requests = []
        """When each was sent."""
        self.output = 0.0
        """The seconds for which any attempt was writing, which stand for what is billed."""
        self.won_by_first = 0

    def at(self, time, function):
        heapq.heappush(self._timers, (max(time, self.now), next(self._order), function))

    def run(self, *jobs):
        """What each of the jobs returns."""
        results = {}

        def resume(job):
            try:
                wait = next(job)
            except StopIteration as end:
                results[job] = end.value
                return
            if isinstance(wait, Call):
                wait.start(partial(resume, job))
            else:
                self.at(wait, partial(resume, job))

        for job in jobs:
            resume(job)
        while len(results) < len(jobs):
            if self.waiting and (due := self.line.next_admission(self.now)) < self._admits_at:
                self._admits_at = due
                self.at(due, self._admit)
            self.now, _, function = heapq.heappop(self._timers)
            function()
        return [results[job] for job in jobs]

    def _admit(self):
        self._admits_at = inf
        for pass_ in self.line.admit(self.now):
            self.waiting.pop(pass_.ticket).take_turn(pass_)

    def ask(self, provider):
        """Whether the program gets an answer. `provider` gives an attempt's script, by the time."""
        call = None
        for back_off in (*SDK_BACK_OFFS, None):
            yield (call := Call(self, provider, earlier=call))
            if call.is_answered:
                return True
            has_shown_a_200 = call.race.shows_head and call.race.chosen.status == 200
            if back_off is None or has_shown_a_200 or self.now + back_off >= call.deadline:
                return False
            yield self.now + back_off


class Call:
    """`earlier` is the call that the SDK retries with this one."""

    def __init__(self, process, provider, earlier):
        self._process, self._provider = process, provider
        self._share, now = process.policy.hedge_budget, process.now
        self._ticket = Ticket(earlier and earlier._ticket)
        self._waiting_since = now
        self.race = new_race(
            process.policy, now, inf, may_have_spare=False, earlier=earlier and earlier.race
        )
        self.deadline = earlier.deadline if earlier else now + CEILING
        self.is_answered = False

    def start(self, on_end):
        self._on_end = on_end
        self._process.budget.earn(self._share, self._ticket)
        self._tell(events.Started())

    def _tell(self, event):
        self.race, effects = decide(self.race, event, self._process.now)
        for effect in effects:
            self._carry_out(effect)

    def _carry_out(self, effect):
        process, now = self._process, self._process.now
        match effect:
            case events.AskForTurn():
                if pass_ := process.line.ask(self._ticket, now):
                    self.take_turn(pass_)
                else:
                    process.waiting[self._ticket] = self
            case events.Withdraw():
                process.line.withdraw(self._ticket)
                process.waiting.pop(self._ticket, None)
            case events.Send(attempt):
                self._send(attempt)
            case events.Cut(attempt) if not attempt.is_cut:
                attempt.is_cut, self._waiting_since = True, now
                process.output += attempt.written(now)
                process.line.end(attempt.pass_, now)
            case events.SetTimer():
                process.at(self.race.timer, self._fire_timer)
            case events.CleanUp():
                process.line.leave(self._ticket, now)
                process.budget.leave(self._ticket)
                process.at(now, self._on_end)

    def take_turn(self, pass_):
        process, is_hedge = self._process, bool(self.race.running)
        if is_hedge and not process.budget.spend(self._share):
            process.line.end(pass_, process.now)
            self._tell(events.NoRoomForHedge())
            self._look()
            return
        if not is_hedge:  # The default ceiling leaves out waits.
            self.deadline += process.now - self._waiting_since
        self._tell(events.TurnGiven(Attempt(pass_, is_hedge, process.now), "first", is_hedge))

    def _fire_timer(self):
        self._tell(events.TimerDue())
        self._look()

    def _end(self, verdict):
        now = self._process.now
        self._tell(events.Ended(verdict, ((now, now), now)))

    # An attempt's reader.

    def _send(self, attempt):
        process, now = self._process, self._process.now
        script = attempt.script = self._provider(now)
        process.requests.append(now)
        process.line.note_written(attempt.pass_, now)
        if script.has_head:
            self._tell(events.HasHead(attempt, (script.failure and script.failure.status) or 200))

        def after(seconds, step):
            process.at(now + seconds, lambda: attempt.is_cut or step(attempt))

        for start, end in script.writes:
            after(start, self._start_writing)
            after(end, self._stop_writing)
        after(script.ends, self._fail if script.failure else self._succeed)
        self._look()

    def _start_writing(self, attempt):
        process = self._process
        if process.line.note_answer(attempt.pass_, process.now):
            process.pace.to_first_output.record(process.now - attempt.began)
        attempt.silent_since = inf
        self._tell(events.HasOutput(attempt))
        self._look()

    def _stop_writing(self, attempt):
        attempt.silent_since = self._process.now
        self._look()

    def _succeed(self, attempt):
        process, writes = self._process, attempt.script.writes
        pauses = (after[0] - before[1] for before, after in itertools.pairwise(writes))
        process.pace.longest_pauses.record(max(pauses, default=0.0))
        process.won_by_first += attempt is self.race.first_attempt
        if attempt.is_hedge:
            process.budget.refund(self._share)
        self.is_answered = True
        self._tell(events.Ready(attempt, is_good=True))
        self._end(verdicts.COMPLETED)

    def _fail(self, attempt):
        process, failure, will_retry = self._process, attempt.script.failure, None
        if failure.is_refusal and process.policy.patience != 0:
            jitter = process.chance.random()
            will_retry = process.line.note_refusal(attempt.pass_, None, process.now, jitter)
        self._tell(events.Failed(attempt, failure, inf, process.chance.random(), will_retry))
        if self.race.is_open:
            self._look()
        else:
            self._end(failure)

    # The watch for silence, and the ceiling.

    def _look(self):
        """Sets itself a timer, which does nothing if the race has moved on by then."""
        process, race, now = self._process, self.race, self._process.now
        if not race.running:
            return
        if now >= self.deadline:
            self._end(verdicts.deadline_exceeded("origin", CEILING))
            return
        older = race.running[0]
        since, due = max(older.attempt.silent_since, race.last_sent_at), inf
        if since < inf and hedge_target(race, now):
            learnt = process.pace.delay(has_output=older.has_output)
            longest = min(STALL, self.deadline - since) / 2
            due = since + min(learnt * _HEDGE_GROWTH**race.hedges, longest)
            if due <= now and process.budget.allows(self._share):
                self._tell(events.Silent(older.attempt, min(learnt, longest)))
                return
        due = min(due if due > now else now + _LOOK_AGAIN, self.deadline)
        process.at(due, lambda: self.race is race and self._look())
