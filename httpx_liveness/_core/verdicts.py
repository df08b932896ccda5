"""How a call ends, and the words for it. Messages name the origin only: a path can hold a token."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._status import Outcome
from .._text import printable, seconds

Cause = Literal[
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
Outlook = Literal[
    "transient",
    "unknown",  # An error of the provider's that we do not know, which is worth one more try.
    "out_of_credit",  # Final for this account, though another could serve the same request.
    "final",
]


class Verdict(NamedTuple):
    """How a call or an attempt has ended, and what follows from that."""

    outcome: Outcome
    message: str | None = None
    """Set if the end is not the one that the call's owner expects."""
    is_whole: bool = False
    """Whether a reader may be shown a clean end of the body."""
    is_reusable: bool = False
    """Whether the response was read to its end, so that its connection can serve another."""
    setting: str | None = None
    """The limit that it enforces, if any."""

    cause: Cause | None = None
    """Why the attempt has failed. None if it has not, or if its call was ended from outside."""
    outlook: Outlook = "transient"
    """Whether another attempt could do better. This and what follows come from `causes.explain`."""
    status: int | None = None
    """The response's, if that is the failure."""
    hint: float | None = None
    """The seconds for which the provider has asked to be left alone."""
    is_refusal: bool = False
    """Whether it is a transient failure on which the provider did no work."""
    timed_out_unanswered: bool = False
    """Whether the client's timeout came before the headers, so the server may still be at work."""

    @property
    def is_forced(self) -> bool:
        return self.message is not None

    @property
    def name(self) -> str:
        """As `CallStatus.rescued_from` has it."""
        if self.status:
            return f"http_{self.status}"
        if self.cause == "provider_error":  # However the body that held the error came to an end.
            return self.cause
        return "slow" if self.cause == "replaced" else self.outcome

    @property
    def may_be_a_fixed_limit(self) -> bool:
        """Whether a gateway's or the client's limit on a request's length would look like this."""
        # TCP keepalive always takes the same time to give up, and that time is our own.
        is_cut = self.cause in ("drop", "truncation", "timeout")
        return (is_cut and self.outcome != "connection_lost") or self.status in (504, 524)


COMPLETED = Verdict("completed", is_whole=True, is_reusable=True)
DRAINED = Verdict("completed", is_whole=True)
"""All that matters of the body has come, though not its end."""
ANSWERED = Verdict("completed")
"""Closed after the answer's last frame, though more of the body may have been on its way."""
CLOSED = Verdict("closed")
FAILED = Verdict("failed", cause="other", outlook="final")
REPLACED = Verdict("aborted", "another attempt has taken the place of this one", cause="replaced")


def _limit(
    outcome: Outcome, what: str, setting: str, value: float, cause: Cause | None = None
) -> Verdict:
    return Verdict(outcome, f"{what} ({setting}={value:g})", setting=setting, cause=cause)


def stalled(host: str, seen: str, setting: str, limit: float) -> Verdict:
    what = f"no progress from {host} for {seconds(limit)}, {seen}"
    return _limit("stalled", what, setting, limit, "stall")


def no_output(host: str, seen: str, limit: float) -> Verdict:
    what = f"no output from {host} after {seconds(limit)}, {seen}"
    return _limit("stalled", what, "first_output_timeout", limit, "stall")


def left_open(host: str, setting: str, limit: float) -> Verdict:
    """What `DRAINED` would say. It is only ever reported."""
    what = f"the body from {host} stayed open for {seconds(limit)} after all that matters"
    return _limit("completed", what, setting, limit)


def truncated(host: str, *, is_error: bool) -> Verdict:
    advice = "; for a server that sends no ending, set require_complete=False" * is_error
    message = f"the response from {host} ended before its answer did{advice}"
    return Verdict(
        "truncated", message, is_whole=not is_error, is_reusable=True, cause="truncation"
    )


def provider_error(host: str, code: str | None) -> Verdict:
    """The provider's own message is left out, since it can quote the prompt."""
    suffix = "" if code is None else f": {printable(code)}"
    message = f"the answer from {host} ended in an error{suffix}"
    return Verdict("provider_error", message, cause="provider_error")


def deadline_exceeded(host: str, limit: float) -> Verdict:
    what = f"the call to {host} was not over after {seconds(limit)}"
    return _limit("deadline_exceeded", what, "max_call_seconds", limit)


def total_exceeded(host: str, limit: float) -> Verdict:
    what = f"the call to {host} was not over when its scope's {seconds(limit)} had run out"
    return _limit("deadline_exceeded", what, "total_seconds", limit)


def connect_timeout(host: str, limit: float) -> Verdict:
    """Like the next two, this is raised as the stock timeout of its kind."""
    what = f"no connection to {host} after {seconds(limit)}"
    return _limit("failed", what, "connect_timeout", limit, "connect")


def read_timeout(host: str, limit: float) -> Verdict:
    message = f"no byte from {host} for {seconds(limit)}, which is the client's read timeout"
    return Verdict("failed", message, cause="timeout")


def signature_expired(host: str) -> Verdict:
    message = (
        f"nothing was sent to {host}, because the request's signature grew too old as it waited"
    )
    return Verdict("failed", message, cause="connect")


def connection_lost(host: str) -> Verdict:
    message = f"lost the connection to {host}: it stopped acknowledging packets (tcp_keepalive)"
    return Verdict("connection_lost", message, cause="drop")


def unreachable(host: str, silent: float, failures: float) -> Verdict:
    what = f"no byte from {host} for {seconds(silent)}, and no response to the probes"
    return _limit("provider_unreachable", what, "probe_failures", failures, "unreachable")


def circuit_open(host: str, threshold: float, wait: float) -> Verdict:
    what = (
        f"nothing was sent to {host}, because the last calls to it stalled; the next trial is in "
        f"{seconds(wait)}"
    )
    return _limit("circuit_open", what, "breaker_threshold", threshold, "circuit_open")


def aborted(host: str, reason: object) -> Verdict:
    suffix = "" if reason is None else f": {printable(str(reason))}"
    return Verdict("aborted", f"the call to {host} was aborted{suffix}")
