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
    "running",  # One attempt, which a hedge may still join.
    "racing",  # The first attempt and its hedge.
    "rescuing",  # The hedge alone, which has yet to win.
    "committed",  # One attempt, and no hedge to come.
    "dropped",  # None. The owner will reconnect or finish.
    "ending",
    "ended",
]
CallEvent = Literal[
    "start",
    "hedge",
    "first_wins",
    "first_falters",  # It has no answer to give, but stands if the hedge has none either.
    "hedge_wins",
    "drop_hedge",
    "drop",  # The attempt is over, but a reconnect may cure that.
    "fail",  # It is over, and no reconnect will.
    "reconnect",
    "finish",
    "cleaned_up",
]
CallEffect = Literal["release", "confirm"] | EventType
"""`release` gives back the connection of each attempt that has a verdict, or whose call has one.
`confirm` sends `cleaned_up`. An event type is reported."""

_CUT: tuple[CallEffect, ...] = ("release",)
_END: tuple[CallEffect, ...] = ("release", "call_finished", "confirm")

CALL: dict[tuple[CallState, CallEvent], tuple[CallState, tuple[CallEffect, ...]]] = {
    ("new", "start"): ("running", ("call_started",)),
    # The owner decides on a reconnect, since only it knows for sure what has reached the caller.
    ("running", "drop"): ("dropped", _CUT),
    ("committed", "drop"): ("dropped", _CUT),
    ("dropped", "drop"): ("dropped", _CUT),
    ("running", "fail"): ("ending", _END),
    ("committed", "fail"): ("ending", _END),
    # Here `release` is for an abort that came while the new attempt was being put in place.
    ("dropped", "reconnect"): ("running", ("release", "call_reconnected")),
    ("running", "hedge"): ("racing", ("release", "call_hedged")),
    # Before the delay, nothing is hedged.
    ("running", "first_wins"): ("committed", _CUT),
    ("running", "first_falters"): ("committed", _CUT),
    ("racing", "first_wins"): ("committed", _CUT),
    ("racing", "hedge_wins"): ("committed", _CUT),
    ("racing", "drop_hedge"): ("committed", _CUT),
    ("racing", "drop"): ("rescuing", _CUT),
    ("racing", "fail"): ("rescuing", _CUT),
    ("rescuing", "hedge_wins"): ("committed", _CUT),
    ("rescuing", "drop_hedge"): ("dropped", _CUT),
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
