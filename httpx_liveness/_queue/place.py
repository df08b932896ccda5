"""A call's place in a queue, and its turns to send an attempt.

Any thread may call any method, and may do so twice. None of them waits, and callbacks run outside
the queue's locks: on the thread that asks if the call need not wait, or else on the supervisor's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import NamedTuple

from .._core.back_off import random_jitter
from .._runtime import clock
from .._runtime.memory import recall
from .._runtime.threads import is_main_thread
from .credential import fingerprint
from .keeper import Callback, Queue, ResendGate, Waiter
from .line import Pass, Ticket


class _Callbacks(NamedTuple):
    on_turn: Callable[[Turn], object]
    on_pause: Callback | None
    on_interrupt: Callback


class Place:
    """One call's place at one origin. Make it on the caller's thread, and always `leave` it.

    Args:
        headers: The request's, by lower-case name. With `query`, they say whose limit applies.
        patience: `outage_seconds`. None adapts. With 0 only the resends after timeouts wait.
        on_turn: Called once for each `ask`, when an attempt may be sent.
        on_pause: Called at most once for each `ask`, if the queue is paused while the call waits.
        on_interrupt: Called when a Ctrl-C should end the wait, and again until the call leaves.
        earlier: The place of the call that an SDK retries with this one.
    """

    def __init__(
        self,
        origin: str,
        model: str | None,
        headers: Mapping[bytes, bytes],
        patience: float | None,
        *,
        on_turn: Callable[[Turn], object],
        on_pause: Callback | None = None,
        on_interrupt: Callback,
        earlier: Place | None = None,
        query: bytes = b"",
    ) -> None:
        self._target = origin, model
        key = origin, model, fingerprint(headers, query), patience
        self._queue = recall(Queue, key, origin, model, patience)
        self._ticket: Ticket = Ticket(earlier._ticket if earlier else None)
        self._callbacks: _Callbacks | None = _Callbacks(on_turn, on_pause, on_interrupt)
        self._is_asking = False
        """Changed under the queue's lock. It is cleared only with the last step of removing a
        wait, so while it is set a turn is sure to come. A turn that finds it clear is ended."""
        self._gate: ResendGate | None = None
        self._cause: str | None = None
        self._was_answered = False
        """An attempt may have output and then fail. The log counts its call only once."""
        now = clock.awake()
        self._interruptible_since = inf if is_main_thread() else now
        self._queue.forget_if_idle(now)

    @property
    def cause(self) -> str | None:
        """Of this call's latest refusal, or else its queue's. None in a healthy burst."""
        return self._cause or self._queue.bulletin.cause

    def seconds_left(self) -> float | None:
        """Until its own delay and the queue's pause are over. None if it only waits for others."""
        ends = max(self._ticket.not_before, self._queue.line.window.paused_until)
        return left if (left := ends - clock.awake()) > 0 else None

    def ask(self, *, after_timeout: float | None = None) -> None:
        """Ask for a turn, which may come before this returns. A second ask meanwhile is ignored.

        `after_timeout` is the client's timeout, if the last attempt met it before its headers.
        """
        with self._queue.lock:
            if self._is_asking or not self._callbacks:
                return
            self._is_asking = True
        if after_timeout is None:
            self._join_queue(None)
            return
        gate, now = recall(ResendGate, self._target), clock.awake()
        self._gate = gate
        with gate.lock:
            gate.waiters[self._ticket] = self._waiter(partial(self._join_queue, gate))
            gate.resends.ask(self._ticket, after_timeout, now)
        gate.settle(now)
        self._undo_if_unwanted()

    def withdraw(self) -> None:
        """Take back an `ask`. A turn that is already on its way may still come: `end` that one."""
        if self._is_asking:
            self._leave_gate()
        self._stop_waiting()

    def leave(self) -> None:
        """The call is over. This ends its wait and all its turns, and drops its callbacks."""
        self._callbacks = None
        self._leave_gate()
        self._stop_waiting(for_good=True)

    def _join_queue(self, gate: ResendGate | None) -> None:
        queue, ticket, now = self._queue, self._ticket, clock.awake()
        with queue.lock:
            if not (pass_ := queue.line.ask(ticket, now)):
                queue.waiters[ticket] = self._waiter(partial(self._take_turn, gate))
                if (callbacks := self._callbacks) and callbacks.on_pause:
                    queue.pause_callbacks[ticket] = callbacks.on_pause
        if pass_:
            self._take_turn(gate, pass_)
        else:
            queue.settle(now)
            self._undo_if_unwanted()

    def _waiter(self, on_admission: Callable[..., object]) -> Waiter:
        return Waiter(on_admission, self._interrupt, self._interruptible_since)

    def _undo_if_unwanted(self) -> None:
        """Another thread, or a signal handler, may have left just before the wait was listed."""
        if not self._callbacks:
            self.leave()

    def _take_turn(self, gate: ResendGate | None, pass_: Pass) -> None:
        turn, callbacks = Turn(self, pass_, gate), self._callbacks
        with self._queue.lock:
            is_wanted, self._is_asking = self._is_asking, False
        if callbacks and is_wanted:
            callbacks.on_turn(turn)
        else:
            turn.end()
            self._undo_if_unwanted()

    def _interrupt(self) -> None:
        if callbacks := self._callbacks:
            callbacks.on_interrupt()

    def _stop_waiting(self, *, for_good: bool = False) -> None:
        queue, ticket, now = self._queue, self._ticket, clock.awake()
        with queue.lock:
            if for_good:
                queue.line.leave(ticket, now)
            else:
                queue.line.withdraw(ticket)
            queue.waiters.pop(ticket, None)
            queue.pause_callbacks.pop(ticket, None)
            self._is_asking = False
        queue.settle(now)

    def _leave_gate(self) -> None:
        if gate := self._gate:
            with gate.lock:
                gate.resends.leave(self._ticket)
                gate.waiters.pop(self._ticket, None)
            gate.settle(clock.awake())


