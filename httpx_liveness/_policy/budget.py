"""Keeps hedges to a share of the calls, so that an outage does not double a provider's load."""

from __future__ import annotations

from collections import OrderedDict

from .._runtime.threads import Lock

CAPACITY = 1024
"""Past this many origins, the one that was used longest ago is forgotten."""
_AT_FIRST = 2.0
_AT_MOST = 10.0
_ONE = 1 - 1e-9  # As floats, ten tenths come to a little less than 1.


class Budget:
    """The hedges that each origin has saved up. `share` is a call's `hedge_budget`.

    A call whose share is 1 or more stands outside the budget. It may always hedge, however many
    hang at once, and neither adds to nor takes from what other calls have saved.

    Any thread may call any method. Each takes the lock, which is reentrant because a signal
    handler may make a call. A balance changes in one step, so an interrupt leaves it valid.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._balances: OrderedDict[str, float] = OrderedDict()

    def earn(self, origin: str, share: float) -> None:
        """A call is being sent."""
        if 0 < share < 1:
            self._add(origin, share)

    def spend(self, origin: str, share: float) -> bool:
        """Whether a hedge may be sent now. If so, it has been paid for."""
        if not 0 < share < 1:
            return share >= 1
        with self._lock:
            if self._balances.get(origin, _AT_FIRST) < _ONE:
                return False
            self._add(origin, -1)
            return True

    def refund(self, origin: str, share: float) -> None:
        """A hedge that was paid for has not been sent after all."""
        if share < 1:
            self._add(origin, 1)

    def after_fork(self) -> None:
        """The thread that held the lock may not exist in the child."""
        self._lock = Lock()

    def _add(self, origin: str, amount: float) -> None:
        with self._lock:
            if origin in self._balances:
                self._balances.move_to_end(origin)
            elif len(self._balances) >= CAPACITY:
                self._balances.popitem(last=False)
            self._balances[origin] = min(_AT_MOST, self._balances.get(origin, _AT_FIRST) + amount)
