"""Gives a queue's pure rules a lock, a clock and a timer.

A call that need not wait gets its turn on its own thread. Every other turn is handed out by the
supervisor's thread. No signal handler runs there, so an interrupt in one call cannot lose the turn
of another. And a callback that ends its turn at once only sets the timer, so nothing recurses.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import NamedTuple

from .._runtime import clock
from .._runtime.threads import Lock, log_error
from .._watchdog.supervisor import supervisor
from . import ctrl_c
from .line import Line, Ticket
from .resends import Resends
from .standing import Bulletin, Standing, listeners

_CTRL_C_POLL = 0.25
_FORGET_AFTER = 600.0

Callback = Callable[[], object]


class Waiter(NamedTuple):
    """Whom to tell how a wait ends."""

    on_admission: Callable[..., object]
    on_interrupt: Callback
    interruptible_since: float
    """When the call began. It is `inf` on the main thread, where a Ctrl-C raises by itself."""


class _Keeper(ABC):
    """Any thread may change the rules and `waiters` under `lock`, and must then call `settle`."""

    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        self.lock = Lock()
        self.waiters: dict[Ticket, Waiter] = {}
        self._timer = inf

    @abstractmethod
    def _admit(self, now: float) -> list[Callback]:
        """Take the calls whose turn has come from `waiters`. Returns what tells them.

        A call that was interrupted as it asked may have no waiter. Its `leave` frees its turn.
        """

    @abstractmethod
    def _next_admission(self, now: float) -> float: ...

    def settle(self, now: float) -> None:
        """Set the timer, if anybody waits."""
        if self.waiters:
            with self.lock:
                due = max(now, min(self._next_admission(now), now + _CTRL_C_POLL))
                if due < self._timer:
                    supervisor.call_at(due, partial(self._ring, due))
                    self._timer = due

    def _ring(self, due: float) -> None:
        now = clock.awake()
        with self.lock:
            if due != self._timer:  # An earlier timer has taken this one's place.
                return
            self._timer = inf
            callbacks = self._interrupt(now) + self._admit(now)
        _run(callbacks)
        self.settle(clock.awake())

    def _interrupt(self, now: float) -> list[Callback]:
        """A Ctrl-C counts once, so it spares calls that begin later, as in a clean-up."""
        if not self.waiters or (stuck_since := ctrl_c.stuck_since(now)) == -inf:
            return []
        waiters = list(self.waiters.values())
        return [one.on_interrupt for one in waiters if one.interruptible_since < stuck_since]


class Queue(_Keeper):
    """The calls that share an origin, a model, a credential and a patience."""

    def __init__(self, origin: str, model: str | None, patience: float | None) -> None:
        self._origin, self._model, self._patience = origin, model, patience
        super().__init__()

    def after_fork(self) -> None:
        super().after_fork()
        self.pause_callbacks: dict[Ticket, Callback] = {}
        """Of the waiting calls that want to hear of a pause, and have not yet."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.line, self.bulletin = Line(self._patience), Bulletin()
        self._last_used = inf

    def forget_if_idle(self, now: float) -> None:
        if now - self._last_used > _FORGET_AFTER:
            with self.lock:
                if not self.line.calls:
                    self._start_afresh()

    def settle(self, now: float) -> None:
        self._last_used = now
        super().settle(now)
        if not self.bulletin.is_quiet and (standing := self._news(now)):
            _run(partial(listener, standing) for listener in listeners)

    def _news(self, now: float) -> Standing | None:
        with self.lock:
            line, bulletin, cause = self.line, self.bulletin, self.bulletin.cause
            if not (state := bulletin.news(line, now)):
                return None
            counts = bulletin.answered, len(line.waiting), bulletin.refused
            left = line.seconds_left(None, now) if state in ("began", "holding") else None
            return Standing(self._origin, self._model, state, *counts, cause, left)

    def _admit(self, now: float) -> list[Callback]:
        callbacks: list[Callback] = []
        for pass_ in self.line.admit(now):
            self.pause_callbacks.pop(pass_.ticket, None)
            if waiter := self.waiters.pop(pass_.ticket, None):
                callbacks.append(partial(waiter.on_admission, pass_))
        if self.line.is_paused(now):
            callbacks += self.pause_callbacks.values()
            self.pause_callbacks.clear()
        return callbacks

    def _next_admission(self, now: float) -> float:
        if self.pause_callbacks and self.line.is_paused(now):
            return now
        return self.line.next_admission(now)


class ResendGate(_Keeper):
    """The resends that follow timeouts at one origin and model. They pass here before the queue."""

    def after_fork(self) -> None:
        super().after_fork()
        self.resends = Resends()

    def _admit(self, now: float) -> list[Callback]:
        waiters = [self.waiters.pop(ticket, None) for ticket in self.resends.admit(now)]
        return [waiter.on_admission for waiter in waiters if waiter]

    def _next_admission(self, now: float) -> float:
        return self.resends.next_admission(now)


def _run(callbacks: Iterable[Callback]) -> None:
    """One call's trouble must not cost the others their turns."""
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            log_error("a callback of the queue failed", error)
