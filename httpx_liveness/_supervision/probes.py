"""When to probe a silent call's origin, and what the results add up to. The time is passed in.

Each call keeps its own schedule and count. At its turn it takes the origin's latest probe, if
that is recent and new to it, so any number of calls cause one probe an interval.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .call import Call


class ProbeResult(NamedTuple):
    answered: bool | None
    """None if the fault was on our side, so that the probe says nothing of the provider."""
    detail: str


class Probe:
    def __init__(self, origin: Origin, started_at: float) -> None:
        self.origin = origin
        self.started_at = started_at
        self.result: ProbeResult | None = None
        self.waiting: list[Callable[[], None]] = []

    def finish(self, result: ProbeResult, now: float) -> None:
        if result.answered:
            self.origin.answered_at = now
        self.result = result
        while self.waiting:
            self.waiting.pop()()


class Origin:
    """What the calls that wait on one origin share. It lives as long as one of them."""

    def __init__(self) -> None:
        self.latest: Probe | None = None
        self.answered_at = -inf


class ProbeTally:
    __slots__ = ("_failed_at", "_failures", "_obtain", "_probe")

    def __init__(self, obtain: Callable[[Call, float, float], Probe]) -> None:
        """`obtain(call, now, since)` gives a probe that is running, or started after `since`."""
        self._obtain = obtain
        self._probe: Probe | None = None
        self._failures = 0
        self._failed_at = -inf

    def check(self, call: Call, now: float, slept: bool, wake: Callable[[], None]) -> float:
        """Start or collect a probe as needed. Returns when to look again."""
        interval = call.limits.probe_interval
        self._collect(call, now)
        if not call.is_sent or call.halt or call.probe_active or self.exhausted_at(call) <= now:
            return now + interval
        if not slept and call.probe_due_at > now:
            return call.probe_due_at
        if not call.stopwatch.running:  # Nobody is reading, so we cannot know that it is silent.
            return now + min(interval, 1.0)
        since = now - 1.0 if slept else max(now - interval, call.heard_at)
        if self._probe:
            since = max(since, self._probe.started_at)
        self._probe = self._obtain(call, now, since)
        call.probed_at, call.probe_active = now, True
        self._probe.waiting.append(wake)
        self._collect(call, now)
        return now + interval

    def _collect(self, call: Call, now: float) -> None:
        probe = self._probe
        if not call.probe_active or probe is None or probe.result is None:
            return
        call.probe_active = False
        if self._is_refuted(call):
            self._failures = 0
        if probe.result.answered is False and call.heard_at <= call.probed_at:
            self._failures += 1
            self._failed_at = now
        call.emit("probe_finished", probe.result.detail)

    def _is_refuted(self, call: Call) -> bool:
        """Whether a byte on the call, or a response to any probe, came after the last failure."""
        answered_at = self._probe.origin.answered_at if self._probe else -inf
        return max(call.heard_at, answered_at) > self._failed_at

    def exhausted_at(self, call: Call) -> float:
        """When the count reached `probe_failures`, or `inf`."""
        exhausted = self._failures >= call.limits.probe_failures and not self._is_refuted(call)
        return self._failed_at if exhausted else inf
