"""What belongs to the process: its helper threads, its ids, and forgetting both after a fork."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Protocol


class Inheritable(Protocol):
    def after_fork(self) -> None:
        """Drop the parent's state. Any lock may be held by a thread that no longer exists."""


_inheritable: weakref.WeakSet[Inheritable] = weakref.WeakSet()


def reset_after_fork(state: Inheritable) -> None:
    _inheritable.add(state)


def _after_fork() -> None:
    for state in list(_inheritable):
        state.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _UniqueIds:
    """Unique also among the processes that share a ledger."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._numbers = itertools.count(int.from_bytes(os.urandom(8), "big") >> 1)

    def next(self) -> str:
        return f"{next(self._numbers):016x}"


unique_ids = _UniqueIds()


def start_thread(name: str, work: Callable[[], object]) -> bool:
    """Run `work` on a daemon thread. False if there is none to be had, as at interpreter exit."""
    try:
        threading.Thread(target=work, name=f"httpx-liveness-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True


class OnDemandThread:
    """At most one thread, which runs `work` and leaves when that returns with nothing to do.

    Make work visible to `has_work` first, and then call `ensure`, which waits for no lock.
    """

    def __init__(self, name: str, work: Callable[[], None], has_work: Callable[[], bool]) -> None:
        self._name = name
        self._work = work
        self._has_work = has_work
        self._token = threading.Lock()
        self._ident: int | None = None

    @property
    def is_running(self) -> bool:
        return self._token.locked()

    @property
    def is_current(self) -> bool:
        return self._ident == threading.get_ident()

    def ensure(self) -> bool:
        """False if there is no thread to be had."""
        if self._token.acquire(blocking=False) and not start_thread(self._name, self._run):
            self._token.release()
            return False
        return True

    def _run(self) -> None:
        while True:
            self._ident = threading.get_ident()
            try:
                self._work()
            finally:
                self._ident = None
                self._token.release()
            # Whoever added work before the release counted on this thread.
            if not (self._has_work() and self._token.acquire(blocking=False)):
                return
