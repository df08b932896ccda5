"""What a call sends next, and after how long, or that it is over. Pure.

`next_plan` is the only place where that is decided. A hedge is the same step as a resend, taken
while an older attempt is still running.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from math import inf
from typing import NamedTuple

from .causes import Cause
from .policy import Policy

_SHORTEST_BACK_OFF, _LONGEST_BACK_OFF = 0.5, 15.0
_RESENT_AT_ONCE = ("drop", "stall", "truncation")
_HEDGE_GROWTH = 3
_QUICK_FAILURE = 5.0
_SHORTEST_FIXED_LIMIT, _SAME_TIME = 25.0, 1.0


class Plan(NamedTuple):
    """One attempt that is to be sent."""

    delay: float = 0.0
    """For a resend, the back-off. For a hedge, the silence after which it is due."""
    to_spare: bool = False
    is_hedge: bool = False


class Over(NamedTuple):
    """Nothing more is to be sent."""

    failure: int = 0
    """Once no attempt is running, the index of the one whose failure the caller gets."""
    needs_new_signature: bool = False
    """If so, only the SDK can try again, and it does that only for an error before the headers."""
    fixed_limit: float | None = None
    """The time at which two attempts were cut alike."""


class Tried(NamedTuple):
    """What became of one attempt. Times are on the same clock as `Facts.now`."""

    plan: Plan
    cause: Cause | None = None
    """None while it is running."""
    had_head: bool = False
    had_output: bool = False
    began: float = 0.0
    ended: float = 0.0
    outage_began: float = inf
    """If it `looks_like_an_outage`, the time of its origin's first such failure since a success."""


class Facts(NamedTuple):
    """What is known beside the call's own attempts."""

    now: float = 0.0
    deadline: float = inf
    earlier: Sequence[Tried] = ()
    """The attempts of the calls that an SDK retries with this one."""
    first_valid_until: float = inf
    """When the signature on the caller's request becomes too old to send again."""
    spare_valid_until: float = -inf
    """The same for the spare's request. Without a spare it is `-inf`."""
    hedge_delay: float = inf
    """The silence after which a first hedge would be due."""
    longest_hedge_delay: float = inf
    jitter: float = 0.0
    """A random number from 0 to 1."""


def looks_like_an_outage(tried: Tried) -> bool:
    """Whether a failure was so quick and empty that it cost the provider nothing.

    A 500 is left out, since servers also give it for requests that can never succeed.
    """
    cause = tried.cause
    if not (cause and cause.is_transient) or cause.kind in ("replaced", "circuit_open"):
        return False
    is_quick = tried.ended - tried.began <= _QUICK_FAILURE
    return is_quick and not tried.had_output and cause.status != 500


def next_plan(policy: Policy, tried: Sequence[Tried], facts: Facts) -> Plan | Over:
    """`tried` has all of the call's attempts, oldest first."""
    history = [*facts.earlier, *tried] if policy.is_rescue else tried
    outage_ends = {at_spare: _outage_end(policy, history, at_spare) for at_spare in (False, True)}
    counted = sum(_is_counted(one, outage_ends[one.plan.to_spare]) for one in history)
    allowance = policy.max_attempts - counted
    over = Over(_failure_for_the_caller(tried), fixed_limit=_fixed_limit(history, at_spare=False))
    if over.fixed_limit or _has_failed_for_good(tried, at_spare=False):
        return over

    # Where it could go: True is the spare, and False the first origin.
    targets = []
    if not any(one.cause and one.cause.kind == "circuit_open" for one in tried):
        targets.append(False)
    if facts.spare_valid_until > facts.now and not (
        _has_failed_for_good(tried, at_spare=True) or _fixed_limit(history, at_spare=True)
    ):
        targets.append(True)

    if any(one.cause is None for one in tried):
        # The last attempt is kept for a resend, which is sent on evidence and not on a guess.
        return (allowance > 1 and _hedge(policy, tried, facts, targets)) or over
    return _resend(policy, tried, facts, targets, outage_ends, over) if allowance > 0 else over


def _hedge(
    policy: Policy, tried: Sequence[Tried], facts: Facts, targets: list[bool]
) -> Plan | None:
    older, *younger = (one for one in tried if one.cause is None)
    hedges = sum(one.plan.is_hedge for one in tried)
    # A hedge that has had output may be in the same healthy pause as the older attempt.
    if hedges >= policy.max_hedges or any(one.had_output for one in younger):
        return None
    if facts.hedge_delay == inf:
        return None
    delay = min(facts.hedge_delay * _HEDGE_GROWTH**hedges, facts.longest_hedge_delay)
    for to_spare in _elsewhere_first(targets, older):
        is_welcome = _asked_to_wait(tried, to_spare, facts.now) is None
        if is_welcome and facts.now < _valid_until(facts, to_spare):
            return Plan(delay, to_spare, is_hedge=True)
    return None


