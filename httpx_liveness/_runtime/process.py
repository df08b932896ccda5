"""What belongs to the process: its ids, and forgetting the parent's state after a fork."""

from __future__ import annotations

import itertools
import os
import weakref
from typing import Protocol


class Inheritable(Protocol):
    """State that a forked child must not share with its parent."""

    def after_fork(self) -> None:
        """Drop the parent's state. Any lock may be held by a thread that no longer exists."""


_inheritable: weakref.WeakKeyDictionary[Inheritable, None] = weakref.WeakKeyDictionary()


def reset_after_fork(state: Inheritable) -> None:
    """A child resets each in the order of these calls, so a part goes before its whole."""
    _inheritable[state] = None


def _after_fork() -> None:
    for state in list(_inheritable):
        state.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _UniqueIds:
    """Unique also among the processes that share a ledger. Any thread may take one."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._numbers = itertools.count(int.from_bytes(os.urandom(8), "big") >> 1)

    def next(self) -> str:
        return f"{next(self._numbers):016x}"


unique_ids = _UniqueIds()
