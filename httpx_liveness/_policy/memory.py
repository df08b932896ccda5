"""What the process has learnt from earlier calls, for all its transports."""

from __future__ import annotations

from collections import OrderedDict

from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock
from .budget import CAPACITY, Budget
from .pace import Pace


class Outages:
    """When each origin began to refuse calls. Any thread may use it, under its lock."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._began: OrderedDict[str, float] = OrderedDict()

    def note_failure(self, origin: str, now: float) -> float:
        """Returns the time of the origin's first failure since its last success."""
        with self._lock:
            if origin not in self._began and len(self._began) >= CAPACITY:
                self._began.popitem(last=False)
            return self._began.setdefault(origin, now)

    def note_success(self, origin: str) -> None:
        if origin in self._began:
            with self._lock:
                self._began.pop(origin, None)

    def after_fork(self) -> None:
        self._lock = Lock()


pace, budget, outages = Pace(), Budget(), Outages()
reset_after_fork(pace)
reset_after_fork(budget)
reset_after_fork(outages)