def _resend(
    policy: Policy,
    tried: Sequence[Tried],
    facts: Facts,
    targets: list[bool],
    outage_ends: dict[bool, float],
    over: Over,
) -> Plan | Over:
    # The last contest is the newest attempt that was no hedge, and the hedges that joined it.
    starts = [index for index, one in enumerate(tried) if not one.plan.is_hedge]
    before, contest = tried[: starts[-1]], tried[starts[-1] :]
    failed = next((one for one in contest if _kind(one) != "replaced"), contest[0])
    if len(starts) > policy.max_resends or _kind(failed) not in policy.causes:
        return over

    is_first_of_its_kind = not any(_kind(one) in _RESENT_AT_ONCE for one in before)
    is_at_once = not policy.is_rescue or (_kind(failed) in _RESENT_AT_ONCE and is_first_of_its_kind)
    back_offs = sum(one.plan.delay > 0 and not one.plan.is_hedge for one in tried)
    shortest = min(_SHORTEST_BACK_OFF * 2 ** min(back_offs, 8), _LONGEST_BACK_OFF / 2)
    back_off = 0.0 if is_at_once else shortest * (1 + facts.jitter)

    for to_spare in _elsewhere_first(targets, failed):
        if to_spare and not policy.is_rescue:
            continue
        is_untried = not any(one.plan.to_spare == to_spare for one in tried)
        delay = 0.0 if is_untried else back_off
        if asked := _asked_to_wait(tried, to_spare, facts.now):
            index, wait = asked
            time_left = max(_LONGEST_BACK_OFF, outage_ends[to_spare] - facts.now)
            if wait > time_left or facts.now + wait >= facts.deadline:
                over = over if to_spare else over._replace(failure=index)
                continue
            # Calls that were all told the same time must not all come back at that instant.
            delay = max(delay, wait + facts.jitter * min(wait / 4, 1.0))
        if facts.now + delay >= _valid_until(facts, to_spare):
            over = over._replace(needs_new_signature=not to_spare or over.needs_new_signature)
        elif facts.now + delay < facts.deadline:
            return Plan(delay, to_spare)
    return over


def _kind(tried: Tried) -> str | None:
    return tried.cause.kind if tried.cause else None


def _elsewhere_first(targets: list[bool], last: Tried) -> list[bool]:
    return sorted(targets, key=lambda to_spare: to_spare == last.plan.to_spare)


def _valid_until(facts: Facts, to_spare: bool) -> float:
    return facts.spare_valid_until if to_spare else facts.first_valid_until


def _asked_to_wait(tried: Sequence[Tried], at_spare: bool, now: float) -> tuple[int, float] | None:
    """The newest response from there whose `Retry-After` has yet to pass, and the time left."""
    for index, one in reversed(list(enumerate(tried))):
        asked = one.cause.retry_after if one.cause and one.plan.to_spare == at_spare else None
        if asked is not None and one.ended + asked > now:
            return index, one.ended + asked - now
    return None


def _outage_end(policy: Policy, history: Sequence[Tried], at_spare: bool) -> float:
    """It counts from the earliest that this call has seen. Otherwise another model's successes
    at the same origin would prolong it for ever."""
    began = min((one.outage_began for one in history if one.plan.to_spare == at_spare), default=inf)
    return began + policy.outage_seconds if began < inf else -inf


def _is_counted(tried: Tried, outage_end: float) -> bool:
    is_in_outage = tried.outage_began < inf and tried.ended < outage_end
    return not is_in_outage and _kind(tried) != "circuit_open"


def _has_failed_for_good(tried: Sequence[Tried], *, at_spare: bool) -> bool:
    return any(
        one.plan.to_spare == at_spare and one.cause and not one.cause.is_transient for one in tried
    )


def _fixed_limit(history: Sequence[Tried], *, at_spare: bool) -> float | None:
    """The time from their start at which two attempts were both cut, as a gateway's limit does."""
    times = [
        one.ended - one.began
        for one in history
        if one.plan.to_spare == at_spare and one.cause and _may_be_a_limit(one.cause)
    ]
    for first, second in combinations([t for t in times if t > _SHORTEST_FIXED_LIMIT], 2):
        if abs(first - second) <= _SAME_TIME:
            return second
    return None


def _may_be_a_limit(cause: Cause) -> bool:
    # TCP keepalive always takes the same time to give up, and that time is our own.
    is_cut = cause.kind in ("drop", "truncation", "timeout") and cause.name != "connection_lost"
    return is_cut or cause.status in (504, 524)


def _failure_for_the_caller(tried: Sequence[Tried]) -> int:
    """A final response from the first origin; or else the first response; or the first error."""

    def rank(index: int) -> int:
        one = tried[index]
        if one.cause is None or one.cause.kind == "replaced":
            return 4
        if one.cause.is_transient:
            return 1 if one.had_head else 2
        # A key that expired between two attempts says nothing of the request. Shown the earlier
        # failure instead, the SDK tries again with a new one.
        if one.plan.to_spare or (index and one.cause.status in (401, 403)):
            return 3
        return 0 if one.had_head else 2

    return min(range(len(tried)), key=rank)
