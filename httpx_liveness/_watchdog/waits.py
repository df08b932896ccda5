"""What an attempt is waiting for, for how long it may, and what the end of that means. Pure."""

from __future__ import annotations

from collections.abc import Container
from math import inf
from typing import NamedTuple

from .._core import endings, verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._core.limits import Limits
from .._core.verdicts import Verdict
from .._text import seconds

ERROR_BODY_SECONDS = 30.0
"""How long the body of an error may pause before it is whole."""


class Wait(NamedTuple):
    """Times are by the stall clock."""

    setting: str
    limit: float
    so_far: float
    ends_cleanly: bool = False
    """Whether the caller is shown a clean end when the time is up, and not a stall."""

    @property
    def left(self) -> float:
        return self.limit - self.so_far


def current_wait(call: Call, attempt: Attempt, now: float, reported: Container[str] = ()) -> Wait:
    """Of the limits that apply now, the nearest. One that has been `reported` gives way."""
    limits, progress, reading = call.limits, attempt.progress, attempt.stopwatch.read(now)
    idle = reading - attempt.last_progress[1]
    if attempt.phase in ("queued", "connecting"):
        return Wait("stall_timeout", inf, idle)
    if attempt.phase == "sending":
        return Wait("stall_timeout", limits.stall, idle)
    # No limit that begins with the headers may count the wait for them.
    body_idle = min(idle, reading - attempt.headers_at[1])
    if wait := _after_all_that_matters(call, attempt, body_idle):
        return wait

    if progress.first_output and not progress.is_thinking:
        is_sure = progress.finished and endings.may_end_early(attempt, limits)
        waits = [Wait("stall_timeout", limits.stall, idle, is_sure)]
    else:
        setting, limit = limits.while_thinking(has_progressed=progress.first is not None)
        is_lifted_late = call.head and call.info.is_subscription and not limits.is_explicit(setting)
        waits = [Wait(setting, limit, body_idle if is_lifted_late else idle)]
    if limits.first_output < inf and not progress.first_output:
        waits.append(Wait("first_output_timeout", limits.first_output, reading - attempt.moved[1]))
    if limits.silence < inf:
        waits.append(Wait("stall_timeout", limits.silence, reading - attempt.last_chunk[1]))
    if limits.read_timeout < inf:
        waits.append(Wait("read_timeout", limits.read_timeout, reading - attempt.last_chunk[1]))
    return min(waits, key=lambda wait: (wait.setting in reported, wait.left))


def _after_all_that_matters(call: Call, attempt: Attempt, idle: float) -> Wait | None:
    """The wait for the end of a body whose answer, or whose error, has come."""
    limits, head, progress = call.limits, attempt.head, attempt.progress
    if head is None:
        return None
    ends_cleanly = endings.may_end_early(attempt, limits)
    # A failure that is held back keeps the next attempt waiting, so it gets no longer either.
    is_held = call.race.is_open
    if head.status >= 400 and (ends_cleanly or is_held):
        is_whole = progress.is_whole_document or (progress.is_framed and progress.error)
        is_drained = is_whole or limits.is_explicit("drain_timeout")
        limit = limits.drain if is_drained and ends_cleanly else ERROR_BODY_SECONDS
    elif progress.complete and ends_cleanly:
        limit = limits.drain
    elif progress.error and is_held:
        limit, ends_cleanly = limits.drain, False
    else:
        return None
    return Wait("drain_timeout", min(limit, limits.stall), idle, ends_cleanly)


def shortest_wait(attempt: Attempt, limits: Limits) -> float:
    """The shortest limit that a wait beginning from now on could have, but for a drain."""
    shortest = min(limits.stall, limits.silence, limits.read_timeout)
    if attempt.progress.first:
        return shortest
    return min(shortest, limits.first_progress, limits.first_output)


def verdict_after(wait: Wait, attempt: Attempt, limits: Limits, now: float) -> Verdict:
    host, seen = attempt.info.host, _seen(attempt, now)
    if wait.ends_cleanly:
        left_open = verdicts.left_open(host, wait.setting, wait.limit)
        return endings.early(attempt) if limits.enforce else left_open
    if wait.setting == "read_timeout":
        return verdicts.read_timeout(host, wait.limit)
    if wait.setting == "first_output_timeout":
        opening = "only the opening of an answer"
        return verdicts.no_output(host, opening if attempt.progress.first else seen, wait.limit)
    return verdicts.stalled(host, seen, wait.setting, wait.limit)


def _seen(attempt: Attempt, now: float) -> str:
    if attempt.phase == "sending":
        return "and it has stopped taking the request"
    if attempt.phase == "awaiting_headers":
        return "and no response headers"
    if attempt.bytes_received and attempt.heard_at > attempt.last_progress[0]:
        return f"only keep-alives, the last {seconds(max(0, now - attempt.heard_at))} ago"
    return "only silence"
