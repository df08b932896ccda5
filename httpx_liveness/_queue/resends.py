"""Paces the resends of attempts that timed out before their headers. Pure.

The server is probably still working on those attempts. If all were sent again at once, each would
wait behind the others, time out again, and keep the server overloaded for good. So they begin one
at a time, and each that gets its headers lets one more run at once.
"""

from __future__ import annotations

from heapq import heappop, heappush
from math import inf

from .line import Ticket

_TIMEOUTS_TO_WAIT = 3


class Resends:
    """Those of one origin and model. A resend *runs* from its admission until its headers."""

    def __init__(self) -> None:
        self._allowed = 1
        self._running: set[Ticket] = set()
        self._waiting: set[Ticket] = set()
        # Each waiting call is in both heaps. An entry may outlast its call's wait.
        self._by_age: list[tuple[int, int, Ticket]] = []
        self._by_deadline: list[tuple[float, int, Ticket]] = []

    def ask(self, ticket: Ticket, timeout: float, now: float) -> None:
        """A later `admit` lets it run. Each timeout shows that the server is still behind."""
        self._allowed = 1
        self._waiting.add(ticket)
        heappush(self._by_age, (ticket.number, id(ticket), ticket))
        heappush(self._by_deadline, (now + _TIMEOUTS_TO_WAIT * timeout, id(ticket), ticket))

    def admit(self, now: float) -> list[Ticket]:
        admitted = []
        while (due := self.next_admission(now)) <= now:
            ticket = (heappop(self._by_age) if due == -inf else heappop(self._by_deadline))[2]
            if ticket in self._waiting:
                self._running.add(ticket)
                self._stop_waiting(ticket)
                admitted.append(ticket)
        return admitted

    def next_admission(self, now: float) -> float:
        if self._by_age and len(self._running) < self._allowed:
            return -inf
        return self._by_deadline[0][0] if self._by_deadline else inf

    def stop_running(self, ticket: Ticket, *, has_head: bool) -> None:
        if has_head and ticket in self._running:
            self._allowed += 1
        self._running.discard(ticket)

    def leave(self, ticket: Ticket) -> None:
        self._running.discard(ticket)
        self._stop_waiting(ticket)

    def _stop_waiting(self, ticket: Ticket) -> None:
        self._waiting.discard(ticket)
        if not self._waiting:
            self._by_age.clear()
            self._by_deadline.clear()
