"""Which call is sent next, and when a call or the whole queue gives up. Pure.

The oldest call goes first, and one that is refused keeps its place. Only an *answer*, which is
good output, puts off giving up. An acceptance does not, since it may be a refusal that is slow to
come.

A signal handler may raise between any two steps, or come back in through `leave`. So this file
keeps collections and no counts of them, a call is the last thing to be removed, and no loop runs
over a collection that `leave` changes.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections import OrderedDict
from heapq import heappop, heappush
from math import inf
from operator import itemgetter

from .._core import back_off
from .window import LATEST_ACCEPTANCE, Window, delay

_PATIENCE_ONCE_ANSWERED = 600.0  # A run that is under way has much to lose.
_WIDE = 8
_SLOT_LEFT_FREE = 0.05  # As a share of the time for which the call had it.

_numbers = itertools.count()


class Ticket:
    """One call. If an SDK retries the `earlier` call with this one, it carries on from there."""

    def __init__(self, earlier: Ticket | None = None) -> None:
        self.number: int = earlier.number if earlier else next(_numbers)
        """An older call has a lower one."""
        self.first_refused: float = earlier.first_refused if earlier else inf
        self.refusals: int = earlier.refusals if earlier else 0
        self.last_refused = inf
        self.not_before = -inf
        self.passes: set[Pass] = set()


class Pass:
    """Lets one attempt be sent, and records how far it has come."""

    def __init__(self, ticket: Ticket, now: float) -> None:
        self.ticket = ticket
        self.granted = self.written = now
        self.is_accepted = self.is_answered = False


class Line:
    """The calls of one queue. A `patience` of None adapts, and with 0 no call is ever held."""

    def __init__(self, patience: float | None) -> None:
        self.window = Window()
        self.calls: set[Ticket] = set()
        """All that have asked for a pass and not yet left."""
        self.waiting: dict[Ticket, int] = {}
        """Each has the id of its entry in the two heaps. Any other entry there is out of date."""
        self.has_given_up = False
        self.patience = back_off.FIRST_PATIENCE if patience is None else patience
        self._adapts = patience is None
        self._has_answered = False
        self._resting: list[tuple[float, int, Ticket]] = []  # By the end of a call's own delay.
        self._ready: list[tuple[int, int, Ticket]] = []  # By age.
        # Passes, each in the order in which they came here. The last two are not yet accepted.
        self._under_way: OrderedDict[Pass, None] = OrderedDict()
        self._unwritten: OrderedDict[Pass, None] = OrderedDict()
        self._written: OrderedDict[Pass, None] = OrderedDict()
        self._refusing_since = inf  # The first refusal since the last answer.
        self._slowest_refusal = 0.0  # Likewise since the last answer.
        self._youngest_refused = -1
        self._served: list[tuple[int, float]] = []  # See `_note_served`.

    # Waiting.

    def ask(self, ticket: Ticket, now: float) -> Pass | None:
        """A pass, if the call need not wait. Otherwise a later `admit` gives it one."""
        self.calls.add(ticket)
        self._accept_unrefused(now)
        is_first = not self._ready and not (self._resting and self._resting[0][0] <= now)
        if is_first and ticket.not_before <= now and self._may_send(now):
            return self._grant(ticket, now)
        entry = self.waiting[ticket] = next(_numbers)
        heappush(self._resting, (ticket.not_before, entry, ticket))
        return None

    def admit(self, now: float) -> list[Pass]:
        """The passes of the waiting calls whose turn has come."""
        self._accept_unrefused(now)
        self._give_up_if_due(now)
        while self._resting and self._resting[0][0] <= now:
            _, entry, ticket = heappop(self._resting)
            heappush(self._ready, (ticket.number, entry, ticket))
        passes = []
        while self._ready and self._may_send(now):
            _, entry, ticket = heappop(self._ready)
            if self.waiting.get(ticket) == entry:
                passes.append(self._grant(ticket, now))
                self.withdraw(ticket)
        return passes

    def next_admission(self, now: float) -> float:
        """When `admit` may next have something to do, if nothing else happens first."""
        if not self.waiting:
            return inf
        due = min(self._gives_up_at(now), self._resting[0][0] if self._resting else inf)
        if not self._ready:
            return due
        if self._has_room():
            return min(due, self.window.paused_until)
        if first := _first(self._unwritten):
            due = min(due, first.granted + LATEST_ACCEPTANCE)
        if first := _first(self._written):
            due = min(due, first.written + self.window.accept_after)
        return due

    def is_paused(self, now: float) -> bool:
        return now < self.window.paused_until

    def withdraw(self, ticket: Ticket) -> None:
        self.waiting.pop(ticket, None)
        if not self.waiting:
            self._resting.clear()
            self._ready.clear()

    def leave(self, ticket: Ticket, now: float) -> None:
        self.withdraw(ticket)
        for pass_ in list(ticket.passes):
            self.end(pass_, now)
        self.calls.discard(ticket)
        if not self.calls:
            # Nobody is asking, so the time until the next call says nothing of the provider.
            self._refusing_since = inf
            self._served.clear()

    def _may_send(self, now: float) -> bool:
        return self._has_room() and not self.is_paused(now)

    def _has_room(self) -> bool:
        return self.has_given_up or not self.patience or self.window.has_room(self._unaccepted())

    def _unaccepted(self) -> int:
        return len(self._unwritten) + len(self._written)

    def _grant(self, ticket: Ticket, now: float) -> Pass:
        pass_ = Pass(ticket, now)
        ticket.passes.add(pass_)
        self._under_way[pass_] = self._unwritten[pass_] = None
        return pass_

    # What becomes of an attempt.

    def note_written(self, pass_: Pass, now: float) -> None:
        """Acceptance is timed from here, or a slow connection or upload would pass for one."""
        if pass_ in self._under_way and not pass_.is_accepted and pass_ not in self._written:
            pass_.written = now
            self._written[pass_] = None
            self._unwritten.pop(pass_, None)

    def note_answer(self, pass_: Pass, now: float) -> bool:
        """False if that is no news."""
        if pass_.is_answered or pass_ not in self._under_way:
            return False
        pass_.is_answered = True
        self._accept(pass_)
        self._note_served(pass_.ticket, now)
        self._refusing_since, self.has_given_up, self._has_answered = inf, False, True
        self._slowest_refusal = 0.0
        if self._adapts:
            self.patience = _PATIENCE_ONCE_ANSWERED
        return True

    def note_refusal(self, pass_: Pass, hint: float | None, now: float, jitter: float) -> bool:
        """Whether the call may ask again."""
        if pass_ not in self._under_way:
            return False
        self._remove(pass_)
        if not self.patience:
            return True
        ticket = pass_.ticket
        if self.has_given_up or (hint or 0) > max(self.seconds_left(ticket, now), back_off.LONGEST):
            return False
        self._refusing_since = min(self._refusing_since, now)
        self._slowest_refusal = max(self._slowest_refusal, now - pass_.granted)
        self._youngest_refused = max(self._youngest_refused, ticket.number)
        ticket.first_refused = min(ticket.first_refused, now)
        ticket.refusals += 1
        self._slow_down(pass_, hint, now, jitter)
        ticket.last_refused = now
        self._give_up_if_due(now)
        return not self.has_given_up and self.seconds_left(ticket, now) > 0

    def end(self, pass_: Pass, now: float) -> None:
        """An attempt is over, and was not refused."""
        if pass_ not in self._under_way:
            return
        if self._is_being_served(pass_, now):
            self._note_served(pass_.ticket, now)
        if pass_.is_answered:
            # The limit may be on calls in flight. If so, this call caused the refusals so far.
            self._refusing_since = inf
            # Its slot is left free for a moment, or other processes would never find one.
            self.window.end_guessed_pause(by=now + _SLOT_LEFT_FREE * (now - pass_.granted))
        self._remove(pass_)

    def _slow_down(self, pass_: Pass, hint: float | None, now: float, jitter: float) -> None:
        ticket, window, has_hint = pass_.ticket, self.window, hint is not None
        # A gateway may throttle one tenant of a key. If other calls were answered while this one
        # sat out a long hint, the limit is its own, and nobody else should wait.
        others_were_answered = ticket.last_refused < self._refusing_since
        if not (others_were_answered and (hint or 0) > back_off.LONGEST and window.size >= _WIDE):
            took = now - pass_.written
            window.narrow(has_hint=has_hint, was_accepted=pass_.is_accepted, took=took)
        # Under a limit on tokens, small requests would use up what a large one is waiting for, so
        # the whole queue waits with it. It does so only twice, in case the call can never succeed.
        may_starve = has_hint and window.size < _WIDE and ticket.refusals in (2, 3)
        if window.size < 1 or may_starve:
            window.pause(hint, now, jitter, has_answered=self._has_answered)
        else:
            wait = delay(hint, ticket.refusals - 1, jitter)
            ticket.not_before = now + max(hint or 0, min(wait, self.seconds_left(ticket, now)))

    def _accept_unrefused(self, now: float) -> None:
        while (first := _first(self._written)) and first.written + self.window.accept_after <= now:
            self._accept(first)
        # One that is stuck before its request is written, as in a full pool, proves nothing. But
        # it must not hold up the calls of other clients for ever.
        while (first := _first(self._unwritten)) and first.granted + LATEST_ACCEPTANCE <= now:
            self._unwritten.pop(first, None)

    def _accept(self, pass_: Pass) -> None:
        self._unwritten.pop(pass_, None)
        self._written.pop(pass_, None)
        if not pass_.is_accepted:
            pass_.is_accepted = True
            self.window.widen(self._unaccepted())

    def _remove(self, pass_: Pass) -> None:
        self._unwritten.pop(pass_, None)
        self._written.pop(pass_, None)
        self._under_way.pop(pass_, None)
        pass_.ticket.passes.discard(pass_)

    # Giving up.

    def seconds_left(self, ticket: Ticket | None, now: float) -> float:
        """Until the queue gives up, or this call does, if no call is answered meanwhile."""
        ends = self._gives_up_at(now)
        if ticket and ticket.first_refused < inf:
            ends = min(ends, self._waiting_in_vain_since(ticket, now) + self.patience)
        return 0.0 if self.has_given_up else min(max(0.0, ends - now), self.patience)

    def _gives_up_at(self, now: float) -> float:
        oldest = _first(self._under_way)
        if self.has_given_up or (oldest and self._is_being_served(oldest, now)):
            return inf
        return self._refusing_since + self.patience

    def _give_up_if_due(self, now: float) -> None:
        """From then until an answer, each call is sent once and gets its own response."""
        if self._gives_up_at(now) <= now:
            self.window.end_guessed_pause()
            self.has_given_up = True

    def _waiting_in_vain_since(self, ticket: Ticket, now: float) -> float:
        """A call cannot expect its turn while older ones are still being served."""
        since = ticket.first_refused
        if older := bisect_left(self._served, (ticket.number,)):
            since = max(since, self._served[older - 1][1])
        if since + self.patience <= now:  # Only now is it worth a look at every attempt.
            for pass_ in list(self._under_way):
                if pass_.ticket.number < ticket.number and self._is_being_served(pass_, now):
                    return now
        return since

    def _is_being_served(self, pass_: Pass, now: float) -> bool:
        """An answer that is not streamed shows nothing until its end, but outlasts any refusal."""
        longest_refusal = max(LATEST_ACCEPTANCE, 2 * self._slowest_refusal)
        return pass_.is_answered or now - pass_.granted > longest_refusal

    def _note_served(self, ticket: Ticket, now: float) -> None:
        """Keep enough to tell a refused call when an older one was last served.

        This entry makes those of younger calls needless, since whoever is behind them is behind
        this call too. So the list is sorted both by the calls' numbers and by time.
        """
        if ticket.number < self._youngest_refused:
            served = self._served
            served[bisect_left(served, (ticket.number,)) :] = [(ticket.number, now)]
            del served[: bisect_left(served, now - self.patience, key=itemgetter(1))]


def _first(passes: OrderedDict[Pass, None]) -> Pass | None:
    # Between `iter` and `next`, a signal handler could change the collection. Here it cannot.
    for pass_ in passes:
        return pass_
    return None
