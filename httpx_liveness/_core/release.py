"""Whether an attempt that is held back has come far enough to go to the caller. Pure."""

from __future__ import annotations

from .._progress.bodies import SSE
from . import causes
from .attempt import Attempt
from .race import State


def is_reached(race: State, attempt: Attempt) -> bool:
    """For a 200 that shows no error."""
    policy, head, info, progress = race.policy, attempt.head, attempt.info, attempt.progress
    assert head is not None
    if progress.complete:
        return True
    if not info.is_model_call:
        # A subscription may be quiet for ever. A hedge must be more than an error's document.
        has_begun = progress.has_good_output if attempt.is_hedge else progress.first is not None
        return has_begun or (info.is_subscription and head.media == SSE)
    if not progress.has_good_output:
        return False
    if (output := progress.last_output) and output[0] >= race.began + policy.hold_seconds:
        return True
    if policy.holds_documents and (progress.is_document or not info.wants_stream):
        return False
    if policy.release == "output" or progress.has_unknown_shape:
        return True
    return policy.release == "text" and progress.has_text


def is_worth_holding(race: State, attempt: Attempt, *, is_own_request: bool) -> bool:
    """For a response that shows a failure. If it is held, it is read to its end and set aside.
    Otherwise it goes to the caller as it comes, since nothing could take its place."""
    policy, head = race.policy, attempt.head
    assert head is not None
    if head.status != 200 and head.status < 400:
        # To a resend, a 201, a 206 or a redirect is as good as it is to a first attempt.
        return attempt.is_hedge or not is_own_request
    # Only the whole body of an error can show that the account is out of credit.
    if attempt is not race.first_attempt or not is_own_request or policy.overflows:
        return True
    outlook = causes.outlook_of(head, attempt.progress.error)
    may_be_resent = ("provider_error" if head.status == 200 else "status") in policy.causes
    if outlook == "unknown":
        return may_be_resent
    return outlook == "transient" and (may_be_resent or len(race.running) > 1)
