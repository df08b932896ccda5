"""When to probe a silent attempt's origin, and what the results add up to. The time is passed in.

Each attempt keeps its own schedule and count. At its turn it takes the origin's latest probe, if
that is recent and new to it, so any number of calls cause one probe an interval.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, Protocol

from .limits import Limits
from .stopwatch import Stopwatch


class Probed(Protocol):
    """What a tally needs to know of its attempt."""

    stopwatch: Stopwatch

    @property
    def is_sent(self) -> bool: ...

    @property
    def heard_at(self) -> float: ...


class ProbeResult(NamedTuple):
    """What a probe found."""

    answered: bool | None
    """None if the fault was on our side, so that the probe says nothing of the provider."""
    detail: str


class Probe:
    """One probe. Its own thread finishes it, and anybody may wait for that."""

    def __init__(self, origin: Origin, started_at: float) -> None:
        self.origin = origin
        self.started_at = started_at
        self.result: ProbeResult | None = None
        self._waiting: list[Callable[[], None]] = []

    def call_when_done(self, wake: Callable[[], None]) -> None:
        self._waiting.append(wake)
        if self.result:
            wake()

    def finish(self, result: ProbeResult, now: float) -> None:
        if result.answered:
            self.origin.answered(now)
        self.result = result
        while self._waiting:
            self._waiting.pop()()


class Origin:
    """What the attempts that wait on one origin share. It lives as long as one of them."""

    def __init__(self) -> None:
        self.answered_at = -inf
        self._latest: Probe | None = None

    def answered(self, now: float) -> None:
        self.answered_at = now

    def probe(self, now: float, since: float) -> tuple[Probe, bool]:
        """Under the prober's lock. A probe that is running or started after `since`, and whether
        it is new."""
        latest = self._latest
        if latest and (latest.result is None or latest.started_at > since):
            return latest, False
        self._latest = Probe(self, now)
        return self._latest, True


class ProbeTally:
    """One attempt's probes. Only a look of the supervisor's changes it."""

    __slots__ = (
        "_failed_at",
        "_failures",
        "_limits",
        "_obtain",
        "_probe",
        "_sent_at",
        "is_active",
    )

    def __init__(self, limits: Limits, obtain: Callable[[float, float], Probe]) -> None:
        """`obtain(now, since)` gives a probe that is running, or started after `since`."""
        self.is_active = False
        self._limits = limits
        self._obtain = obtain
        self._probe: Probe | None = None
        self._sent_at = -inf
        self._failures = 0
        self._failed_at = -inf

    def due_at(self, attempt: Probed) -> float:
        if not attempt.is_sent:
            return inf
        return max(attempt.heard_at, self._sent_at) + self._limits.probe_interval

    def start_if_due(
        self, attempt: Probed, now: float, slept: bool, wake: Callable[[], None]
    ) -> float:
        """Returns when to look again."""
        interval = self._limits.probe_interval
        if not attempt.is_sent or self.is_active or self.exhausted_at(attempt) <= now:
            return now + interval
        if not slept and self.due_at(attempt) > now:
            return self.due_at(attempt)
        if not attempt.stopwatch.running:  # Nobody is reading, so we cannot know that it is silent.
            return now + min(interval, 1.0)
        since = now - 1.0 if slept else max(now - interval, attempt.heard_at)
        if self._probe:
            since = max(since, self._probe.started_at)
        self._probe = self._obtain(now, since)
        self._sent_at, self.is_active = now, True
        self._probe.call_when_done(wake)
        return now + interval

    def collect(self, attempt: Probed, now: float) -> ProbeResult | None:
        """Count the probe that has finished since the last look, if any."""
        result = self._probe.result if self._probe and self.is_active else None
        if result:
            self.is_active = False
            if self._is_refuted(attempt):
                self._failures = 0
            if result.answered is False and attempt.heard_at <= self._sent_at:
                self._failures += 1
                self._failed_at = now
        return result

    def _is_refuted(self, attempt: Probed) -> bool:
        """Whether a byte of its own, or a response to any probe, came after the last failure."""
        answered_at = self._probe.origin.answered_at if self._probe else -inf
        return max(attempt.heard_at, answered_at) > self._failed_at

    def exhausted_at(self, attempt: Probed) -> float:
        """When the count reached `probe_failures`, or `inf`."""
        exhausted = self._failures >= self._limits.probe_failures and not self._is_refuted(attempt)
        return self._failed_at if exhausted else inf
