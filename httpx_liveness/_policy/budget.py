"""Keeps hedges to a share of the calls, so that an outage does not double a provider's load."""

from __future__ import annotations

from collections import OrderedDict

from .._runtime.threads import Lock

CAPACITY = 1024
"""Past this many origins, the one that was used longest ago is forgotten."""
_AT_FIRST = 2.0
_AT_MOST = 10.0
_ONE = 1 - 1e-9  # As floats, ten tenths come to a little less than 1.


class _Account:
    """One origin's savings, and the ids of its calls in flight."""

    def __init__(self) -> None:
        self.balance = _AT_FIRST
        self.calls: set[str] = set()

    def add(self, amount: float, share: float) -> None:
        # What a crowd of calls has saved is for those of them that hang, which are the last to
        # leave. So the limit stops the balance from rising, and does not lower it.
        most = max(_AT_MOST, share * len(self.calls), self.balance)
        self.balance = min(most, self.balance + amount)


class Budget:
    """The hedges that each origin has saved up. `share` is a call's `hedge_budget`.

    A call whose share is 1 stands outside the budget. It may always hedge, however many hang at
    once, and neither adds to nor takes from what other calls have saved.

    Any thread may call any method. Each takes the lock, which is reentrant because a signal
    handler may make a call. A balance changes in one step, so an interrupt leaves it valid.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._accounts: OrderedDict[str, _Account] = OrderedDict()

    def earn(self, origin: str, share: float, call_id: str) -> None:
        """A call is being sent. It is in flight until it is said to `leave`."""
        if 0 < share < 1:
            with self._lock:
                account = self._account(origin)
                account.calls.add(call_id)
                account.add(share, share)

    def leave(self, origin: str, call_id: str) -> None:
        if (account := self._accounts.get(origin)) is not None:
            with self._lock:
                account.calls.discard(call_id)
                if not account.calls:
                    account.balance = min(account.balance, _AT_MOST)

    def spend(self, origin: str, share: float) -> bool:
        """Whether a hedge may be sent now. If so, it has been paid for."""
        if not 0 < share < 1:
            return share >= 1
        with self._lock:
            account = self._account(origin)
            if account.balance < _ONE:
                return False
            account.add(-1, share)
            return True

    def refund(self, origin: str, share: float) -> None:
        """A hedge that was paid for has not been sent, or has replaced a dead request."""
        if share < 1:
            with self._lock:
                self._account(origin).add(1, share)

    def after_fork(self) -> None:
        """The thread that held the lock may not exist in the child, and nor do the calls."""
        self._lock = Lock()
        for account in self._accounts.values():
            account.calls.clear()

    def _account(self, origin: str) -> _Account:
        if origin in self._accounts:
            self._accounts.move_to_end(origin)
        elif len(self._accounts) >= CAPACITY:
            self._accounts.popitem(last=False)
        return self._accounts.setdefault(origin, _Account())
