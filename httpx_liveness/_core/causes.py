"""Adds to an attempt's verdict what its response shows: why it failed, and what a resend could do.

Pure.
"""

from __future__ import annotations

from .._progress.provider_errors import ProviderError, is_transient_status
from .attempt import Attempt
from .head import Head
from .verdicts import Outlook, Verdict

_QUICK_REFUSAL = 5.0


def shows_failure(attempt: Attempt) -> bool:
    """Whether the response so far is no answer, by its status or by the provider's error."""
    head = attempt.head
    return head is not None and (head.status != 200 or attempt.progress.error is not None)


def explain(attempt: Attempt, verdict: Verdict, now: float) -> Verdict:
    """The result has no `cause` if the attempt succeeded, or its call was ended from outside."""
    head, progress = attempt.head, attempt.progress
    if verdict.cause == "replaced" or not (verdict.cause or head):
        return verdict
    if head and shows_failure(attempt):
        verdict = _from_response(verdict, head, progress.error)
    elif verdict.cause == "truncation" and verdict.is_whole:
        # The user has set `require_complete=False`, so this is their answer. Only a hedge with no
        # output must not pass for one, since it would beat an attempt that may be healthy.
        if progress.has_good_output:
            return verdict._replace(cause=None)
        return verdict._replace(outlook="transient" if attempt.is_hedge else "final")
    elif verdict.cause == "timeout" and head is None:
        return verdict._replace(timed_out_unanswered=True)
    return verdict._replace(is_refusal=True) if _is_refusal(attempt, verdict, now) else verdict


def _from_response(verdict: Verdict, head: Head, error: ProviderError | None) -> Verdict:
    hint = error.retry_after if error and head.retry_after is None else head.retry_after
    outlook = outlook_of(head, error)
    if head.status == 200:
        return verdict._replace(cause="provider_error", outlook=outlook, hint=hint)
    return verdict._replace(cause="status", outlook=outlook, hint=hint, status=head.status)


def outlook_of(head: Head, error: ProviderError | None) -> Outlook:
    """For a response that `shows_failure`."""
    if error and error.is_out_of_credit:
        return "out_of_credit"
    if head.status == 200:
        assert error is not None
        return "transient" if error.is_transient else "unknown" if error.is_unknown else "final"
    # A 429 can also mean a spent quota, or a request that is larger than the whole limit.
    is_lasting = head.status == 429 and error is not None and not error.is_transient
    is_final = is_lasting or head.forbids_retry or not is_transient_status(head.status)
    return "final" if is_final else "transient"


def _is_refusal(attempt: Attempt, verdict: Verdict, now: float) -> bool:
    """Whether this is a transient failure on which the provider did no work."""
    if verdict.outlook != "transient" or verdict.cause is None:
        return False
    if verdict.status == 429:
        return True
    # The time that it took to upload the request, or to get a slot in the pool, is not work.
    if now - attempt.moved[0] > _QUICK_REFUSAL:
        return False
    if verdict.cause == "provider_error":
        error = attempt.progress.error
        return error is not None and error.is_throttle and not attempt.progress.has_good_output
    # Servers also give a 500 for requests that can never succeed.
    return verdict.cause == "connect" or verdict.status not in (None, 500)
