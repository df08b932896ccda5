"""How an attempt ends when its body ends, breaks off, stays open or is closed by the caller.

One rule governs all four: the caller is shown a clean end that the server did not send only if we
are sure that nothing of the answer is missing.
"""

from __future__ import annotations

from . import verdicts
from .attempt import Attempt
from .limits import Limits
from .verdicts import Verdict


def at_end(attempt: Attempt, limits: Limits) -> Verdict:
    """The server has ended the body cleanly."""
    head, progress = attempt.head, attempt.progress
    progress.end()
    if error := _provider_error(attempt):
        # An SDK raises the provider's error itself, unless it is one that SDKs do not look for.
        raises = progress.is_misleading and limits.require_complete
        return error._replace(is_whole=not raises, is_reusable=True)
    # Mocks answer with a 200 that has no type and no byte. No program takes that for an answer.
    is_bare = not (attempt.bytes_received or attempt.info.wants_stream or (head and head.media))
    if progress.truncated and head and head.status == 200 and not is_bare:
        return verdicts.truncated(attempt.info.host, is_error=limits.require_complete)
    return verdicts.COMPLETED


def at_error(attempt: Attempt, limits: Limits, *, is_drop: bool) -> Verdict:
    """The stock transport has raised. `is_drop` says that it did because the connection is gone."""
    if is_drop and limits.enforce and attempt.progress.complete and may_end_early(attempt, limits):
        return early(attempt)
    return _provider_error(attempt) or verdicts.FAILED


def at_misleading_chunk(attempt: Attempt) -> Verdict:
    """A chunk has come that would make an SDK take half an answer for a whole one.

    The caller gets an error in its place, since openai's async client swallows any error that
    follows `[DONE]`. The rest of the body is never read, so the connection cannot be used again.
    """
    truncated = verdicts.truncated(attempt.info.host, is_error=True)
    return _provider_error(attempt) or truncated._replace(is_reusable=False)


def at_close(attempt: Attempt, limits: Limits) -> Verdict:
    """The caller has closed the response between two reads, as SDKs do at the answer's end."""
    if attempt.verdict:  # The attempt had already ended, while its bytes were held back.
        is_unread = attempt.verdict.outcome == "completed" and attempt.held_bytes
        return verdicts.ANSWERED if is_unread else attempt.verdict
    head, progress = attempt.head, attempt.progress
    # An SDK that reads line by line may have acted on a frame whose blank line has yet to come.
    progress.end()
    if error := _provider_error(attempt):
        return error
    has_had_all = not attempt.held_bytes
    # The caller took a last frame for the body's end, so the answer is judged as if it were.
    if progress.at_last_frame and has_had_all:
        verdict = at_end(attempt, limits)
        if verdict.outcome == "truncated":
            return verdict._replace(is_whole=False, is_reusable=False)
    if head and attempt.bytes_received == head.length and has_had_all:
        return verdicts.DRAINED
    return verdicts.ANSWERED if progress.answered else verdicts.CLOSED


def may_end_early(attempt: Attempt, limits: Limits) -> bool:
    """Whether we may end this body cleanly ourselves, once its answer or its error has come."""
    head, info, progress = attempt.head, attempt.info, attempt.progress
    if not (head and head.is_open_ended and info.is_model_call and limits.drains):
        return False
    if head.status >= 400:
        return True
    # A gateway may be running the model's tool call, and will then send a second response.
    may_go_on = info.server_may_run_tools and progress.ends_in_tool_call
    is_users_choice = progress.complete and limits.is_explicit("drain_timeout")
    return progress.may_complete and (is_users_choice or not may_go_on)


def early(attempt: Attempt) -> Verdict:
    """The verdict on a body that we end cleanly before the server has ended it."""
    error = _provider_error(attempt)
    return error._replace(is_whole=True) if error else verdicts.DRAINED


def _provider_error(attempt: Attempt) -> Verdict | None:
    head, info = attempt.head, attempt.info
    if info.is_model_call and head and head.status == 200 and (error := attempt.progress.error):
        return verdicts.provider_error(info.host, error.code)
    return None
