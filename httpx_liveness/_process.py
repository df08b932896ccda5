"""Helper threads, and what a forked child has to forget."""

from __future__ import annotations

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


def start_thread(name: str, work: Callable[[], object]) -> bool:
    """Run `work` on a daemon thread. False if there is none to be had, as at interpreter exit."""
    try:
        threading.Thread(target=work, name=f"httpx-liveness-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True
