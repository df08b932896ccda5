"""One request on one connection."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from .._network.pool import Lease
from .._network.wire import Wire
from .._progress.body_progress import BodyProgress
from .._request.info import RequestInfo
from .._runtime import clock
from .._runtime.clock import Stamp
from .._status import Phase
from . import states, verdicts
from .probes import ProbeTally
from .stopwatch import Stopwatch
from .verdicts import Verdict


class Head(NamedTuple):
    """What a response's headers say of it."""

    status: int
    media: str
    length: int | None
    is_open_ended: bool
    """With neither a length nor an encoding, a body can end early, or go on from another."""
    request_id: str | None = None

    @property
    def is_error(self) -> bool:
        return self.status >= 400

    def can_follow(self, other: Head) -> bool:
        return self._replace(request_id=other.request_id) == other


class AttemptStopped(Exception):
    """Tells the owner that its attempt has a verdict."""


class Attempt:
    """An attempt's phase, connection, progress and stall clock.

    Its *owner* is the thread or task that sends and reads, and only that takes the owner's steps.
    A hedge that wins passes to the call's owner, by a message. There is no lock: anybody may read
    a field, and gets a value that was true a moment ago.
    """

    def __init__(self, info: RequestInfo, lease: Lease, probes: ProbeTally | None = None) -> None:
        now = clock.awake()
        self.info = info
        self.lease = lease
        self.probes = probes
        self.phase: Phase = "queued"
        self.stopwatch = Stopwatch(now)
        self.head: Head | None = None
        self.progress: BodyProgress | None = None
        self.bytes_received = 0
        self.verdict: Verdict | None = None
        self._moved: Stamp = (now, 0.0)
        self._moved_in_kernel = self._moved
        self._heard_at = -inf
        self._held: deque[bytes] | None = None
        self._on_next_chunk: Callable[[], None] | None = None

    # The owner's steps. Its wire takes some of them, as on an `Observer`.

    def connect_started(self) -> None:
        self._advance("connect")

    def send_started(self) -> None:
        self._advance("send")

    def upload_moved(self) -> None:
        self._advance("write")

    def request_sent(self) -> None:
        self._advance("sent")

    def peer_vanished(self) -> None:
        self.stop(verdicts.connection_lost(self.info.host))

    def headers_arrived(self, head: Head, progress: BodyProgress) -> None:
        if self.verdict:
            raise AttemptStopped
        if head.is_error and head.is_open_ended:
            self.restart_clock()  # Its body gets `drain_timeout` from here.
        self.head, self.progress, self.bytes_received = head, progress, 0
        self._advance("headers")

    def _advance(self, event: states.AttemptEvent) -> None:
        step = states.ATTEMPT.get((self.phase, event))
        # httpcore shrugs off a failed write, and goes on to await the headers.
        if step and not self.verdict:
            phase, effects = step
            if "restart_clock" in effects:  # First, so that no phase is seen with an old clock.
                self.restart_clock()
            self.phase = phase

    def restart_clock(self) -> None:
        self._moved = self.stopwatch.stamp(clock.awake())

    def deliver(self, chunk: bytes) -> None:
        """A chunk is about to go to the caller. This and `resume` are the hot path."""
        if self.verdict or self.progress is None:
            raise AttemptStopped
        self.bytes_received += len(chunk)
        stamp = self.stopwatch.stop(clock.awake())
        if self.progress.add(
            stamp, chunk
        ):  # Or judging a flood of pings would hold the clock back.
            self.stopwatch.add(clock.awake() - stamp[0])
        if notify := self._on_next_chunk:
            self._on_next_chunk = None
            notify()

    def receive(self, chunk: bytes) -> None:
        """A chunk has come, and the caller goes on waiting."""
        self.deliver(chunk)
        self.stopwatch.start(clock.awake())

    def hold(self, chunk: bytes) -> None:
        """Receive a chunk that the caller is not to have yet."""
        if chunk:
            self._held = self._held or deque()
            self._held.append(chunk)
            self.receive(chunk)

    def take_held(self) -> Iterator[bytes]:
        while self._held:
            self.resume()
            chunk = self._held.popleft()
            self.pause()
            yield chunk

    def drop_held(self) -> list[bytes]:
        """For an attempt that has failed."""
        held, self._held = self._held, None
        return list(held or ())

    def pause(self) -> None:
        """It is the caller's turn."""
        self.stopwatch.stop(clock.awake())

    def resume(self) -> None:
        """The caller asks for more."""
        self.stopwatch.start(clock.awake())
        if self.verdict:
            raise AttemptStopped

    # The supervisor's steps.

    def upload_moved_at(self, time: float, now: float) -> None:
        """Megabytes fit in the kernel's buffer, and leave it without any write returning."""
        if time > self.moved[0] and not self.has_progressed:
            reading = max(self.moved[1], self.stopwatch.read(now) - (now - time))
            self._moved_in_kernel = (time, reading)

    def call_at_next_chunk(self, notify: Callable[[], None]) -> None:
        self._on_next_chunk = notify

    # The call's steps, on any thread. The verdict comes first, so that the owner reads the torn
    # connection as that verdict.

    def stop(self, verdict: Verdict) -> None:
        if self.verdict is None:
            self._heard_at = self.heard_at
            self.verdict = verdict

    def release(self) -> None:
        if verdict := self.verdict:
            self._on_next_chunk = self.probes = None  # They hold the monitor and the request.
            self.lease.release(reuse=verdict.is_reusable, reset=verdict.is_forced)

    def after_fork(self) -> None:
        self.lease.disown()
        if self.progress:
            self.progress.after_fork()

    # Questions. Those about progress are answered as of the last `catch_up`.

    def catch_up(self, *, only_if_quick: bool = False) -> bool:
        progress = self.progress
        return progress is None or progress.catch_up(only_if_quick=only_if_quick)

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
    def may_drain(self) -> bool:
        """Whether the body could stay open after all that matters, and then be ended cleanly."""
        head, progress = self.head, self.progress
        return bool(
            head and progress and head.is_open_ended and (head.is_error or progress.may_complete)
        )

    @property
    def moved(self) -> Stamp:
        """When the request last moved. Until the first progress, a stall counts from here."""
        return max(self._moved, self._moved_in_kernel)

    @property
    def has_progressed(self) -> bool:
        return self.progress is not None and self.progress.first is not None

    @property
    def first_output(self) -> Stamp | None:
        return self.progress.first_output if self.progress else None

    @property
    def has_good_output(self) -> bool:
        head, progress = self.head, self.progress
        is_ok = head is not None and head.status == 200
        return bool(is_ok and progress and progress.has_good_output)

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def longest_idle(self, reading: float) -> float | None:
        """`reading` is the stall clock's. After the answer, there is nothing left to wait for."""
        progress = self.progress
        if progress is None or progress.first_output is None:
            return None
        return max(
            progress.longest_idle, 0.0 if progress.finished else reading - self.last_progress[1]
        )

    @property
    def last_progress(self) -> Stamp:
        return (self.progress and self.progress.last) or self.moved

    @property
    def heard_at(self) -> float:
        wire = self.wire
        return max(wire.heard_at if wire else self._heard_at, self.moved[0])
