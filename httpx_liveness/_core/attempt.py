"""One request on one connection."""

from __future__ import annotations

import threading
from collections.abc import Callable
from math import inf

from .._network.pool import Lease
from .._network.wire import Wire
from .._progress.body_progress import BodyProgress
from .._request.info import RequestInfo
from .._runtime import clock
from .._runtime.clock import Stamp
from .._status import Phase
from . import verdicts
from .head import Head
from .probes import ProbeTally
from .stopwatch import Stopwatch
from .verdicts import Verdict

_NO_BODY = BodyProgress("", [])
"""The progress of every attempt that has no headers yet. Nothing is ever added to it."""

_NEXT_PHASES: dict[Phase, tuple[Phase, ...]] = {
    # A mock answers without the network, and a server may answer before the upload is over.
    "queued": ("connecting", "sending", "receiving"),
    "connecting": ("sending", "receiving"),
    # If a pooled connection turns out to be closing, the request starts again on another.
    "sending": ("connecting", "sending", "awaiting_headers", "receiving"),
    "awaiting_headers": ("connecting", "sending", "receiving"),
    "receiving": (),
}


class AttemptStopped(Exception):
    """Tells an attempt's reader that the attempt has a verdict."""


class MisleadingChunk(Exception):
    """Tells an attempt's reader that its last chunk must not reach the caller."""


class Attempt:
    """An attempt's phase, connection, progress and stall clock.

    Its *reader* is the thread or task that sends and reads it, and only that takes the reader's
    steps. If that is a helper and the attempt wins, the caller's thread or task becomes the reader
    once the helper has let go. There is no lock: anybody may read a field, and gets a value that
    was true a moment ago.
    """

    def __init__(
        self,
        info: RequestInfo,
        lease: Lease,
        probes: ProbeTally | None = None,
        *,
        is_hedge: bool = False,
    ) -> None:
        self.info = info
        self.lease = lease
        self.probes = probes
        self.is_hedge = is_hedge
        self.began = now = clock.awake()
        self.phase: Phase = "queued"
        self.stopwatch = Stopwatch(now)
        self.head: Head | None = None
        self.progress = _NO_BODY
        self.bytes_received = 0
        # Two counts, since a helper may still be holding chunks while the caller takes others.
        self.bytes_held = self.bytes_released = 0
        self.verdict: Verdict | None = None
        self.reading_thread: int | None = None
        """The thread that last asked for a chunk of the body."""
        self.sending_since = inf
        self.withholds_misleading = False
        self.on_sent: Callable[[], None] | None = None
        """Tells the call's queue that the whole request has left."""
        self._moved = self._moved_in_kernel = self.last_chunk = self.headers_at = (now, 0.0)
        self._heard_at = -inf
        self._on_next_chunk: Callable[[], None] | None = None

    # The reader's steps. The wire calls the first five, as this is its `Observer`.

    def connect_started(self) -> None:
        self._enter("connecting")

    def send_started(self) -> None:
        self._enter("sending")
        self.sending_since = self._moved[0]

    def upload_moved(self) -> None:
        if self.phase == "sending":
            self._enter("sending")

    def request_sent(self) -> None:
        self._enter("awaiting_headers")
        if on_sent := self.on_sent:
            on_sent()

    def peer_vanished(self) -> None:
        self.stop(verdicts.connection_lost(self.info.host))

    def headers_arrived(self, head: Head, progress: BodyProgress) -> None:
        if self.verdict:
            raise AttemptStopped
        self.headers_at = self.last_chunk = self.stopwatch.stamp(clock.awake())
        self.head, self.progress, self.bytes_received = head, progress, 0
        self._enter("receiving")

    def _enter(self, phase: Phase) -> None:
        # After a cut, httpcore shrugs off the failed write and goes on to await the headers.
        if phase not in _NEXT_PHASES[self.phase] or self.verdict:
            return
        # Headers are not progress. Any other step restarts the stall clock, and does so first, so
        # that no other thread sees the new phase with the old clock.
        if phase != "receiving":
            self._moved = self.stopwatch.stamp(clock.awake())
        self.phase = phase

    def deliver(self, chunk: bytes) -> None:
        """A chunk has come, and stops the stall clock. This and `resume` are the hot path."""
        if self.verdict:
            raise AttemptStopped
        self.bytes_received += len(chunk)
        stamp = self.last_chunk = self.stopwatch.stop(clock.awake())
        progress = self.progress
        progress.add(stamp, chunk)
        # Reading the frames counts as waiting, or a flood of pings would hold the clock back.
        self.stopwatch.add(clock.awake() - stamp[0])
        if progress.is_misleading and self.withholds_misleading:
            raise MisleadingChunk
        if notify := self._on_next_chunk:
            self._on_next_chunk = None
            notify()

    def pause(self) -> None:
        """It is the caller's turn, and the time that it takes is not the server's."""
        self.stopwatch.stop(clock.awake())

    def resume(self) -> None:
        """The reader asks for more. It starts the clock before it looks for a verdict, and whoever
        closes the response does the two the other way round, so one of them sees the other."""
        self.reading_thread = threading.get_ident()
        self.stopwatch.start(clock.awake())
        if self.verdict:
            raise AttemptStopped

    # The supervisor's steps.

    def upload_moved_at(self, time: float, now: float) -> None:
        """Megabytes fit in the kernel's buffer, and leave it without any write returning."""
        if time > self.moved[0] and not self.progress.first:
            reading = max(self.moved[1], self.stopwatch.read(now) - (now - time))
            self._moved_in_kernel = (time, reading)

    def call_at_next_chunk(self, notify: Callable[[], None]) -> None:
        self._on_next_chunk = notify

    # The call's steps, on any thread. `stop` comes before `release`, so that a reader which finds
    # its connection cut also finds the verdict that explains it.

    def stop(self, verdict: Verdict) -> None:
        if self.verdict is None:
            if wire := self.lease.wire:  # Once released, the wire may be another call's.
                self._heard_at = wire.heard_at
            self.verdict = verdict

    def release(self) -> None:
        if verdict := self.verdict:
            # These refer to the monitor, the request and the queue, which must not outlive it.
            self._on_next_chunk = self.probes = self.on_sent = None
            self.lease.release(reuse=verdict.is_reusable, reset=verdict.is_forced)

    # Questions.

    @property
    def held_bytes(self) -> int:
        """Those of `bytes_received` that the caller has yet to get."""
        return self.bytes_held - self.bytes_released

    @property
    def wire(self) -> Wire | None:
        return None if self.verdict else self.lease.wire

    @property
    def is_connecting(self) -> bool:
        return self.phase == "connecting"

    @property
    def is_sent(self) -> bool:
        return self.phase in ("awaiting_headers", "receiving")

    @property
    def moved(self) -> Stamp:
        """When the request last moved. Until the first progress, a stall counts from here."""
        return max(self._moved, self._moved_in_kernel)

    @property
    def last_progress(self) -> Stamp:
        return self.progress.last or self.moved

    @property
    def heard_at(self) -> float:
        wire = self.wire
        return max(wire.heard_at if wire else self._heard_at, self.moved[0])
