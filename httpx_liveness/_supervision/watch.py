"""What the supervisor does when it looks at a call. The time is passed in.

Each check acts if its moment has come, and returns the earliest time at which it could next
matter, whatever the owner does meanwhile. So the owner never has to report a change of phase,
and a call that ends within its limits is never looked at.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .._network.wire import Wire
from .._text import seconds
from . import verdicts
from .call import Call
from .probes import ProbeTally
from .suspicion import Suspicion

_SOON = 0.005


class Watch:
    def __init__(
        self,
        call: Call,
        now: float,
        look_by: Callable[[Watch, float], None],
        *,
        keepalive_budget: float = inf,
        probes: ProbeTally | None = None,
        owner: object = None,
        scopes: tuple[object, ...] = (),
    ) -> None:
        self.call = call
        self.owner = owner
        self.scopes = scopes
        self.due = inf
        self.examining = False
        self.slept = False
        self.can_drain = False
        self._look_by = look_by
        self._keepalive_budget = keepalive_budget
        self._probes = probes
        self._next_beat = now + call.limits.heartbeat_interval
        self._progress_at_beat = call.moved
        self._suspicion: Suspicion | None = None
        self._had_backlog = False

    def first_due(self, now: float, now_with_sleep: float) -> float:
        limits = self.call.limits
        return now + min(
            self._ceiling_left(now_with_sleep),
            limits.connect,
            limits.stall,
            limits.first_progress,
            limits.heartbeat_interval,
            limits.probe_interval,
            self._keepalive_budget / 2,  # A pooled connection may have been quiet for the rest.
        )

    def wake(self) -> None:
        self._look_by(self, -inf)

    def expect_last_frame(self) -> None:
        """Have the next bytes bring a look within `drain_timeout`."""
        self.can_drain = True
        self.call.on_new_bytes = self._look_after_drain

    def _look_after_drain(self) -> None:
        call = self.call
        self._look_by(self, call.heard_at + call.limits.drain)

    # The checks that need no judging, and so never wait for anything.

    def check_clocks(self, now: float, now_with_sleep: float) -> float:
        call = self.call
        limits, host = call.limits, call.subject.host
        ceiling_left = self._ceiling_left(now_with_sleep)
        if ceiling_left <= 0:
            call.end(verdicts.deadline_exceeded(host, limits.ceiling))
        if call.connecting:
            connect_due = call.phase_since + limits.connect
            if connect_due <= now:
                call.halt_attempt(verdicts.connect_timeout(host, limits.connect), call.lease)
                connect_due = now + limits.connect
        else:
            may_connect = call.phase != "receiving" or call.reconnects_left
            connect_due = now + limits.connect if may_connect else inf
        return min(now + ceiling_left, connect_due)

    def _ceiling_left(self, now_with_sleep: float) -> float:
        return self.call.ceiling_from + self.call.limits.ceiling - now_with_sleep

    # The checks that do. `catch_up` says whether it could judge the tail.

    def examine(self, now: float, catch_up: Callable[[], bool]) -> float | None:
        """None if `catch_up` refused, and this has to be done again where it can."""
        call = self.call
        if self.can_drain:
            self.expect_last_frame()  # Before judging, so that no chunk falls between.
        if not catch_up():
            return None
        lease = call.lease
        wire = lease.wire if lease and not call.halt else None
        peer_due = self._check_peer(now, wire)
        stall_due = now + self._stall_limit() - self._idle(now)
        probe_due, unreachable = self._check_probes(now)

        if wire and (stall_due <= now or unreachable):
            if self._suspicion is None or self._suspicion.wire is not wire:
                self._suspicion = Suspicion(wire, now)
            lag = now - min(now, self._suspicion.caught_up_at(now, self._stall_limit(), self.wake))
            if not catch_up():
                return None
            overdue = self._idle(now) - self._stall_limit()
            if overdue >= lag:
                if self._drains():
                    call.end(verdicts.COMPLETED)
                else:
                    call.halt_attempt(self._stall_verdict(now), lease)
            elif self._probes and now - lag >= self._probes.exhausted_at(call):
                silent, failures = now - call.heard_at, call.limits.probe_failures
                call.end(verdicts.unreachable(call.subject.host, silent, failures))
            stall_due = now + min(0.5, max(_SOON, (now - self._suspicion.since) / 4))
        else:
            self._suspicion = None
            if not call.stopwatch.running or stall_due <= now:
                stall_due = max(stall_due, now + 10 * _SOON)

        # Progress, or a new attempt, can bring in the other of the two stall limits.
        limits = call.limits
        next_limit = min(limits.stall, inf if call.has_progressed else limits.first_progress)
        return min(stall_due, now + next_limit, peer_due, probe_due, self._check_heartbeat(now))

    def _idle(self, now: float) -> float:
        return self.call.stopwatch.read(now) - self.call.last_progress[1]

    def _drains(self) -> bool:
        meter = self.call.meter
        return self.can_drain and meter is not None and meter.complete

    def _stall_limit(self) -> float:
        call = self.call
        if call.phase in ("queued", "connecting"):
            return inf
        if self._drains():
            return min(call.limits.drain, call.limits.stall)
        if call.phase == "sending" or call.has_progressed:
            return call.limits.stall
        return call.limits.first_progress

    def _stall_verdict(self, now: float) -> verdicts.Verdict:
        call = self.call
        setting = "stall_timeout"
        if call.phase == "sending":
            seen = "and it has stopped taking the request"
        else:
            if not call.has_progressed:
                setting = call.limits.first_progress_setting
            if call.phase == "awaiting_headers":
                seen = "and no response headers"
            elif call.bytes_received and call.heard_at > call.last_progress[0]:
                seen = f"only keep-alives, the last {seconds(max(0, now - call.heard_at))} ago"
            else:
                seen = "only silence"
        return verdicts.stalled(call.subject.host, seen, setting, self._stall_limit())

    def _check_peer(self, now: float, wire: Wire | None) -> float:
        """Keepalive is silent while data is unacknowledged, so that case is ours to find.

        TCP_USER_TIMEOUT would do it, but also drops a live server that is slow to read.
        """
        call, budget = self.call, self._keepalive_budget
        if wire is None or call.phase in ("queued", "connecting"):
            return now + budget / 2
        self._upload_moved_at(wire.unblocked_at, now)
        info = wire.tcp_info()
        if info is None:
            return now + budget / 2
        # Megabytes fit in the kernel's buffer, and leave it without any write returning. But on
        # HTTP/2, the last thing sent may only be the answer to a ping.
        if not info.unanswered and (not wire.is_http2 or info.backlog or self._had_backlog):
            self._upload_moved_at(now - info.since_sent, now)
        self._had_backlog = info.backlog
        left = budget - info.since_heard
        if left <= 0 and info.unanswered:
            call.peer_vanished()
        return now + max(left, 0.25)

    def _upload_moved_at(self, time: float, now: float) -> None:
        call = self.call
        if time > call.moved[0] and not call.has_progressed:
            call.moved = (time, max(call.moved[1], call.stopwatch.read(now) - (now - time)))

    def _check_probes(self, now: float) -> tuple[float, bool]:
        """When to look again, and whether the probes say that the provider is gone."""
        slept, self.slept = self.slept, False
        if self._probes is None:
            return inf, False
        due = self._probes.check(self.call, now, slept, self.wake)
        return due, self._probes.exhausted_at(self.call) <= now

    def _check_heartbeat(self, now: float) -> float:
        call = self.call
        if self._next_beat <= now:
            progress = call.last_progress
            moving = call.has_progressed or call.phase == "sending"
            is_new = moving and progress is not self._progress_at_beat
            self._progress_at_beat = progress
            self._next_beat = now + call.limits.heartbeat_interval
            call.emit("call_progressing" if is_new else "call_waiting")
        return self._next_beat
