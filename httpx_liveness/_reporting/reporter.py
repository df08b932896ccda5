"""Sends a transport's events to whoever listens.

`on_event` hooks have one dispatcher thread. The logger and the ledger have another, so that a
hook that blocks does not make a live process look stopped.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import math
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from .._hooks import EventHook
from .._policy import ambient
from .._policy.ambient import Arguments
from .._queue import standing
from .._runtime import clock
from .._runtime.threads import sleep
from .._status import Event, EventType
from . import exit_line, ledger, log
from .dispatcher import Dispatcher
from .ledger import Ledger
from .waiting import WaitingCalls

if TYPE_CHECKING:
    from .._core.call import Call

_FLUSH_SECONDS = 2.0

has_flushed_at_exit = False
"""From then on, as in an `atexit` handler that runs after ours, only a close delivers events."""


class _Listeners(NamedTuple):
    hooks: tuple[EventHook, ...]
    ledgers: tuple[Ledger, ...]

    def joined_by(self, arguments: Arguments) -> _Listeners:
        """A function or a file that is named twice still hears each event once."""
        hooks, ledgers = self
        known = [hook.function for hook in hooks]
        hooks += tuple(hook for hook in arguments.hooks if hook.function not in known)
        if arguments.ledger and all(os.path.normpath(b.path) != arguments.ledger for b in ledgers):
            ledgers += (_shared_ledger(arguments.ledger),)
        return _Listeners(hooks, ledgers)


_shared_ledger = functools.lru_cache(maxsize=32)(Ledger)


class Reporter:
    """One transport's listeners. Any thread may report, and none waits for them."""

    def __init__(self, hooks: tuple[EventHook, ...], book: Ledger | None) -> None:
        self._own = _Listeners(hooks, () if book is None else (book,))
        self._joined: dict[str, _Listeners] = {}
        """The listeners of each call in flight that started under `install` or `guard`. They hear
        the call to its end, whichever thread reports that, and even after `uninstall`."""
        self._has_reported = False

    def report(
        self, kind: EventType, call: Call, detail: str | None, more: tuple[EventHook, ...]
    ) -> None:
        """`more` are the hooks of the call's scopes.

        Only `call_started` is sure to come in the caller's context, where `guard` can be seen.
        """
        if kind == "call_started" and (in_force := ambient.in_force()):
            self._joined.setdefault(
                call.id, functools.reduce(_Listeners.joined_by, in_force, self._own)
            )
        hooks, ledgers = self._joined.get(call.id, self._own)
        hooks += more
        exit_line.hear(kind, call, flush)
        records = bool(ledgers) or log.is_enabled(kind, detail)
        if (records or hooks) and (event := _event(kind, call, detail)):
            self._has_reported = True
            _flush_at_child_exit(os.getpid())
            if records:
                _record(event, call, ledgers)
            if hooks:
                _hooks.put(hooks, event)
            if ledgers and event.call.phase == "waiting":
                _waiting.add(call, ledgers)
        if kind == "call_finished":
            self._joined.pop(call.id, None)
            _waiting.remove(call)
            if not records:
                _records.forget(call.id)

    def flush(self) -> Iterator[float]:
        """Yields pauses, so that sync and async callers can each wait in their own way."""
        return flush() if self._has_reported and not _is_in_a_finalizer() else iter(())


def _event(kind: EventType, call: Call, detail: str | None = None) -> Event | None:
    """None if the call has just ended, and this event comes too late."""
    status = call.status()
    if not status.active and kind != "call_finished":
        return None
    first_progress = call.since_start(call.attempt.progress.first)
    return Event(kind, time.time(), status, detail, first_progress, call.first_id)


def _record(event: Event, call: Call, ledgers: tuple[Ledger, ...]) -> None:
    interval = call.limits.heartbeat_interval
    _records.put((ledgers, interval if interval < math.inf else None), event)


def _record_still_waiting(call: Call, ledgers: tuple[Ledger, ...]) -> None:
    if event := _event("call_waiting", call):
        _record(event, call, ledgers)


def _log_standing(queue: standing.Standing) -> None:
    _flush_at_child_exit(os.getpid())
    _records.call_soon(functools.partial(log.write_standing, queue))


def _is_in_a_finalizer() -> bool:
    """A finalizer must not wait for events: it may run under a lock that a listener needs."""
    if isinstance(sys.exc_info()[1], GeneratorExit):  # A dropped generator is leaving its `with`.
        return True
    return any(_is_finalizer(frame) for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_finalizer(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name == "close":  # A class may say `__del__ = close`.
        finalizer = getattr(type(frame.f_locals.get("self")), "__del__", None)
        return getattr(finalizer, "__code__", None) is code
    return code.co_name == "__del__" or frame.f_globals.get("__name__") == "weakref"


def _call_hooks(batch: list[tuple[tuple[EventHook, ...], Event]]) -> Iterator[None]:
    for hooks, event in batch:
        for hook in hooks:
            hook(event)
            yield


def _write_records(
    batch: list[tuple[tuple[tuple[Ledger, ...], float | None], Event]],
) -> Iterator[None]:
    lines: defaultdict[Ledger, list[str]] = defaultdict(list)
    for (ledgers, heartbeat_interval), event in batch:
        for book in ledgers:
            lines[book].append(ledger.line(event, heartbeat_interval))
    # Log handlers and filters are user code, and may raise.
    for book, its_lines in lines.items():
        with contextlib.suppress(Exception):
            book.append(its_lines)
    for _, event in batch:
        with contextlib.suppress(Exception):
            log.write(event)
        yield


_hooks = Dispatcher("on_event", _call_hooks)
_records = Dispatcher("logging", _write_records)
_waiting = WaitingCalls(_record_still_waiting)
standing.listeners.append(_log_standing)


def flush() -> Iterator[float]:
    """Yields pauses, until all pending events have been delivered, but not for long."""
    deadline = clock.awake() + _FLUSH_SECONDS
    yield from _records.flush(lambda: deadline)
    yield from _hooks.flush(lambda: deadline)


@atexit.register
def _flush_at_exit() -> None:
    """It waits for a listener that is slow, but not for one that is stuck."""
    global has_flushed_at_exit
    has_flushed_at_exit, began = True, clock.awake()

    def deadline() -> float:
        return max(began, _records.moved_at, _hooks.moved_at) + _FLUSH_SECONDS

    for pause in itertools.chain(_records.flush(deadline), _hooks.flush(deadline)):
        sleep(pause)


@functools.lru_cache(maxsize=1)
def _flush_at_child_exit(pid: int) -> None:
    """Once in each process. A child of `multiprocessing` leaves without running `atexit`."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, _flush_at_exit, exitpriority=0)
