"""What a call may do about a failure or a silence. The settings only fill this in. Pure."""

from __future__ import annotations

from math import inf
from typing import Literal, NamedTuple, get_args

from .._settings import Layer
from .causes import Kind

SETTINGS = frozenset({"reconnects", "hedge_after", "rescue_until"})
"""A call that has none of these has one attempt, and holds nothing back."""

_MEBIBYTE = 1024 * 1024


class Policy(NamedTuple):
    """A limit that is off is `math.inf`."""

    release: Literal["output", "text", "end"] = "output"
    """How far an attempt is read before the caller gets any of it."""
    causes: frozenset[Kind] = frozenset()
    """The transient failures that are worth a resend."""
    max_resends: float = 0
    max_hedges: float = 0
    max_attempts: float = inf
    """The allowance for all attempts together."""
    hedge_after: float | Literal["auto"] = inf
    hedge_budget: float = 0.1
    is_rescue: bool = False
    """Whether it is that of `rescue_until`, which backs off, turns to the spare, and shares its
    allowance with an SDK's retries."""
    outage_seconds: float = 0.0
    hold_seconds: float = inf
    hold_bytes: int = _MEBIBYTE


def policy_for(explicit: Layer, *, is_repeatable: bool, may_hedge: bool, is_local: bool) -> Policy:
    """For a request whose body can be sent again. `may_hedge` if `hedge=` could allow a hedge of
    one that is not repeatable."""
    get = explicit.get
    release, hedge_budget = get("rescue_until", "off"), get("hedge_budget", 0.1)
    if release != "off" and is_repeatable and get("enforce", True):
        # On a local server, a copy would compete with its original for the same processor.
        hedge_after = get("hedge_after", inf if is_local else "auto")
        return Policy(
            release=release,
            causes=frozenset(get_args(Kind)),
            max_resends=inf,
            max_hedges=inf if hedge_after != inf and hedge_budget else 0,
            max_attempts=get("max_attempts", 5),
            hedge_after=hedge_after,
            hedge_budget=hedge_budget,
            is_rescue=True,
            outage_seconds=get("outage_seconds", 120.0 if release == "end" else 0.0),
            hold_seconds=get("hold_seconds", 90.0 if release == "text" else inf),
            hold_bytes=64 * _MEBIBYTE,
        )
    hedge_after, reconnects = get("hedge_after", inf), get("reconnects", 0)
    hedges = hedge_after != inf and hedge_budget and (is_repeatable or may_hedge)
    return Policy(
        causes=frozenset(("drop", "stall", "truncation") if reconnects else ()),
        max_resends=reconnects,
        max_hedges=1 if hedges else 0,
        max_attempts=get("max_attempts", inf),
        hedge_after=hedge_after,
        hedge_budget=hedge_budget,
    )
