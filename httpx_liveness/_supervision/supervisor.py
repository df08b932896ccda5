"""The one thread that keeps the deadlines of all calls, sync and async.

It runs no user code and waits for nothing but its inbox. Once a second it gathers the calls that
fall due within that second, and notices whether the machine has slept. So a call whose first
limit is further off costs a dict entry, and no wake-up.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import queue
import threading
from functools import partial
from math import inf

from .. import _clock
from .._process import OnDemandThread, reset_after_fork, start_thread
from .call import Call
from .watch import Watch

_SCAN_INTERVAL = 1.0
_LINGER = 1.0
_SHORTEST_SLEEP = 0.5  # A smaller gap between the two clocks may be a thread's bad luck.

logger = logging.getLogger("httpx_liveness")


class Supervisor:
    def __init__(self) -> None:
        self._watches: dict[str, Watch] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        inherited, self._watches = self._watches, {}
        self._lock = threading.RLock()
        self._inbox: queue.SimpleQueue[Watch | Call] = queue.SimpleQueue()
        self.thread = OnDemandThread("supervisor", self._run, lambda: bool(self._watches))
        self._asleep = _time_asleep()
        self._next_scan = -inf
        self._last_end = -inf
        for watch in inherited.values():
            watch.call.disown()

    def add(self, watch: Watch, due: float) -> bool:
        """False if there is no thread to be had, and so nobody to keep the call's limits."""
        if not self.thread.is_running:
            self._asleep = _time_asleep()
        watch.due = due
        self._watches[watch.call.id] = watch
        if due < self._next_scan:
            self._inbox.put(watch)
        return self.thread.ensure()

    def remove(self, call: Call) -> None:
        self._last_end = _clock.awake()
        self._watches.pop(call.id, None)

    def get(self, call_id: str) -> Watch | None:
        return self._watches.get(call_id)

    def watches(self) -> list[Watch]:
        """Oldest first."""
        return list(self._watches.copy().values())

    def look_by(self, watch: Watch, time: float) -> None:
        with self._lock:
            if time < watch.due:
                watch.due = time
                if time < self._next_scan:
                    self._inbox.put(watch)

    def abandon(self, call: Call) -> None:
        """Close a call from a finalizer, which may run while its thread holds any lock."""
        if call.verdict is None:
            self._inbox.put(call)

    def _run(self) -> None:
        soon: list[tuple[float, int, Watch]] = []
        order = itertools.count()
        while True:
            now = _clock.awake()
            if now >= self._next_scan or not self._watches:
                idle = not self._watches
                if idle and now - self._last_end >= _LINGER:
                    self._next_scan = -inf
                    return
                # A new call registers and then reads this, so it is in the scan or in the inbox.
                self._next_scan = self._last_end + _LINGER if idle else now + _SCAN_INTERVAL
                was_asleep, self._asleep = self._asleep, _time_asleep()
                watches = self.watches()
                if self._asleep - was_asleep > _SHORTEST_SLEEP:
                    for watch in watches:
                        watch.slept = True
                        watch.wake()
                soon = [(w.due, next(order), w) for w in watches if w.due < self._next_scan]
                heapq.heapify(soon)
                del watches
            while soon and soon[0][0] <= now:
                self._look(heapq.heappop(soon)[2])
            timeout = min(soon[0][0] if soon else inf, self._next_scan) - _clock.awake()
            try:
                item = self._inbox.get(timeout=max(0, timeout))
                while True:
                    if isinstance(item, Watch):
                        heapq.heappush(soon, (item.due, next(order), item))
                    elif item.catch_up(only_if_quick=True):
                        item.give_up()
                    else:
                        start_thread("judge", item.give_up)
                    item = self._inbox.get_nowait()
            except queue.Empty:
                continue

    def _look(self, watch: Watch) -> None:
        now = _clock.awake()
        with self._lock:
            if watch.due > now or watch.call.verdict:
                return
            watch.due = inf
        try:
            due = watch.check_clocks(now, _clock.with_sleep())
            if watch.examining:
                due = min(due, now + 0.05)
            elif not watch.call.verdict:
                examined = watch.examine(now, partial(watch.call.catch_up, only_if_quick=True))
                if examined is None:
                    watch.examining = True
                    if not start_thread("judge", partial(self._examine_aside, watch)):
                        watch.examining, examined = False, now + 0.05
                due = min(due, inf if examined is None else examined)
        except Exception as error:  # One call's trouble must not cost the others their deadlines.
            start_thread("log", partial(logger.error, "could not check a call", exc_info=error))
            due = now + _SCAN_INTERVAL
        self.look_by(watch, due)

    def _examine_aside(self, watch: Watch) -> None:
        """For a tail that takes user code or a while to judge."""
        due = None
        try:
            due = watch.examine(_clock.awake(), watch.call.catch_up)
        finally:
            watch.examining = False
            self.look_by(watch, _clock.awake() + _SCAN_INTERVAL if due is None else due)


def _time_asleep() -> float:
    return _clock.with_sleep() - _clock.awake()


supervisor = Supervisor()
