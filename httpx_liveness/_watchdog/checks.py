"""What the supervisor checks of one attempt. The time is passed in.

Each check acts if its moment has come, and returns the earliest time at which it could next
matter, whatever the reader does meanwhile. So the reader never has to report a change of phase.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._core.verdicts import Verdict
from .._network.wire import Wire
from .stall_confirmation import StallConfirmation
from .waits import Wait, current_wait, verdict_after

_SOON = 0.005


def check_connect(call: Call, attempt: Attempt, now: float) -> float:
    limit = call.limits.connect
    if attempt.is_connecting:
        due = attempt.moved[0] + limit
        if due > now:
            return due
        call.enforce(verdicts.connect_timeout(attempt.info.host, limit), attempt)
    return inf if attempt.phase == "receiving" else now + limit


class Checks:
    """One attempt's checks, with what they remember. Only the supervisor's thread uses it."""

    def __init__(
        self, call: Call, attempt: Attempt, keepalive_budget: float, wake: Callable[[], None]
    ) -> None:
        self._call = call
        self._attempt = attempt
        self._keepalive_budget = keepalive_budget
        self._wake = wake
        self._confirmation: StallConfirmation | None = None
        self._had_backlog = False

    def run(self, now: float, *, slept: bool) -> float:
        attempt = self._attempt
        wire = attempt.wire
        peer_due = self._check_peer(now, wire)
        probe_due = self._check_probes(now, slept)
        wait = self._wait(now)
        stall_due = now + wait.left

        if wire and (stall_due <= now or self._unreachable_at() <= now):
            if self._confirmation is None or self._confirmation.wire is not wire:
                self._confirmation = StallConfirmation(wire, now)
            caught_up_at = self._confirmation.caught_up_at(now, wait.limit, self._wake)
            if verdict := self._verdict(now, lag=now - min(now, caught_up_at)):
                self._call.enforce(verdict, attempt)
            stall_due = now + min(0.5, max(_SOON, (now - self._confirmation.since) / 4))
        else:
            self._confirmation = None
            if not attempt.stopwatch.running or stall_due <= now:
                stall_due = max(stall_due, now + 10 * _SOON)

        return min(stall_due, peer_due, probe_due)

    def _wait(self, now: float) -> Wait:
        """With `enforce=False`, a limit is of no more interest once it has been reported."""
        reported = self._call.exceeded
        wait = current_wait(self._call, self._attempt, now, reported)
        return wait._replace(limit=inf) if wait.setting in reported else wait

    def _verdict(self, now: float, lag: float) -> Verdict | None:
        """What held already `lag` seconds ago, when the reader had caught up."""
        attempt, limits = self._attempt, self._call.limits
        wait = self._wait(now)
        if wait.left <= -lag:
            return verdict_after(wait, attempt, limits, now)
        if now - lag >= self._unreachable_at():
            silent = now - attempt.heard_at
            return verdicts.unreachable(attempt.info.host, silent, limits.probe_failures)
        return None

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
            self._call.end_attempt(attempt, verdicts.connection_lost(attempt.info.host))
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
        is_reported = "probe_failures" in self._call.exceeded
        return probes.exhausted_at(self._attempt) if probes and not is_reported else inf
