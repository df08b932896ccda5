"""A bounded queue in front of a thread, so that whoever reports an event never waits for it."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._process import reset_after_fork, start_thread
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
        self._lock = threading.RLock()
        self._queue: queue.SimpleQueue[tuple[Target, Event]] = queue.SimpleQueue()
        self._thread: int | None = None
        self._running = False
        self._accepted = 0
        self._delivered = 0
        self._dropped = 0
        self._open_calls: set[str] = set()

    def put(self, target: Target, event: Event) -> None:
        call_id = event.call.call_id
        with self._lock:
            # Whoever heard of a call also hears of its end, or would count it as in flight.
            is_owed = event.type == "call_finished" and call_id in self._open_calls
            if self._accepted - self._delivered >= CAPACITY and not is_owed:
                self._dropped += 1
                return
            if event.type == "call_finished":
                self._open_calls.discard(call_id)
            else:
                self._open_calls.add(call_id)
            self._accepted += 1
            self._queue.put((target, event))
            if not self._running:
                self._running = start_thread(self._name, self._run)

    def forget(self, call_id: str) -> None:
        """The call has ended, and its end is of no interest here."""
        self._open_calls.discard(call_id)

    def _run(self) -> None:
        self._thread = threading.get_ident()
        while True:
            try:
                batch = [self._queue.get(timeout=_LINGER)]
            except queue.Empty:
                with self._lock:
                    if self._queue.empty():
                        self._running, self._thread = False, None
                        return
                continue
            while len(batch) < _BATCH and not self._queue.empty():
                batch.append(self._queue.get())
            self._deliver(batch)
            if self._queue.empty():
                self._report_drops()
            self._delivered += len(batch)

    def _report_drops(self) -> None:
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        if dropped:
            with contextlib.suppress(Exception):
                logger.warning("dropped %d events, because %s fell behind", dropped, self._name)

    def flush(self, deadline: float) -> Iterator[float]:
        """Yields pauses, until what was pending has been delivered or `deadline` has passed."""
        pending, pause = self._accepted, 0.0002
        if self._thread == threading.get_ident():  # A hook that closes its transport.
            return
        while self._running and self._delivered < pending:
            if time.monotonic() >= deadline:
                self._report_drops()
                return
            yield pause
            pause = min(2 * pause, 0.02)
