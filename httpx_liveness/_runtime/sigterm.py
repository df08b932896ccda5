"""Lets a process do one last thing when it gets SIGTERM, and still makes sure that it dies.

A handler in Python would not do. It runs only when the main thread next runs Python, so a process
that is just beginning to wait, or is stuck in C, would never die. `faulthandler`'s is in C, and
writes to a descriptor at once. That wakes a thread, which does the work and sends the signal again.

That thread needs the GIL, which C code such as a runaway regular expression never gives up. So
`faulthandler` passes the signal on to libc's `alarm`, which takes its number for seconds: 15 s
later, SIGALRM ends a process that is still there.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from . import green
from .process import reset_after_fork
from .threads import start_thread


class _Interception:
    """The process's one. `run_first` is called at most once, on any thread."""

    def __init__(self) -> None:
        self._libc: Any = None
        self._pipe: tuple[int, ...] = ()
        reset_after_fork(self)

    def after_fork(self) -> None:
        if self._pipe:  # The thread that reads it has stayed with the parent.
            self._stop()
            # That has also removed any handler that the program set after ours.
            if (handler := signal.getsignal(signal.SIGTERM)) not in (signal.SIG_DFL, None):
                signal.signal(signal.SIGTERM, handler)
            for descriptor in self._pipe:
                os.close(descriptor)
            self._pipe = ()

    def run_first(self, work: Callable[[], object]) -> None:
        """Does nothing if the program has its own plans for the signal, or if it cannot be done."""
        if sys.platform == "win32":  # There a process is ended without any signal.
            return
        if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL or green.runtime():
            return
        try:
            import ctypes

            self._libc = ctypes.CDLL(None)
            reader, writer = self._pipe = os.pipe()
        except (ImportError, OSError):
            return
        os.set_blocking(writer, False)

        def wait() -> None:
            os.read(reader, 1)
            try:
                work()
            finally:
                self._stop()
                os.kill(os.getpid(), signal.SIGTERM)

        if start_thread("sigterm", wait):
            self._libc.signal(signal.SIGTERM, self._libc.alarm)
            faulthandler.register(signal.SIGTERM, writer, all_threads=False, chain=True)

    def _stop(self) -> None:
        if sys.platform != "win32":
            faulthandler.unregister(signal.SIGTERM)
            self._libc.signal(signal.SIGTERM, None)  # Python's own is for the main thread alone.


run_first = _Interception().run_first
