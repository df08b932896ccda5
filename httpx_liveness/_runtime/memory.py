"""The one table of all that the process has learnt about providers.

It has each model's pace, each origin's budget for hedges, the queues, and whether a server sends
finish reasons and keeps its connections. The table only finds and forgets them. Each kind of entry
has a lock of its own, if it needs one.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from .process import Inheritable, reset_after_fork
from .threads import Lock

CAPACITY = 8192
"""Past this many entries, the one that was used longest ago is let go."""

Entry = TypeVar("Entry", bound=Inheritable)


class _Memory:
    """Any thread may use it. The lock covers both collections.

    An entry that has been let go can still be found for as long as anybody refers to it. So a
    queue is never replaced by a second one while calls are waiting in it.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._all: weakref.WeakValueDictionary[Hashable, Inheritable]
        self._all = weakref.WeakValueDictionary()
        self._recent: OrderedDict[Hashable, Inheritable] = OrderedDict()
        reset_after_fork(self)

    def recall(self, kind: Callable[..., Entry], key: Hashable, *arguments: object) -> Entry:
        """The process's one entry of this kind for `key`. A new one is made from `arguments`."""
        name = (kind, key)
        with self._lock:
            entry = self._recent.pop(name, None)
            if entry is None:
                entry = self._all.setdefault(name, kind(*arguments))
            self._recent[name] = entry
            if len(self._recent) > CAPACITY:
                self._recent.popitem(last=False)
        return cast(Entry, entry)

    def forget_all(self) -> None:
        with self._lock:
            self._recent.clear()
            self._all.clear()

    def after_fork(self) -> None:
        self._lock = Lock()
        for entry in list(self._all.values()):
            entry.after_fork()


_memory = _Memory()
recall, forget_all = _memory.recall, _memory.forget_all
