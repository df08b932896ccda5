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
            self._start_native_thread(self._run_natively, (work,))

    def _run_natively(self, work: Work) -> None:
        try:
            work()
        finally:  # Each native thread gets a hub, whose descriptors would outlive it.
            self._close_hub()

    @abstractmethod
    def _has_green_threads(self) -> bool: ...

    @abstractmethod
    def _is_main_thread(self) -> bool: ...

    @abstractmethod
    def _start_native_thread(self, *call: object) -> None:
        """`_thread.start_new_thread`, as it was before the patch."""

    @abstractmethod
    def _close_hub(self) -> None: ...


class _Gevent(Runtime):
    """After `gevent.monkey.patch_all()`."""

    name = "gevent"

    def _has_green_threads(self) -> bool:
        return bool(sys.modules["gevent.monkey"].is_module_patched("threading"))

    def _is_main_thread(self) -> bool:
        return bool(sys.modules["gevent"].get_hub().main_hub)

    def _start_native_thread(self, *call: object) -> None:
        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")(*call)

    def _close_hub(self) -> None:
        sys.modules["gevent"].get_hub().destroy(destroy_loop=True)


class _Eventlet(Runtime):
    """After `eventlet.monkey_patch()`."""

    name = "eventlet"

    def _has_green_threads(self) -> bool:
        return bool(sys.modules["eventlet.patcher"].is_monkey_patched("thread"))

    def _is_main_thread(self) -> bool:
        original = sys.modules["eventlet.patcher"].original("threading")
        return bool(original.get_ident() == original.main_thread().ident)

    def _start_native_thread(self, *call: object) -> None:
        sys.modules["eventlet.patcher"].original("_thread").start_new_thread(*call)

    def _close_hub(self) -> None:
        hub = sys.modules["eventlet.hubs"].get_hub()
        hub.abort(wait=True)
        for name in ("poll", "kqueue"):  # epoll and kqueue have a descriptor. poll has none.
            if close := getattr(getattr(hub, name, None), "close", None):
                close()


_GEVENT, _EVENTLET = _Gevent(), _Eventlet()


def runtime() -> Runtime | None:
    """The library that has made sockets cooperative, if any."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        return _GEVENT
    if (patcher := sys.modules.get("eventlet.patcher")) and patcher.is_monkey_patched("socket"):
        return _EVENTLET
    return None
