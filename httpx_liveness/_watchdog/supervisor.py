"""The one thread that keeps the deadlines of all calls, sync and async.

It runs no user code and waits for nothing but its inbox. About once a second it scans the calls:
it gathers those that fall due before the next scan, notices whether the machine has slept, and ends
those that have lost their owner. So a call whose first limit is further off costs a dict entry,
and no wake-up.
"""

from __future__ import annotations

import heapq
import itertools
import weakref
from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeVar

from .._core.call import Call
from .._runtime import clock
from .._runtime.loops import Loop
from .._runtime.process import reset_after_fork
from .._runtime.threads import Mailbox, OnDemandThread, log_error
from .._status import CallStatus
from .monitor import Monitor

_SCAN_INTERVAL = 1.0
_CALLS_SCANNED_A_SECOND = 2500
_LINGER = 1.0

_Item = TypeVar("_Item")


class _Owner(weakref.ref[object]):
    """Posts itself to the inbox when the last means of reading or closing a call is collected."""

    call: Call


class _Timer(NamedTuple):
    """Sorts by its time, and then by the order in which timers were set."""

    time: float
    order: int
    function: Callable[[], object]

    def fire(self) -> None:
        self.function()


class Listing(NamedTuple):
    """A call's entry in the supervisor's list."""

    monitor: Monitor
    groups: tuple[object, ...]
    """The transport and the scopes through which the call can be found."""
    owner: _Owner
    loop: Loop | None


class Supervisor:
    """Any thread may list, find and unlist calls, each of which is one step on a dict.

    The schedule belongs to the supervisor's own thread. A call stays listed until all the effects
    of its end have run, so that a scan can complete them for an interrupted thread.
    """

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._inbox: Mailbox[Monitor | _Owner | Call | _Timer] = Mailbox()
        self._order = itertools.count()
        self.thread = OnDemandThread("supervisor", self._turn, lambda: bool(self._listings))
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        inherited, self._listings = self._listings, {}
        self._inbox.forget()
        self._soon: list[tuple[float, int, Monitor]] = []
        self._timers: list[_Timer] = []
        self._next_scan = -inf
        self._last_end = -inf
        for listing in inherited.values():
            listing.monitor.call.after_fork()

    # For any thread.

    def add(
        self, monitor: Monitor, owner: object, groups: tuple[object, ...], loop: Loop | None = None
    ) -> bool:
        """False if there is no thread to be had, and so nobody to keep the call's limits yet."""
        reference = _Owner(owner, self._inbox.put)
        reference.call = monitor.call
        self._listings[monitor.call.id] = Listing(monitor, groups, reference, loop)
        monitor.attempt_began()
        return self.thread.ensure()

    def remove(self, call: Call) -> None:
        self._last_end = clock.awake()
        self._listings.pop(call.id, None)

    def find(self, group: object, call_id: str) -> Call | None:
        listing = self._listings.get(call_id)
        return listing.monitor.call if listing and group in listing.groups else None

    def calls(self, group: object) -> list[Call]:
        """Oldest first."""
        listings = self._listings.copy().values()
        return [listing.monitor.call for listing in listings if group in listing.groups]

    def statuses(self, group: object) -> list[CallStatus]:
        statuses = (call.status() for call in self.calls(group))
        return [status for status in statuses if status.active]

    def abort_all(self, group: object, reason: str | None) -> int:
        # Newest first, or a queued call could be sent on the slot that an older one frees.
        return sum(call.abort(reason) for call in reversed(self.calls(group)))

    def ring(self, monitor: Monitor, time: float) -> None:
        # A look that is not due before the next scan needs no message, since that scan finds it.
        # A scan may be running right now. But it moves `_next_scan` before it reads the monitors,
        # and the monitor has noted the time before ringing, so one of the two sees the other.
        if time < self._next_scan:
            self._inbox.put(monitor)

    def call_at(self, time: float, function: Callable[[], object]) -> None:
        """Run `function`, which must not wait, on the supervisor's thread.

        A timer does not keep that thread alive. If no call is listed when the timer is due, it may
        not fire before the next call begins.
        """
        self._inbox.put(_Timer(time, next(self._order), function))

    def abandon(self, call: Call) -> None:
        """Close a call from a finalizer, which may run while its thread holds any lock."""
        if call.verdict is None:
            self._inbox.put(call)

    # For its own.

    def _turn(self) -> bool:
        now = clock.awake()
        if not self._listings and now - self._last_end >= _LINGER:
            self._next_scan, self._soon = -inf, []
            return False
        if now >= self._next_scan:
            self._scan(now)
        while self._soon and self._soon[0][0] <= now:
            _guarded(self._look, heapq.heappop(self._soon)[2])
        while self._timers and self._timers[0].time <= now:
            _guarded(_Timer.fire, heapq.heappop(self._timers))
        wake_at = min(
            self._soon[0][0] if self._soon else inf,
            self._timers[0].time if self._timers else inf,
            self._next_scan,
        )
        if not self._listings:
            wake_at = min(wake_at, self._last_end + _LINGER)
        self._take(self._inbox.get(wake_at - clock.awake()))
        for _ in range(len(self._inbox)):
            self._take(self._inbox.get(0))
        return True

    def _take(self, item: Monitor | _Owner | Call | _Timer | None) -> None:
        if isinstance(item, Monitor):
            heapq.heappush(self._soon, (item.due, next(self._order), item))
        elif isinstance(item, _Timer):
            heapq.heappush(self._timers, item)
        elif item is not None:
            _guarded(Call.close, item.call if isinstance(item, _Owner) else item)

    def _scan(self, now: float) -> None:
        # A scan costs a few microseconds a call, so a crowd is scanned less often. Deadlines stay
        # exact, since each scan gathers all that fall due before the next.
        interval = max(_SCAN_INTERVAL, len(self._listings) / _CALLS_SCANNED_A_SECOND)
        self._next_scan, self._soon = now + interval, []
        time_asleep = clock.with_sleep() - clock.awake()
        for monitor, _, owner, loop in self._listings.copy().values():
            if monitor.call.verdict or owner() is None or (loop and loop.is_closed):
                _guarded(Call.close, monitor.call)
                continue
            monitor.notice_sleep(time_asleep)
            if monitor.due < self._next_scan:
                self._take(monitor)

    def _look(self, monitor: Monitor) -> None:
        now = clock.awake()
        if monitor.due > now or monitor.call.verdict:
            return
        due = now + _SCAN_INTERVAL  # In case a check raises.
        try:
            due = monitor.look(now, clock.with_sleep())
        finally:
            monitor.look_by(due)


def _guarded(step: Callable[[_Item], None], item: _Item) -> None:
    """One call's trouble must not cost the others their deadlines."""
    try:
        step(item)
    except Exception as error:
        log_error("could not check a call", error)


supervisor = Supervisor()
