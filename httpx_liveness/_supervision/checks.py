"""What the supervisor checks of one attempt. The time is passed in.

Each check acts if its moment has come, and returns the earliest time at which it could next
matter, whatever the owner does meanwhile. So the owner never has to report a change of phase.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .._network.wire import Wire
from .._text import seconds
from . import verdicts
from .attempt import Attempt
from .call import Call
from .suspicion import Suspicion
from .verdicts import Verdict

_SOON = 0.005


def check_connect(call: Call, attempt: Attempt, now: float) -> float:
    limit = call.limits.connect
    if attempt.is_connecting:
        due = attempt.moved[0] + limit
        if due > now:
            return due
        call.end_attempt(attempt, verdicts.connect_timeout(attempt.subject.host, limit))
    return inf if attempt.phase == "receiving" else now + limit


class Checks:
    """The checks that need the body judged, with what they remember from one look to the next.

    One look at a time uses it, on the supervisor's thread or on a helper.
    """

    def __init__(
        self, call: Call, attempt: Attempt, keepalive_budget: float, wake: Callable[[], None]
    ) -> None:
        self._call = call
        self._attempt = attempt
        self._keepalive_budget = keepalive_budget
        self._wake = wake
        self._suspicion: Suspicion | None = None
        self._had_backlog = False

    def run(self, now: float, *, slept: bool, only_if_quick: bool) -> float | None:
        """None if judging would not be quick, and this has to be done again where it may wait."""
        attempt, limits = self._attempt, self._call.limits
        if not attempt.catch_up(only_if_quick=only_if_quick):
            return None
        wire = attempt.wire
        peer_due = self._check_peer(now, wire)
        probe_due = self._check_probes(now, slept)
        stall_due = now + self._stall_limit() - self._idle(now)

        if wire and (stall_due <= now or self._unreachable_at() <= now):
            if self._suspicion is None or self._suspicion.wire is not wire:
                self._suspicion = Suspicion(wire, now)
            caught_up_at = self._suspicion.caught_up_at(now, self._stall_limit(), self._wake)
            if not attempt.catch_up(only_if_quick=only_if_quick):
                return None
            if verdict := self._verdict(now, lag=now - min(now, caught_up_at)):
                self._call.end_attempt(attempt, verdict)
            stall_due = now + min(0.5, max(_SOON, (now - self._suspicion.since) / 4))
        else:
            self._suspicion = None
            if not attempt.stopwatch.running or stall_due <= now:
                stall_due = max(stall_due, now + 10 * _SOON)

        # Progress, or the next phase, can bring in the other of the two stall limits.
        next_limit = min(limits.stall, inf if attempt.has_progressed else limits.first_progress)
        return min(stall_due, now + next_limit, peer_due, probe_due)

    def _verdict(self, now: float, lag: float) -> Verdict | None:
        """What held already `lag` seconds ago, when the reader had caught up."""
        attempt = self._attempt
        if self._idle(now) - self._stall_limit() >= lag:
            return verdicts.DRAINED if self._drains() else self._stalled(now)
        if now - lag >= self._unreachable_at():
            failures = self._call.limits.probe_failures
            return verdicts.unreachable(attempt.subject.host, now - attempt.heard_at, failures)
        return None

    # Stalls.

    def _idle(self, now: float) -> float:
        return self._attempt.stopwatch.read(now) - self._attempt.last_progress[1]

    def _drains(self) -> bool:
        attempt = self._attempt
        is_complete = attempt.meter is not None and attempt.meter.complete
        return is_complete and attempt.may_drain and self._call.limits.drain < inf

    def _stall_limit(self) -> float:
        attempt, limits = self._attempt, self._call.limits
        if attempt.phase in ("queued", "connecting"):
            return inf
        if self._drains():
            return min(limits.drain, limits.stall)
        if attempt.phase == "sending" or attempt.has_progressed:
            return limits.stall
        return limits.first_progress

    def _stalled(self, now: float) -> Verdict:
        attempt = self._attempt
        setting = "stall_timeout"
        if attempt.phase == "sending":
            seen = "and it has stopped taking the request"
        else:
            if not attempt.has_progressed:
                setting = self._call.limits.first_progress_setting
            if attempt.phase == "awaiting_headers":
                seen = "and no response headers"
            elif attempt.bytes_received and attempt.heard_at > attempt.last_progress[0]:
                seen = f"only keep-alives, the last {seconds(max(0, now - attempt.heard_at))} ago"
            else:
                seen = "only silence"
        return verdicts.stalled(attempt.subject.host, seen, setting, self._stall_limit())

    # The peer.

    def _check_peer(self, now: float, wire: Wire | None) -> float:
        """Keepalive is silent while data is unacknowledged, so that case is ours to find.

        TCP_USER_TIMEOUT would do it, but also drops a live server that is slow to read.
        """
        attempt, budget = self._attempt, self._keepalive_budget
        if wire is None or attempt.phase in ("queued", "connecting"):
            return now + budget / 2
        attempt.upload_moved_at(wire.unblocked_at, now)
        info = wire.tcp_info()
        if info is None:
            return now + budget / 2
        # On HTTP/2, the last thing sent may only be the answer to a ping.
        if not info.unanswered and (not wire.is_http2 or info.backlog or self._had_backlog):
            attempt.upload_moved_at(now - info.since_sent, now)
        self._had_backlog = info.backlog
        left = budget - info.since_heard
        if left <= 0 and info.unanswered:
            self._call.end_attempt(attempt, verdicts.connection_lost(attempt.subject.host))
        return now + max(left, 0.25)

    def _check_probes(self, now: float, slept: bool) -> float:
        attempt = self._attempt
        if (probes := attempt.probes) is None:
            return inf
        if result := probes.collect(attempt, now):
            self._call.emit("probe_finished", result.detail)
        return probes.start_if_due(attempt, now, slept, self._wake)

    def _unreachable_at(self) -> float:
        probes = self._attempt.probes
        return probes.exhausted_at(self._attempt) if probes else inf
