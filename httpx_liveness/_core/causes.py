"""Why an attempt failed, and whether another could do better. Pure."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._progress.provider_errors import is_transient_status
from . import verdicts
from .attempt import Attempt

Kind = Literal[
    "connect",
    "drop",
    "stall",  # Also a loop, whose repeats count as keep-alives.
    "timeout",  # The client's own.
    "unreachable",
    "truncation",
    "status",
    "provider_error",
    "circuit_open",
    "replaced",  # It did not fail: we cut it in favour of another.
    "other",
]


class Cause(NamedTuple):
    """What went wrong with one attempt."""

    kind: Kind
    name: str
    """As `CallStatus.rescued_from` has it."""
    is_transient: bool = True
    status: int | None = None
    retry_after: float | None = None


REPLACED = Cause("replaced", "slow")
_KIND_OF_OUTCOME: dict[str, Kind] = {
    "failed": "connect",  # The verdict of `connect_timeout`.
    "stalled": "stall",
    "connection_lost": "drop",
    "provider_unreachable": "unreachable",
    "truncated": "truncation",
    "circuit_open": "circuit_open",
}


def in_response(attempt: Attempt) -> Cause | None:
    """What the response itself shows to be wrong so far: its status, or the provider's error."""
    head, error = attempt.head, attempt.progress.error
    if head is None:
        return None
    if head.status != 200:
        is_quota_spent = head.status == 429 and error is not None and not error.is_transient
        is_transient = is_transient_status(head.status) and not is_quota_spent
        is_transient = is_transient and not head.forbids_retry
        return Cause("status", f"http_{head.status}", is_transient, head.status, head.retry_after)
    return error and Cause("provider_error", "provider_error", error.is_transient)


def of_ended(attempt: Attempt, error_kind: Kind | None) -> Cause | None:
    """None if it succeeded. `error_kind` is that of what the stock transport raised, if it did."""
    verdict = attempt.verdict
    assert verdict is not None
    if verdict is verdicts.REPLACED:
        return REPLACED
    if cause := in_response(attempt):
        return cause
    # Under `require_complete=False` a truncation counts as whole, and is the user's answer.
    if verdict.outcome == "completed" or (verdict.is_whole and attempt.progress.has_good_output):
        return None
    kind = error_kind or _KIND_OF_OUTCOME.get(verdict.outcome, "other")
    is_final = kind == "other" or (verdict.is_whole and not attempt.is_hedge)
    return Cause(kind, verdict.outcome, not is_final)
