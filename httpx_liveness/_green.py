"""gevent and eventlet, which turn threads into greenlets, before our import or after it.

So nothing here is decided once. Each use asks `runtime()` again.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

Work = Callable[[], object]


class Runtime(ABC):
    """A library of greenlets that has patched the process."""

    name: str

    def sleep(self, seconds: float) -> None:
        sys.modules[self.name].sleep(seconds)

    def start_thread(self, work: Work) -> None:
        """A greenlet runs only while its own native thread waits, and only the main thread can
        be counted on for that. From any other, and where threads are real, this makes a real one.
        """
        if self._has_green_threads() and self._is_main_thread():
            sys.modules[self.name].spawn(work)
        else:
            self._start_native_thread(work)

    @abstractmethod
    def _has_green_threads(self) -> bool: ...

    @abstractmethod
    def _is_main_thread(self) -> bool: ...

    @abstractmethod
    def _start_native_thread(self, work: Work) -> None: ...


class _Gevent(Runtime):
    name = "gevent"

    def _has_green_threads(self) -> bool:
        return bool(sys.modules["gevent.monkey"].is_module_patched("threading"))

    def _is_main_thread(self) -> bool:
        return bool(sys.modules["gevent"].get_hub().main_hub)

    def _start_native_thread(self, work: Work) -> None:
        def run() -> None:
            try:
                work()
            finally:  # Its descriptors would outlive the thread.
                sys.modules["gevent"].get_hub().destroy(destroy_loop=True)

        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")(run, ())


class _Eventlet(Runtime):
    name = "eventlet"

    def _has_green_threads(self) -> bool:
        return bool(sys.modules["eventlet.patcher"].is_monkey_patched("thread"))

    def _is_main_thread(self) -> bool:
        original = sys.modules["eventlet.patcher"].original("threading")
        return bool(original.get_ident() == original.main_thread().ident)

    def _start_native_thread(self, work: Work) -> None:
        sys.modules["eventlet.patcher"].original("_thread").start_new_thread(work, ())


_GEVENT, _EVENTLET = _Gevent(), _Eventlet()


def runtime() -> Runtime | None:
    """The library that has made sockets cooperative, if any."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        return _GEVENT
    if (patcher := sys.modules.get("eventlet.patcher")) and patcher.is_monkey_patched("socket"):
        return _EVENTLET
    return None
