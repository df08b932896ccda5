"""Keeps the ledger current while calls wait for their turn.

A call that waits has no heartbeat, and writes nothing when it is refused again, or a throttled
batch would flood the ledger. Instead the oldest waiting call of each origin and model speaks for
them all, every few seconds. From its line `status` learns what the calls are waiting for, that
their process is alive, and how far back in the file their own lines may be.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._runtime import clock
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock
from .ledger import WAITING_INTERVAL, Ledger

if TYPE_CHECKING:
    from .._core.call import Call

_FIRST_INTERVAL = 2.0  # The first calls of a burst begin to wait before any refusal says why.


class WaitingCalls:
    """Any thread may add or remove a call. The supervisor's thread has their lines written."""

    def __init__(self, write: Callable[[Call, tuple[Ledger, ...]], None]) -> None:
        self._write = write
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._calls: dict[str, tuple[Call, tuple[Ledger, ...]]] = {}
        """Every call in flight that has ever waited, since it may wait again. Oldest first."""
        self._lock = Lock()
        self._has_timer = False

    def add(self, call: Call, ledgers: tuple[Ledger, ...]) -> None:
        self._calls[call.id] = (call, ledgers)
        self._set_timer(_FIRST_INTERVAL)

    def remove(self, call: Call) -> None:
        self._calls.pop(call.id, None)

    def _set_timer(self, delay: float) -> None:
        # Late, so that a guarded program that makes no model call never loads the watchdog.
        from .._watchdog.supervisor import supervisor

        with self._lock:
            if self._calls and not self._has_timer:
                supervisor.call_at(clock.awake() + delay, self._write_oldest)
                self._has_timer = True

    def _write_oldest(self) -> None:
        with self._lock:
            self._has_timer = False
            self._set_timer(WAITING_INTERVAL)
        written = set()
        for call, ledgers in self._calls.copy().values():
            queue = (call.info.origin, call.info.model, *(book.path for book in ledgers))
            if queue in written:
                continue
            status = call.status()
            if not status.active:  # Another thread ended it just before it was added.
                self.remove(call)
            elif status.phase == "waiting":
                written.add(queue)
                self._write(call, ledgers)
