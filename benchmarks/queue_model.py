"""A batch and its provider in simulated time. The package's own `Line` decides what is sent when.

The rest is modelled here: the provider's limits, and a caller that asks again after a refusal.
"""

import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from httpx_liveness._queue.line import Line, Ticket
from httpx_liveness._queue.window import delay

TO_WRITE, TO_REFUSE = 0.02, 0.1


@dataclass
class Call:
    first_output: float
    total: float
    tokens: int = 1
    begins: float = 0.0
    tenant: str = ""
    sent: list[float] = field(default_factory=list)
    ended: float = math.inf
    is_answered: bool = False


class Provider:
    """It has no limit. Those below override `refuses`."""

    hints = True

    def refuses(self, call, now):
        """None to serve the call, or else the seconds after which it would be served."""

    def refusal_time(self):
        return TO_REFUSE

    def earliest(self, call, after):
        """When a client that knows the limit would send this call. It counts as sent."""
        while (wait := self.refuses(call, after)) is not None:
            after += wait + 1e-6
        return after


class Bucket(Provider):
    """It refills steadily. A request takes one from it, or else its tokens."""

    def __init__(self, a_minute, size, *, of_tokens=False, hints=True, refuses_after=TO_REFUSE):
        self.rate, self.size, self.of_tokens, self.hints = a_minute / 60, size, of_tokens, hints
        self.refusal_time = lambda: refuses_after
        self.level, self.at = size, 0.0

    def refuses(self, call, now):
        self.level, self.at = min(self.size, self.level + (now - self.at) * self.rate), now
        cost = call.tokens if self.of_tokens else 1
        if self.level < cost:
            return (cost - self.level) / self.rate
        self.level -= cost
        return None


class ClockMinute(Provider):
    def __init__(self, limit):
        self.limit, self.minute, self.used = limit, 0, 0

    def refuses(self, call, now):
        if now // 60 > self.minute:
            self.minute, self.used = now // 60, 0
        self.used += 1
        return 60 - now % 60 if self.used > self.limit else None


class Sliding(Provider):
    """At most `limit` requests in any `seconds`."""

    def __init__(self, limit, seconds, *, hints=True, counts_refusals=False):
        self.times, self.seconds = deque([-math.inf] * limit, limit), seconds
        self.hints, self.counts_refusals = hints, counts_refusals

    def refuses(self, call, now):
        wait = self.times[0] + self.seconds - now
        if wait <= 0 or self.counts_refusals:
            self.times.append(now)
        return wait if wait > 0 else None

    def earliest(self, call, after):
        self.times.append(max(after, self.times[0] + self.seconds))
        return self.times[-1]


class InFlight(Provider):
    hints = False

    def __init__(self, limit):
        self.ends = [0.0] * limit

    def refuses(self, call, now):
        if self.ends[0] > now:
            return self.ends[0] - now
        heapq.heapreplace(self.ends, now + call.total)
        return None


class AtRandom(Provider):
    hints = False

    def __init__(self, share, chance):
        self.share, self.chance = share, chance

    def refuses(self, call, now):
        return 0.0 if self.chance.random() < self.share else None


class Outage(Provider):
    """Outside the outage, it is the `usual` provider."""

    def __init__(self, begins, ends, usual=None):
        self.begins, self.ends, self.usual = begins, ends, usual or Provider()

    def refuses(self, call, now):
        self.hints = not self.begins <= now < self.ends
        return self.usual.refuses(call, now) if self.hints else self.ends - now


class RefusesAll(Provider):
    """Its refusals take a time that is log-normal, about the `median`."""

    def __init__(self, median, hint, chance):
        self.hints, self.hint = hint is not None, hint
        self.refusal_time = lambda: min(30.0, chance.lognormvariate(math.log(median), 1.5))

    def refuses(self, call, now):
        return self.hint or 0.0


