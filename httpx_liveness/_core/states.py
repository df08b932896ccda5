"""Every state of a call and of an attempt, and every way from one to the next. Pure.

A *call* is what the caller asked for. An *attempt* is one request on one connection. Both tables
map `(state, event)` to `(state, effects)`. An event that a table does not list has come too
late, and changes nothing.

`Call` and `Attempt` look their events up here, and then run the effects in order, with no lock
held. Each effect may run twice, so that anybody can complete what an interrupted thread began.
"""

from __future__ import annotations

from typing import Literal, get_args

from .._status import EventType, Phase

CallState = Literal[
    "new",
    "holding",  # The caller has nothing yet, so attempts may come and go: none, one or two run.
    "committed",  # The caller gets this one attempt, and nothing is sent again.
    "ending",
    "ended",
]
CallEvent = Literal[
    "start",
    "start_holding",
    "resend",
    "hedge",
    "prefer",  # One of two attempts has shown that the other is needless.
    "attempt_ends",
    "commit",
    "finish",
    "cleaned_up",
]
CallEffect = Literal["release", "confirm"] | EventType
"""`release` gives back the connection of each attempt that has a verdict, or whose call has one.
`confirm` sends `cleaned_up`. An event type is reported."""

_CUT: tuple[CallEffect, ...] = ("release",)
_END: tuple[CallEffect, ...] = ("release", "call_finished", "confirm")

CALL: dict[tuple[CallState, CallEvent], tuple[CallState, tuple[CallEffect, ...]]] = {
    ("new", "start"): ("committed", ("call_started",)),
    ("new", "start_holding"): ("holding", ("call_started",)),
    # Here `release` is for an abort that came while the new attempt was being put in place.
    ("holding", "resend"): ("holding", ("release", "call_reconnected")),
    ("holding", "hedge"): ("holding", ("release", "call_hedged")),
    ("holding", "prefer"): ("holding", _CUT),
    ("holding", "attempt_ends"): ("holding", _CUT),
    ("holding", "commit"): ("committed", _CUT),
    ("committed", "attempt_ends"): ("ending", _END),
    # The first verdict stands. A later one only sees to it that the effects have run.
    **{(state, "finish"): ("ending", _END) for state in get_args(CallState) if state != "ended"},
    ("ending", "cleaned_up"): ("ended", ()),
}

AttemptEvent = Literal["connect", "send", "write", "sent", "headers"]
AttemptEffect = Literal["restart_clock"]

_MOVED: tuple[AttemptEffect, ...] = ("restart_clock",)

ATTEMPT: dict[tuple[Phase, AttemptEvent], tuple[Phase, tuple[AttemptEffect, ...]]] = {
    ("queued", "connect"): ("connecting", _MOVED),
    ("queued", "send"): ("sending", _MOVED),
    ("connecting", "send"): ("sending", _MOVED),
    ("sending", "write"): ("sending", _MOVED),
    ("sending", "sent"): ("awaiting_headers", _MOVED),
    # Headers are not progress.
    ("awaiting_headers", "headers"): ("receiving", ()),
    # A pooled connection turned out to be closing, and the request goes to another.
    ("sending", "connect"): ("connecting", _MOVED),
    ("awaiting_headers", "connect"): ("connecting", _MOVED),
    ("awaiting_headers", "send"): ("sending", _MOVED),
    # A mock answers without the network, and a server may answer before the upload is over.
    ("queued", "headers"): ("receiving", ()),
    ("connecting", "headers"): ("receiving", ()),
    ("sending", "headers"): ("receiving", ()),
}
