"""A bounded queue in front of a thread, so that whoever reports an event never waits for it.

`put` waits for no lock either. It runs under a call's lock, and a signal handler or a finalizer
may re-enter it.
"""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._process import OnDemandThread, reset_after_fork
from .._status import Event

CAPACITY = 10_000
_BATCH = 256
_LINGER = 1.0

Target = TypeVar("Target")
logger = logging.getLogger("httpx_liveness")


class Dispatcher(Generic[Target]):
    def __init__(self, name: str, deliver: Callable[[list[tuple[Target, Event]]], None]) -> None:
        self._name = name
        self._deliver = deliver
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Target, Event] | threading.Event] = queue.SimpleQueue()
        self._thread = OnDemandThread(self._name, self._run, lambda: not self._queue.empty())
        self._dropped = 0
        self._open_calls: set[str] = set()

    def put(self, target: Target, event: Event) -> None:
        call_id, is_last = event.call.call_id, event.type == "call_finished"
        # Whoever heard of a call also hears of its end, or would count it as in flight for ever.
        if self._queue.qsize() >= CAPACITY and not (is_last and call_id in self._open_calls):
            self._dropped += 1
            return
        if is_last:
            self._open_calls.discard(call_id)
        else:
            self._open_calls.add(call_id)
        self._queue.put((target, event))
        self._thread.ensure()

    def forget(self, call_id: str) -> None:
        """The call has ended, and its end is of no interest here."""
        self._open_calls.discard(call_id)

    def _run(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                items = [self._queue.get(timeout=_LINGER)]
                # Stop at a flush, so that it waits for nothing that came after it.
                while isinstance(items[-1], tuple) and len(items) < _BATCH and self._queue.qsize():
                    items.append(self._queue.get())
                self._deliver([item for item in items if isinstance(item, tuple)])
                if self._queue.empty():
                    self._report_drops()
                if isinstance(items[-1], threading.Event):
                    items[-1].set()

    def _report_drops(self) -> None:
        dropped, self._dropped = self._dropped, 0
        if dropped:
            with contextlib.suppress(Exception):
                logger.warning("dropped %d events, because %s fell behind", dropped, self._name)

    def flush(self, deadline: float) -> Iterator[float]:
        """Yields pauses, until what was pending has been delivered or `deadline` has passed."""
        if not self._thread.is_running or self._thread.is_current:  # A hook may close a transport.
            return
        reached, pause = threading.Event(), 0.0002
        self._queue.put(reached)
        while not reached.is_set() and self._thread.ensure():
            if time.monotonic() >= deadline:
                self._report_drops()
                return
            yield pause
            pause = min(2 * pause, 0.02)
