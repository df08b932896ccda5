"""What a call shows of itself. Nothing here holds a query, content, or a header but the id."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Phase = Literal["waiting", "queued", "connecting", "sending", "awaiting_headers", "receiving"]
Outcome = Literal[
    "completed",
    "truncated",
    "provider_error",
    "closed",
    "failed",
    "stalled",
    "deadline_exceeded",
    "connection_lost",
    "provider_unreachable",
    "circuit_open",
    "aborted",
]
EventType = Literal[
    "call_started",
    "response_started",
    "call_waiting",
    "call_progressing",
    "probe_finished",
    "call_reconnected",
    "call_hedged",
    "limit_exceeded",
    "call_finished",
]


@dataclass(frozen=True)
class CallStatus:
    """One call at one moment. The times of an ended call stand still."""

    call_id: str
    label: str | None
    endpoint: str
    """The URL without its userinfo and query, and with `*` for each id or secret in its path."""
    method: str
    model: str | None
    active: bool
    state: Literal["active", "unsupervised"] | Outcome
    """`active` or the outcome. Only a reader of the ledger can find a call `unsupervised`."""
    phase: Phase
    attempt: int
    """1, plus one for each resend and each retry by an SDK."""
    response_seen: bool
    status_code: int | None
    elapsed_seconds: float
    idle_seconds: float
    """Since the last progress; before any, since the request last moved."""
    silent_seconds: float
    """Since the last byte of any kind; before any, since the request last moved."""
    bytes_received: int
    """Of the body, before decompression."""
    probe_active: bool
    next_probe_seconds: float | None
    first_output_seconds: float | None = None
    """From the start of the call to its first output. None before that."""
    longest_idle_seconds: float | None = None
    """The longest wait for progress since then, one in course included, to within 1 s."""
    request_id: str | None = None
    """The provider's id for the request, which is the one header that is recorded."""
    hedged: bool = False
    """Whether a second attempt was sent beside the first."""
    hedge_won: bool = False
    requests_sent: int = 1
    """By this call: its first attempt, its hedges and its resends."""
    held_bytes: int = 0
    """Received, and kept from the caller so that the attempt can still be replaced."""
    served_by: str | None = None
    """The origin of the attempt whose head the caller got. None before that."""
    rescued_from: str | None = None
    """If a later attempt succeeded, what went wrong with the first: an outcome, a status such as
    `http_503`, or `slow` if a hedge beat it."""
    waiting_on: str | None = None
    """In the phase `waiting`, the failure that the wait is for, such as `http_429`."""
    wait_left_seconds: float | None = None
    """In that phase, the time until the back-off or the queue's pause is over, if it is known."""
    waited_seconds: float = 0.0
    """All the time that it has spent in that phase."""
    requests_refused: int = 0
    """Those of `requests_sent` that the provider turned away without doing any work."""
    served_model: str | None = None
    """If the caller got a spare's response, the model that was sent to the spare."""
    stopped_at_length: bool = False
    """Whether the answer stopped at a limit on its length."""
    hedges_sent: int = 0
    """Those of `requests_sent` that were hedges."""


@dataclass(frozen=True)
class Event:
    """What `on_event` receives."""

    type: EventType
    time: float
    """Seconds since the epoch."""
    call: CallStatus
    detail: str | None = None
    """A verdict's or a limit's message, the cause of a reconnect or hedge, or a probe's result."""
    first_progress_seconds: float | None = None
    """From the start of the call to its first progress, once there has been any."""
    first_call_id: str | None = None
    """The id of the call that this one is an SDK's retry or a redirect of, or else its own."""