class RefusesTenant(Provider):
    def refuses(self, call, now):
        return 60.0 if call.tenant else None


class World:
    """The clock, and the provider that all processes share."""

    def __init__(self, provider, chance):
        self.provider, self.chance, self.now = provider, chance, 0.0
        self._events, self._order = [], itertools.count()

    def at(self, time, function, *arguments):
        heapq.heappush(self._events, (max(time, self.now), next(self._order), function, arguments))

    def run(self, calls, processes, at_once=None):
        """Shares out the calls. `at_once` is the size of each process's thread pool."""
        for number, process in enumerate(processes):
            process.world, process.backlog = self, deque(calls[number :: len(processes)])
            for _ in range(at_once or len(process.backlog)):
                process.begin_next()
        while self._events:
            self.now, _, function, arguments = heapq.heappop(self._events)
            function(*arguments)
        return calls


class Process:
    def begin_next(self):
        if self.backlog:
            call = self.backlog.popleft()
            self.world.at(call.begins, self.begin, call)

    def send(self, call, on_output, on_end, on_refusal):
        world, provider = self.world, self.world.provider
        call.sent.append(world.now)
        if (wait := provider.refuses(call, world.now)) is None:
            world.at(world.now + call.first_output, on_output)
            world.at(world.now + call.total, on_end)
        else:
            hint = wait if provider.hints else None
            world.at(world.now + provider.refusal_time(), on_refusal, hint)

    def finish(self, call, is_answered):
        call.ended, call.is_answered = self.world.now, is_answered
        self.begin_next()


class Alone(Process):
    """Each call backs off by itself, and never gives up."""

    def begin(self, call):
        def again(hint):
            wait = delay(hint, len(call.sent) - 1, self.world.chance.random())
            self.world.at(self.world.now + wait, self.begin, call)

        finish = partial(self.finish, call, True)
        self.world.at(self.world.now + TO_WRITE, self.send, call, lambda: None, finish, again)


class Queued(Process):
    def __init__(self, patience=None):
        self.line, self._calls, self._timer = Line(patience), {}, math.inf

    def begin(self, call):
        self._calls[ticket := Ticket()] = call
        self._ask(ticket)

    def _ask(self, ticket):
        if pass_ := self.line.ask(ticket, self.world.now):
            self.world.at(self.world.now + TO_WRITE, self._write, pass_)
        self._settle()

    def _settle(self):
        if (due := max(self.world.now, self.line.next_admission(self.world.now))) < self._timer:
            self._timer = due
            self.world.at(due, self._ring, due)

    def _ring(self, due):
        if due == self._timer:
            self._timer = math.inf
            for pass_ in self.line.admit(self.world.now):
                self.world.at(self.world.now + TO_WRITE, self._write, pass_)
            self._settle()

    def _write(self, pass_):
        self.line.note_written(pass_, self.world.now)
        ticket = pass_.ticket
        on_output, on_end = partial(self._answered, pass_), partial(self._leave, ticket, True)
        self.send(self._calls[ticket], on_output, on_end, partial(self._refused, pass_))
        self._settle()

    def _answered(self, pass_):
        self.line.note_answer(pass_, self.world.now)
        self._settle()

    def _refused(self, pass_, hint):
        if self.line.note_refusal(pass_, hint, self.world.now, self.world.chance.random()):
            self._ask(pass_.ticket)
        else:
            self._leave(pass_.ticket, False)

    def _leave(self, ticket, is_answered):
        self.line.leave(ticket, self.world.now)
        self.finish(self._calls.pop(ticket), is_answered)
        self._settle()


def ideal_time(calls, provider, at_once=None):
    """When a client that knows the limit, and sends the calls in their order, has finished."""
    free, sent = [0.0] * (at_once or len(calls)), 0.0
    for call in calls:
        sent = provider.earliest(call, max(sent, free[0] + TO_WRITE))
        heapq.heapreplace(free, sent + call.total)
    return max(free)
