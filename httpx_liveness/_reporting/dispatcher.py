"""A bounded queue in front of a thread, so that whoever reports an event never waits for it.

`put` waits for no lock either, since a signal handler may come back into it.
"""

from __future__ import annotations

import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._runtime import clock
from .._runtime.process import reset_after_fork
from .._runtime.threads import Mailbox, OnDemandThread
from .._status import Event

CAPACITY = 10_000
_BATCH = 256
_LINGER = 1.0
_ENDS_REMEMBERED = 4096

Target = TypeVar("Target")
logger = logging.getLogger("httpx_liveness")


class Dispatcher(Generic[Target]):
    """Anybody may `put` and `flush`. Only its own thread delivers, and remembers calls' ends."""

    def __init__(
        self, name: str, deliver: Callable[[list[tuple[Target, Event]]], Iterator[None]]
    ) -> None:
        """`deliver` yields each time that a listener has taken an event."""
        self.moved_at = 0.0
        self._name = name
        self._deliver = deliver
        self._queue: Mailbox[tuple[Target, Event] | Callable[[], object]] = Mailbox()
        self._thread = OnDemandThread(name, self._turn, lambda: len(self._queue) > 0)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._queue.forget()
        self._dropped = 0
        self._open_calls: set[str] = set()
        self._ended: OrderedDict[str, None] = OrderedDict()

    def put(self, target: Target, event: Event) -> None:
        call_id, is_last = event.call.call_id, event.type == "call_finished"
        # Whoever heard of a call also hears of its end, or would count it as in flight for ever.
        if len(self._queue) >= CAPACITY and not (is_last and call_id in self._open_calls):
            self._dropped += 1
            return
        if not is_last:
            self._open_calls.add(call_id)
        self._queue.put((target, event))
        self._thread.ensure()

    def call_soon(self, function: Callable[[], object]) -> None:
        """On the dispatcher's thread, after the events that are pending. It must not raise."""
        if len(self._queue) < 2 * CAPACITY:  # These are few, so they outlast a flood of events.
            self._queue.put(function)
            self._thread.ensure()

    def forget(self, call_id: str) -> None:
        """The call has ended, and its end is of no interest here."""
        self._open_calls.discard(call_id)

    def _turn(self) -> bool:
        batch = []
        item = first = self._queue.get(_LINGER)
        # Stop at a function, so that a flush waits for no event that came after it.
        while isinstance(item, tuple):
            if self._is_news(item[1]):
                batch.append(item)
            item = self._queue.get(0) if len(batch) < _BATCH and len(self._queue) else None
        for _ in self._deliver(batch):
            self.moved_at = clock.awake()
        if not len(self._queue):
            self._report_drops()
        if item is not None:
            item()
        return first is not None

    def _is_news(self, event: Event) -> bool:
        """Two threads can each report a call's end, and a third be late with a heartbeat."""
        call_id = event.call.call_id
        is_news = call_id not in self._ended
        if event.type == "call_finished" or not is_news:
            self.forget(call_id)
            self._ended[call_id] = None
            if len(self._ended) > _ENDS_REMEMBERED:
                self._ended.popitem(last=False)
        return is_news

    def _report_drops(self) -> None:
        dropped, self._dropped = self._dropped, 0
        if dropped:
            with contextlib.suppress(Exception):
                logger.warning("dropped %d events, because %s fell behind", dropped, self._name)

    def flush(self, deadline: Callable[[], float]) -> Iterator[float]:
        """Yields pauses, until what was pending has been delivered or `deadline` has passed."""
        is_busy = len(self._queue) or self._thread.is_running
        if not is_busy or self._thread.is_current:  # A hook may close a transport.
            return
        reached, pause = Mailbox[bool](), 0.0002
        self._queue.put(lambda: reached.put(True))
        while not len(reached) and self._thread.ensure():
            if clock.awake() >= deadline():
                self._report_drops()
                return
            yield pause
            pause = min(2 * pause, 0.02)
