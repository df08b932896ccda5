"""Keeps hedges to a share of the calls, so that an outage does not double a provider's load."""

from __future__ import annotations

from .._runtime.memory import recall
from .._runtime.threads import Lock

_AT_FIRST = 2.0
_AT_MOST = 10.0
_ONE = 1 - 1e-9  # As floats, ten tenths come to a little less than 1.


class Budget:
    """The hedges that one origin has saved up. `share` is a call's `hedge_budget`.

    A call whose share is 1 stands outside the budget. It may always hedge, however many hang at
    once, and neither adds to nor takes from what other calls have saved.

    Any thread may call any method. The lock covers the balance, which changes in one step, so an
    interrupt leaves it valid.
    """

    def __init__(self) -> None:
        self.balance = _AT_FIRST
        self.after_fork()

    def after_fork(self) -> None:
        """The thread that held the lock may not exist in the child, and nor do the calls."""
        self._lock = Lock()
        self._calls_in_flight: set[str] = set()

    def earn(self, share: float, call_id: str) -> None:
        """A call is being sent. It is in flight until it is said to `leave`."""
        if 0 < share < 1:
            with self._lock:
                self._calls_in_flight.add(call_id)
                self._add(share, share)

    def leave(self, call_id: str) -> None:
        with self._lock:
            self._calls_in_flight.discard(call_id)
            if not self._calls_in_flight:
                self.balance = min(self.balance, _AT_MOST)

    def allows(self, share: float) -> bool:
        return share >= 1 or (share > 0 and self.balance >= _ONE)

    def spend(self, share: float) -> bool:
        """Whether a hedge may be sent now. If so, it has been paid for."""
        with self._lock:
            if is_allowed := self.allows(share):
                self._add(-1, share)
            return is_allowed

    def refund(self, share: float) -> None:
        """A hedge that was paid for has not been sent, or has replaced a dead request."""
        with self._lock:
            self._add(1, share)

    def _add(self, amount: float, share: float) -> None:
        # What a crowd of calls has saved is for those of them that hang, which are the last to
        # leave. So the limit stops the balance from rising, and does not lower it.
        most = max(_AT_MOST, share * len(self._calls_in_flight), self.balance)
        if share < 1:
            self.balance = min(most, self.balance + amount)


def budget_of(origin: str) -> Budget:
    return recall(Budget, origin)