class Turn:
    """Lets one attempt be sent. Tell it what becomes of that attempt."""

    def __init__(self, place: Place, pass_: Pass, gate: ResendGate | None) -> None:
        self._place, self._queue, self._pass = place, place._queue, pass_
        self._gate = gate  # Set for a resend after a timeout, until it has its headers or ends.
        self._may_resend: bool | None = None

    def written(self) -> None:
        """The whole request has left."""
        queue, now = self._queue, clock.awake()
        with queue.lock:
            queue.line.note_written(self._pass, now)
        queue.settle(now)

    def has_head(self) -> None:
        self._stop_running(has_head=True)

    def answered(self) -> None:
        """The attempt has had good output."""
        queue, now = self._queue, clock.awake()
        with queue.lock:
            if queue.line.note_answer(self._pass, now) and not self._place._was_answered:
                self._place._was_answered = True
                queue.bulletin.note_answer()
        queue.settle(now)

    def refused(self, cause: str, hint: float | None) -> bool:
        """End the turn with a refusal. The next `ask` waits out the `hint`, or else a back-off.

        False means that the call must not be sent here again: it or the queue has given up, or the
        hint is too long. With a patience of 0 this is always True, and the caller backs off.
        """
        queue, now, jitter = self._queue, clock.awake(), random_jitter()
        with queue.lock:
            if self._may_resend is None:
                self._may_resend = queue.line.note_refusal(self._pass, hint, now, jitter)
                if queue.line.patience:
                    self._place._cause = cause
                    queue.bulletin.note_refusal(cause, now)
        self.end()
        return self._may_resend

    def end(self) -> None:
        """The attempt is over for any other reason, or was never sent."""
        self._stop_running(has_head=False)
        queue, now = self._queue, clock.awake()
        with queue.lock:
            queue.line.end(self._pass, now)
        queue.settle(now)

    def _stop_running(self, *, has_head: bool) -> None:
        if gate := self._gate:
            with gate.lock:
                gate.resends.stop_running(self._pass.ticket, has_head=has_head)
            gate.settle(clock.awake())
            self._gate = None
