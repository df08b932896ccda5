"""How a call ends, and the words for it. Messages name the origin only: a path can hold a token."""

from __future__ import annotations

from typing import NamedTuple

from .._status import Outcome
from .._text import printable, seconds


class Verdict(NamedTuple):
    """Why a call or an attempt is over, and what follows from that."""

    outcome: Outcome
    message: str | None = None
    """Set if the end is not the one that the call's owner expects."""
    is_whole: bool = False
    """Whether a reader may be shown a clean end of the body."""
    is_reusable: bool = False
    """Whether the response was read to its end, so that its connection can serve another."""

    setting: str | None = None
    """The limit that it enforces, if any."""

    @property
    def is_forced(self) -> bool:
        return self.message is not None


COMPLETED = Verdict("completed", is_whole=True, is_reusable=True)
DRAINED = Verdict("completed", is_whole=True)
"""All that matters of the body has come, though not its end."""
ANSWERED = Verdict("completed")
"""Closed after the answer's last frame, though more of the body may have been on its way."""
CLOSED = Verdict("closed")
FAILED = Verdict("failed")
REPLACED = Verdict("aborted", "another attempt has taken the place of this one")


def _limit(outcome: Outcome, what: str, setting: str, value: float) -> Verdict:
    return Verdict(outcome, f"{what} ({setting}={value:g})", setting=setting)


def stalled(host: str, seen: str, setting: str, limit: float) -> Verdict:
    return _limit(
        "stalled", f"no progress from {host} for {seconds(limit)}, {seen}", setting, limit
    )


def no_output(host: str, seen: str, limit: float) -> Verdict:
    what = f"no output from {host} after {seconds(limit)}, {seen}"
    return _limit("stalled", what, "first_output_timeout", limit)


def left_open(host: str, setting: str, limit: float) -> Verdict:
    """What `DRAINED` would say. It is only ever reported."""
    what = f"the body from {host} stayed open for {seconds(limit)} after all that matters"
    return _limit("completed", what, setting, limit)


def truncated(host: str, *, is_error: bool) -> Verdict:
    advice = "; for a server that sends no ending, set require_complete=False" * is_error
    message = f"the response from {host} ended before its answer did{advice}"
    return Verdict("truncated", message, is_whole=not is_error, is_reusable=True)


def provider_error(host: str, code: str | None) -> Verdict:
    """The provider's own message is left out, since it can quote the prompt."""
    suffix = "" if code is None else f": {printable(code)}"
    return Verdict("provider_error", f"the answer from {host} ended in an error{suffix}")


def deadline_exceeded(host: str, limit: float) -> Verdict:
    what = f"the call to {host} was not over after {seconds(limit)}"
    return _limit("deadline_exceeded", what, "max_call_seconds", limit)


def total_exceeded(host: str, limit: float) -> Verdict:
    what = f"the call to {host} was not over when its scope's {seconds(limit)} had run out"
    return _limit("deadline_exceeded", what, "total_seconds", limit)


def connect_timeout(host: str, limit: float) -> Verdict:
    """The one verdict that is raised as a stock error."""
    what = f"no connection to {host} after {seconds(limit)}"
    return _limit("failed", what, "connect_timeout", limit)


def connection_lost(host: str) -> Verdict:
    message = f"lost the connection to {host}: it stopped acknowledging packets (tcp_keepalive)"
    return Verdict("connection_lost", message)


def unreachable(host: str, silent: float, failures: float) -> Verdict:
    what = f"no byte from {host} for {seconds(silent)}, and no response to the probes"
    return _limit("provider_unreachable", what, "probe_failures", failures)


def circuit_open(host: str, threshold: float, wait: float) -> Verdict:
    what = (
        f"nothing was sent to {host}, because the last calls to it stalled; the next trial is in "
        f"{seconds(wait)}"
    )
    return _limit("circuit_open", what, "breaker_threshold", threshold)


def aborted(host: str, reason: object) -> Verdict:
    suffix = "" if reason is None else f": {printable(str(reason))}"
    return Verdict("aborted", f"the call to {host} was aborted{suffix}")
