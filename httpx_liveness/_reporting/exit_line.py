"""The line that each process under `run` prints as it ends: how its model calls went.

Where it will not be printed, no call is listened to. Our `sitecustomize` calls `write` at the exit.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .._hooks import EventHook
from .._runtime import sigterm
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, sleep
from .._status import Event
from . import stderr
from .tally import Chains, Tally

if TYPE_CHECKING:
    from .._request.info import RequestInfo

Flush = Callable[[], Iterable[float]]


class _ExitLine:
    """Any thread may ask for the hooks, or write. Only the hooks' dispatcher counts.

    The lock covers the counts, and the one write.
    """

    def __init__(self) -> None:
        self._hooks = (EventHook(self._count),)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        self._tally, self._chains = Tally(), Chains()
        self._in_flight: set[str] = set()
        self._flush: Flush | None = None
        """Set by the process's first model call."""
        self._is_written = False

    def hooks_for(self, request: RequestInfo, flush: Flush) -> tuple[EventHook, ...]:
        """Who else hears a call's events. `flush` yields pauses until those have been heard."""
        if not (stderr.wants_last_line and request.is_model_call):
            return ()
        with self._lock:
            is_first, self._flush = self._flush is None, flush
        if is_first:
            self._watch_for_a_workers_end()
        return self._hooks

    def _count(self, event: Event) -> None:
        with self._lock:
            if event.type == "call_finished":
                self._in_flight.discard(event.call.call_id)
                self._chains.add(event.call, event.first_call_id, self._tally)
            else:
                self._in_flight.add(event.call.call_id)

    def write(self) -> bool:
        """At most once. False if the process has made no model call, and so has no line."""
        if self._flush is None:
            return False
        # A Ctrl-C here would only print a traceback after the program's own output.
        with contextlib.suppress(KeyboardInterrupt):
            for pause in self._flush():
                sleep(pause)
            with self._lock:
                if not self._is_written:
                    self._is_written = True
                    rest = f"; {len(self._in_flight):,} still in flight" if self._in_flight else ""
                    stderr.write_last_line(self._tally.describe("model call") + rest)
        return True

    def _watch_for_a_workers_end(self) -> None:
        """A child of `multiprocessing` may leave without running `atexit`."""
        util = sys.modules.get("multiprocessing.util")
        if util is None or sys.modules["multiprocessing"].parent_process() is None:
            return
        util.Finalize(None, self.write, exitpriority=-1)
        # SIGTERM is how `with Pool():` ends its workers, even when all went well.
        if sys.modules["multiprocessing"].current_process().daemon:
            sigterm.run_first(self.write)


_line = _ExitLine()
hooks_for, write = _line.hooks_for, _line.write
