"""The line that each process under `run` prints as it ends: how its model calls went.

Where it will not be printed, no call is listened to. Our `sitecustomize` calls `write` at the exit.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .._runtime import sigterm
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, sleep
from .._status import EventType
from . import stderr
from .tally import Chains, Tally

if TYPE_CHECKING:
    from .._core.call import Call

Flush = Callable[[], Iterable[float]]


class _ExitLine:
    """Any thread may report a call, or write. The lock covers the counts, and the one write."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        self._tally, self._chains = Tally(), Chains()
        self._uncounted: dict[str, Call] = {}
        self._flush: Flush | None = None
        """Set by the process's first model call."""
        self._is_written = False

    def hear(self, kind: EventType, call: Call, flush: Flush) -> None:
        """`flush` yields pauses until the log and the ledger have been written."""
        if kind == "call_started" and stderr.wants_last_line and call.info.is_model_call:
            with self._lock:
                self._uncounted[call.id] = call
                is_first, self._flush = self._flush is None, flush
            if is_first:
                self._watch_for_a_workers_end()
                for function in stderr.on_first_call:
                    function()
        elif kind == "call_finished" and call.id in self._uncounted:
            self._count(call)

    def _count(self, call: Call) -> None:
        status = call.status()
        with self._lock:
            if self._uncounted.pop(call.id, None):  # Two threads can each report a call's end.
                self._chains.add(status, call.first_id, self._tally)

    def write(self) -> bool:
        """At most once. False if the process has made no model call, and so has no line."""
        if self._flush is None:
            return False
        # A Ctrl-C here would only print a traceback after the program's own output.
        with contextlib.suppress(KeyboardInterrupt):
            for pause in self._flush():
                sleep(pause)
            for call in self._uncounted.copy().values():
                self._count(call)
            with self._lock:
                if not self._is_written:
                    self._is_written = True
                    stderr.write_last_line(self._tally.describe("model call"))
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
hear, write = _line.hear, _line.write
