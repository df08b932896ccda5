"""The verdict on a body that ends, breaks off, stays open or is closed.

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
    attempt.progress.end()
    if error := _provider_error(attempt):
        return error._replace(is_whole=True, is_reusable=True)
    head = attempt.head
    # A bare 200, with no type and no byte, passes for an answer with nobody. Mocks send it.
    is_bare = not (attempt.bytes_received or attempt.info.wants_stream or (head and head.media))
    if attempt.progress.truncated and head and head.status == 200 and not is_bare:
        return verdicts.truncated(attempt.info.host, is_error=limits.require_complete)
    return verdicts.COMPLETED


def at_error(attempt: Attempt, limits: Limits, *, is_drop: bool) -> Verdict:
    """The stock transport has raised. `is_drop` if that is because the connection has gone."""
    if is_drop and limits.enforce and attempt.progress.complete and may_end_early(attempt, limits):
        return early(attempt)
    return _provider_error(attempt) or verdicts.FAILED


def at_misleading_chunk(attempt: Attempt) -> Verdict:
    """A chunk has come that would make an SDK take half an answer for a whole one."""
    truncated = verdicts.truncated(attempt.info.host, is_error=True)
    return _provider_error(attempt) or truncated._replace(is_reusable=False)


def at_close(attempt: Attempt, limits: Limits) -> Verdict:
    """The caller has closed the response between two reads, as SDKs do at the answer's end."""
    if attempt.verdict:  # It ended while it was held back.
        is_unread = attempt.verdict.outcome == "completed" and attempt.held_bytes
        return verdicts.ANSWERED if is_unread else attempt.verdict
    progress = attempt.progress
    # To the caller a last frame was the body's end, so the answer is judged as if it were.
    is_doubtful = progress.at_last_frame and not (progress.complete or attempt.held_bytes)
    if is_doubtful and (verdict := at_end(attempt, limits)).outcome == "truncated":
        return verdict._replace(is_whole=False, is_reusable=False)
    if attempt.head and attempt.bytes_received == attempt.head.length and not attempt.held_bytes:
        progress.end()
        return early(attempt)
    if error := _provider_error(attempt):
        return error
    return verdicts.ANSWERED if progress.answered else verdicts.CLOSED


def may_end_early(attempt: Attempt, limits: Limits) -> bool:
    """Whether this body may be ended cleanly, once all that matters of it has come."""
    head, info, progress = attempt.head, attempt.info, attempt.progress
    if not (head and head.is_open_ended and info.is_model_call and limits.drains):
        return False
    if head.status >= 400:
        return True
    # A gateway may be running the tool, and then sends a second response in the same body.
    may_go_on = info.server_may_run_tools and progress.ends_in_tool_call
    is_users_choice = progress.complete and limits.is_explicit("drain_timeout")
    return progress.may_complete and (is_users_choice or not may_go_on)


def early(attempt: Attempt) -> Verdict:
    """A clean end of a body whose own end has not been read."""
    error = _provider_error(attempt)
    return error._replace(is_whole=True) if error else verdicts.DRAINED


def _provider_error(attempt: Attempt) -> Verdict | None:
    head, info = attempt.head, attempt.info
    if info.is_model_call and head and head.status == 200 and (error := attempt.progress.error):
        return verdicts.provider_error(info.host, error.code)
    return None
