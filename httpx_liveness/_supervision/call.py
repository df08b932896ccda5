"""One call's state. Every transition is here.

    queued -> connecting -> sending -> awaiting_headers -> receiving
       ^---------------------- reconnect ---------------------'

The *owner* is the thread or task that sends and reads. It moves the call from phase to phase.
Anybody can `end` it, and the first verdict wins. A verdict is recorded before the connection is
cut, so that the owner reads the torn connection as that verdict.

A stall or a lost connection that a reconnect may still cure only *halts* the attempt. The owner
then decides, since only it knows for sure what has reached the caller.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

from .. import _clock
from .._limits import Limits
from .._network.pool import Lease
from .._process import unique_ids
from .._progress.meter import Meter
from .._status import CallStatus, EventType, Phase
from . import verdicts
from .stopwatch import Stamp, Stopwatch
from .verdicts import Verdict


class Subject(NamedTuple):
    """What may be said of a request."""

    method: str
    origin: str
    host: str
    """With the port, if the URL has one."""
    path: str
    model: str | None


class Halted(Exception):
    """Tells the owner to stop, and to look at `Call.halt`."""


class Listener(Protocol):
    """Called under the call's lock, so in order. It must run no user code and wait for no lock:
    a signal handler may be aborting the call from a thread that holds one."""

    def __call__(self, kind: EventType, call: Call, detail: str | None, /) -> None: ...


class Call:
    def __init__(
        self,
        subject: Subject,
        limits: Limits,
        listener: Listener,
        *,
        attempt: int = 1,
        ceiling_from: float | None = None,
    ) -> None:
        now = _clock.awake()
        self.id = unique_ids.next()
        self.subject = subject
        self.limits = limits
        self.attempt = attempt
        self.reconnects_left = limits.reconnects
        self.started_at = _clock.with_sleep()
        self.ceiling_from = self.started_at if ceiling_from is None else ceiling_from
        self.phase: Phase = "queued"
        self.phase_since = now
        self.stopwatch = Stopwatch(now)
        self.moved: Stamp = (now, 0.0)
        """When the request last moved. Until the first progress, a stall counts from here."""
        self.status_code: int | None = None
        self.meter: Meter[Stamp] | None = None
        self.bytes_received = 0
        self.expected_bytes: int | None = None
        self.lease: Lease | None = None
        self.halt: Verdict | None = None
        self.verdict: Verdict | None = None
        self.ended_at: tuple[float, float] | None = None
        """By both clocks: awake, and with sleep."""
        self.probe_active = False
        self.probed_at = -math.inf
        self.on_new_bytes: Callable[[], None] | None = None
        """Called once, by the owner, at the next chunk."""
        self._began = now
        self._heard_at = -math.inf
        self._listener: Listener | None = listener
        self._lock = threading.RLock()

    # The owner's steps.

    def start(self, register: Callable[[], bool]) -> bool:
        with self._lock:  # Nobody who finds the call can end it before it has started.
            registered = register()
            self.emit("call_started")
        return registered

    def begin_attempt(self, lease: Lease) -> None:
        with self._lock:
            if self.halt:
                raise Halted
            self.lease = lease

    def enter(self, phase: Phase) -> None:
        if self.halt:  # httpcore shrugs off a failed write, and goes on to await the headers.
            return
        now = _clock.awake()
        self.moved, self.phase_since = self.stopwatch.stamp(now), now
        self.phase = phase

    @property
    def connecting(self) -> bool:
        return self.phase == "connecting"

    def request_sent(self) -> None:
        if self.phase == "sending":
            self.enter("awaiting_headers")

    def upload_moved(self) -> None:
        if self.phase == "sending" and not self.halt:
            self.moved = self.stopwatch.stamp(_clock.awake())

    def peer_vanished(self) -> None:
        self.halt_attempt(verdicts.connection_lost(self.subject.host), self.lease)

    def headers_arrived(self, status_code: int, meter: Meter[Stamp], announce_sse: bool) -> None:
        with self._lock:
            if self.halt:
                raise Halted
            is_first = self.status_code is None
            if is_first:
                stamp = self.stopwatch.stamp(_clock.awake())
                self.stopwatch.stopped = stamp[1]
                unbounded = self.limits.first_progress == math.inf
                self.limits.headers_arrived(announce_sse)
                if unbounded and self.limits.first_progress < math.inf:
                    self.moved = stamp  # A limit that begins now counts from now.
            self.status_code, self.meter, self.phase = status_code, meter, "receiving"
            if is_first:
                self.emit("response_started")

    def deliver(self, chunk: bytes) -> None:
        """A chunk is about to go to the caller. This and `resume` are the hot path."""
        if self.halt:
            raise Halted
        self.bytes_received += len(chunk)
        now, stopwatch = _clock.awake(), self.stopwatch
        stopwatch.stopped = reading = now - stopwatch.zero
        self.meter.add((now, reading), chunk)  # type: ignore[union-attr]
        if self.on_new_bytes is not None:
            notify, self.on_new_bytes = self.on_new_bytes, None
            notify()

    def resume(self) -> None:
        """The caller asks for more."""
        if self.halt:
            raise Halted
        stopwatch = self.stopwatch
        if stopwatch.stopped is not None:
            stopwatch.zero = _clock.awake() - stopwatch.stopped
            stopwatch.stopped = None

    def reconnect(self, cause: str) -> bool:
        """Give the attempt up for another. False if the call has ended meanwhile."""
        with self._lock:
            if self.verdict:
                return False
            lease, self.lease, self.halt = self.lease, None, None
            self.attempt += 1
            self.reconnects_left -= 1
            self.resume()
            self.enter("queued")
            self.emit("call_reconnected", cause)
        if lease:
            lease.pool.release(lease, reset=True)
        return True

    # Anybody's steps.

    def halt_attempt(self, verdict: Verdict, lease: Lease | None) -> None:
        """End the attempt that holds `lease`, and the call with it unless it may reconnect."""
        with self._lock:
            if self.halt or lease is None or lease is not self.lease:
                return
            self.halt = verdict
            if not self.limits.reconnects or self.has_progressed:
                self._record(verdict)
        lease.pool.release(lease, reset=True)

    def end(self, verdict: Verdict, *, reuse: bool = False) -> bool:
        """True if this verdict is the one that counts."""
        if not (verdict.is_whole or self.verdict):
            self.catch_up(only_if_quick=True)  # For the breaker, and the last event's times.
        with self._lock:
            won = self.verdict is None
            if won:
                self._record(verdict)
            lease = self.lease
        if lease:
            # A loser releases too: it may be the owner, about to go on as if that were done.
            assert self.verdict is not None
            is_orderly = self.verdict.message is None
            if won or not is_orderly:
                lease.pool.release(lease, reuse=reuse and won, reset=not is_orderly)
        return won

    def abort(self, reason: object) -> bool:
        return self.end(verdicts.aborted(self.subject.host, reason))

    def close(self, reason: str, *, is_stranger: bool = False) -> None:
        """The caller has no more use for the call. Under somebody who does, that is an abort."""
        if self.stopwatch.running:
            self.abort(reason)
        else:
            self.give_up(verdicts.aborted(self.subject.host, reason) if is_stranger else None)

    def give_up(self, verdict: Verdict | None = None) -> None:
        """End a call that nobody is reading. With the whole answer delivered, it is complete."""
        self.catch_up()
        if self.bytes_received == self.expected_bytes:
            verdict = verdicts.COMPLETED
        elif self.meter and self.meter.answered:
            verdict = verdicts.ANSWERED
        self.end(verdict or verdicts.CLOSED)

    def _record(self, verdict: Verdict) -> None:
        self._heard_at = self.heard_at
        self.ended_at = (_clock.awake(), _clock.with_sleep())
        self.halt = self.verdict = verdict
        self.on_new_bytes = None
        listener, self._listener = self._listener, None
        if listener:
            listener("call_finished", self, verdict.message)

    def emit(self, kind: EventType, detail: str | None = None) -> None:
        with self._lock:
            if self._listener:
                self._listener(kind, self, detail)

    def disown(self) -> None:
        """In a forked child: the call is the parent's to end and to report."""
        self._lock = threading.RLock()
        self._listener = self.lease = None
        if self.meter:
            self.meter.after_fork()
        self.abort("it belongs to the process that forked this one")

    # Questions. Those about progress are answered as of the last `catch_up`.

    def catch_up(self, *, only_if_quick: bool = False) -> bool:
        meter = self.meter
        return meter is None or meter.catch_up(only_if_quick=only_if_quick)

    @property
    def has_progressed(self) -> bool:
        return self.meter is not None and self.meter.first is not None

    @property
    def last_progress(self) -> Stamp:
        return (self.meter and self.meter.last) or self.moved

    @property
    def first_progress_seconds(self) -> float | None:
        first = self.meter and self.meter.first
        return first[0] - self._began if first else None

    @property
    def heard_at(self) -> float:
        lease = self.lease
        wire = lease.wire if lease and not self.verdict else None
        return max(wire.heard_at if wire else self._heard_at, self.moved[0])

    @property
    def is_sent(self) -> bool:
        return self.phase in ("awaiting_headers", "receiving")

    @property
    def probe_due_at(self) -> float:
        if self.verdict or not self.is_sent:
            return math.inf
        return max(self.heard_at, self.probed_at) + self.limits.probe_interval

    def status(self) -> CallStatus:
        verdict = self.verdict
        now, now_with_sleep = self.ended_at or (_clock.awake(), _clock.with_sleep())
        next_probe = self.probe_due_at - now
        return CallStatus(
            call_id=self.id,
            label=self.limits.label,
            endpoint=self.subject.origin + self.subject.path,
            method=self.subject.method,
            model=self.subject.model,
            active=verdict is None,
            state=verdict.outcome if verdict else "active",
            phase=self.phase,
            attempt=self.attempt,
            response_seen=self.status_code is not None,
            status_code=self.status_code,
            elapsed_seconds=now_with_sleep - self.started_at,
            idle_seconds=max(0.0, now - self.last_progress[0]),
            silent_seconds=max(0.0, now - self.heard_at),
            bytes_received=self.bytes_received,
            probe_active=self.probe_active and verdict is None,
            next_probe_seconds=max(0.0, next_probe) if next_probe < math.inf else None,
        )
