"""What an attempt is waiting for, for how long it may, and what the end of that means. Pure."""

from __future__ import annotations

from collections.abc import Container
from math import inf
from typing import NamedTuple

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.limits import Limits
from .._core.verdicts import Verdict
from .._text import seconds


class Wait(NamedTuple):
    """Times are by the stall clock."""

    setting: str
    limit: float
    so_far: float

    @property
    def left(self) -> float:
        return self.limit - self.so_far


def current_wait(
    attempt: Attempt, limits: Limits, now: float, reported: Container[str] = ()
) -> Wait:
    """Of the limits that apply now, the nearest. One that has been `reported` gives way."""
    reading, head, progress = attempt.stopwatch.read(now), attempt.head, attempt.progress
    idle = reading - attempt.last_progress[1]
    if attempt.phase in ("queued", "connecting"):
        return Wait("stall_timeout", inf, idle)
    if head and progress and (head.is_error or progress.complete) and _may_drain(attempt, limits):
        return Wait("drain_timeout", min(limits.drain, limits.stall), idle)
    if attempt.phase == "sending" or attempt.first_output:
        return Wait("stall_timeout", limits.stall, idle)
    for_progress = Wait(*limits.before_output(has_progressed=attempt.has_progressed), idle)
    for_output = Wait("first_output_timeout", limits.first_output, reading - attempt.moved[1])
    if for_output.setting in reported:
        return for_progress
    is_nearer = for_output.left < for_progress.left or for_progress.setting in reported
    return for_output if is_nearer and for_output.limit < inf else for_progress


def shortest_wait(attempt: Attempt, limits: Limits) -> float:
    """The shortest limit that a wait beginning from now on could have, but for a drain."""
    if attempt.has_progressed:
        return limits.stall
    return min(limits.stall, limits.first_progress, limits.first_output)


def verdict_after(wait: Wait, attempt: Attempt, limits: Limits, now: float) -> Verdict:
    is_finished = attempt.progress is not None and attempt.progress.finished
    host, seen = attempt.info.host, _seen(attempt, now)
    if wait.setting == "drain_timeout" or (is_finished and _may_drain(attempt, limits)):
        left_open = verdicts.left_open(host, wait.setting, wait.limit)
        return verdicts.DRAINED if limits.enforce else left_open
    if wait.setting == "first_output_timeout":
        opening = "only the opening of an answer"
        return verdicts.no_output(host, opening if attempt.has_progressed else seen, wait.limit)
    return verdicts.stalled(host, seen, wait.setting, wait.limit)


def _may_drain(attempt: Attempt, limits: Limits) -> bool:
    return attempt.may_drain and limits.drain < inf


def _seen(attempt: Attempt, now: float) -> str:
    if attempt.phase == "sending":
        return "and it has stopped taking the request"
    if attempt.phase == "awaiting_headers":
        return "and no response headers"
    if attempt.bytes_received and attempt.heard_at > attempt.last_progress[0]:
        return f"only keep-alives, the last {seconds(max(0, now - attempt.heard_at))} ago"
    return "only silence"
