"""Which limit on waiting applies to an attempt now, and the verdict when it is reached. Pure."""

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
"""How long the body of an error may pause, while it is not yet whole."""


class Wait(NamedTuple):
    """One limit on waiting, and how much of it is used up. Times are by the stall clock."""

    setting: str
    limit: float
    so_far: float
    ends_cleanly: bool = False
    """Whether the caller is shown a clean end when the time is up, and not a stall."""

    @property
    def left(self) -> float:
        return self.limit - self.so_far


class _ProgressLimit(NamedTuple):
    """How long the attempt may now go without progress."""

    setting: str
    seconds: float
    ends_cleanly: bool = False
    begins_at_headers: bool = False
    """A limit that only applies once the headers have come must not count the wait for them."""


def current_wait(call: Call, attempt: Attempt, now: float, reported: Container[str] = ()) -> Wait:
    """Of the limits that apply now, the nearest. With `enforce=False`, one that has already been
    `reported` comes after all others."""
    limits, reading = call.limits, attempt.stopwatch.read(now)
    # The reader notes a frame's time before it notes what the frame means. Looking in the other
    # order here, we never measure a long pause against the limit that only began at its end.
    is_sent, limit = attempt.is_sent, _progress_limit(call, attempt)
    since = attempt.last_progress[1]
    if limit.begins_at_headers:
        since = max(since, attempt.headers_at[1])
    waits = [Wait(limit.setting, limit.seconds, reading - since, limit.ends_cleanly)]

    if is_sent and limit.setting != "drain_timeout":
        silent = reading - attempt.last_chunk[1]
        if limits.first_output < inf and not attempt.progress.first_output:
            waits.append(
                Wait("first_output_timeout", limits.first_output, reading - attempt.moved[1])
            )
        if limits.silence < inf:
            waits.append(Wait("stall_timeout", limits.silence, silent))
        if limits.read_timeout < inf:
            waits.append(Wait("read_timeout", limits.read_timeout, silent))
    return min(waits, key=lambda wait: (wait.setting in reported, wait.left))


def _progress_limit(call: Call, attempt: Attempt) -> _ProgressLimit:
    limits, progress = call.limits, attempt.progress
    if not attempt.is_sent:  # The waits for a slot and for a connection have limits of their own.
        return _ProgressLimit("stall_timeout", limits.stall if attempt.phase == "sending" else inf)
    if drain := _drain_limit(call, attempt):
        return drain
    if progress.first_output and not progress.is_thinking:
        is_whole = progress.finished and endings.may_end_early(attempt, limits)
        return _ProgressLimit("stall_timeout", limits.stall, ends_cleanly=is_whole)
    setting, seconds = limits.while_thinking(has_progressed=progress.first is not None)
    # The default limits of a download or a subscription are only settled by its headers.
    is_settled_late = call.info.is_subscription and not limits.is_explicit(setting)
    return _ProgressLimit(setting, seconds, begins_at_headers=bool(call.head and is_settled_late))


def _drain_limit(call: Call, attempt: Attempt) -> _ProgressLimit | None:
    """For a body that stays open although its answer, or its error, has come."""
    limits, head, progress = call.limits, attempt.head, attempt.progress
    if head is None:
        return None
    ends_cleanly = endings.may_end_early(attempt, limits)
    # While a failure is held back, the resend waits for its end. So its body is cut off after the
    # same time, even where that cannot be shown as a clean end.
    is_held = call.race.is_open
    if head.status >= 400 and (ends_cleanly or is_held):
        is_whole = progress.is_whole_document or (progress.is_framed and progress.error)
        is_drained = is_whole or limits.is_explicit("drain_timeout")
        seconds = limits.drain if is_drained and ends_cleanly else ERROR_BODY_SECONDS
    elif progress.complete and ends_cleanly:
        seconds = limits.drain
    elif progress.error and is_held:
        seconds, ends_cleanly = limits.drain, False
    else:
        return None
    seconds = min(seconds, limits.stall)
    return _ProgressLimit("drain_timeout", seconds, ends_cleanly, begins_at_headers=True)


def shortest_wait(attempt: Attempt, limits: Limits) -> float:
    """The shortest limit that a later wait could have. A drain asks for a look of its own."""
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
