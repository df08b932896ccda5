"""Whether an attempt that is held back has come far enough to go to the caller. Pure."""

from __future__ import annotations

from .._progress.bodies import SSE
from .attempt import Attempt
from .call import Call
from .causes import Cause
from .policy import Policy


def is_reached(policy: Policy, attempt: Attempt, overdue_from: float) -> bool:
    """For a 200 that shows no error. From `overdue_from` on, any new output will do."""
    head, info, progress = attempt.head, attempt.info, attempt.progress
    assert head is not None
    if progress.complete:
        return True
    if not info.is_model_call:
        # A subscription may be quiet for ever. A hedge must be more than an error's document.
        has_begun = progress.has_good_output if attempt.is_hedge else progress.first is not None
        return has_begun or (info.is_subscription and head.media == SSE)
    if not progress.has_good_output:
        return False
    if (
        overdue_from <= attempt.last_chunk[0]
        and (progress.last_output or (0.0,))[0] >= overdue_from
    ):
        return True
    if policy.is_rescue and (progress.is_document or not info.wants_stream):
        return False
    if policy.release == "output" or progress.has_unknown_shape:
        return True
    return policy.release == "text" and progress.has_text


def is_worth_holding(policy: Policy, call: Call, attempt: Attempt, cause: Cause) -> bool:
    """For a response that is a failure. If it is held, it is read to its end and set aside.
    Otherwise it goes to the caller as it comes, since nothing could take its place."""
    has_rival = any(other is not attempt for other in call.live_attempts)
    if cause.status is not None and cause.status < 400 and not attempt.is_hedge:
        # To a resend, a 201, a 206 or a redirect is as good as it is to a first attempt.
        return attempt.info is not call.info
    if attempt is not call.attempts[0] or must_raise(policy, call, attempt):
        return True
    return cause.is_transient and (has_rival or cause.kind in policy.causes)


def must_raise(policy: Policy, call: Call, attempt: Attempt) -> bool:
    """Whether SDKs would take this failure for an answer, so that its bytes are withheld.

    They pass over a finish reason that means an error, and they stop reading at `[DONE]`, and so
    never meet the error that follows it.
    """
    progress, verdict = attempt.progress, attempt.verdict
    if not (policy.is_rescue and call.limits.require_complete):
        return False
    if verdict and verdict.outcome == "truncated":
        return progress.at_last_frame
    is_ok = attempt.head is not None and attempt.head.status == 200
    return is_ok and progress.error is not None and progress.error.is_finish
