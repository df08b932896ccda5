"""What a call may do about a failure or a silence. Pure.

`rescue_until`, `hedge_after` and `reconnects` are presets of one policy. No other file asks which
of them is on.
"""

from __future__ import annotations

from math import inf
from typing import Literal, NamedTuple, get_args

from .._request.info import RequestInfo
from .._settings import Layer
from . import back_off
from .events import Target
from .verdicts import Cause

SETTINGS = frozenset({"reconnects", "hedge_after", "rescue_until"})
"""A call that has none of these has one attempt, and holds nothing back."""

_MEBIBYTE = 1024 * 1024


class Policy(NamedTuple):
    """A limit that is off is `math.inf`."""

    # How far an attempt is read before the caller gets any of it.
    release: Literal["output", "text", "end"] = "output"
    holds_documents: bool = False
    """Whether an answer that is not streamed is held whole, whatever `release` says."""
    hold_bytes: int = _MEBIBYTE
    hold_seconds: float = inf
    releases_in_pauses: bool = False
    """Whether `hold_seconds` releases what is held at once, and not only at the next output."""

    # Resends.
    causes: frozenset[Cause] = frozenset()
    """The transient failures that are worth a resend."""
    max_resends: float = 0
    max_attempts: float = inf
    """The allowance for all attempts together."""
    shares_allowance: bool = False
    """Whether an SDK's retries count towards the same allowance."""
    backs_off: bool = False
    longest_hint: float = back_off.LONGEST
    """A hint that is no longer than a back-off could be is always obeyed."""
    patience: float | None = 0.0
    """That of the call's queue. None adapts, and 0 is no queue."""
    waits_out_refusals: bool = True
    resends_to_spare: bool = False
    overflows: bool = False
    """Whether the spare also gets a call that is out of credit, or whose queue is paused."""

    # Hedges.
    max_hedges: float = 0
    hedge_targets: tuple[Target, ...] = ("first", "spare")
    hedge_after: float | Literal["auto"] = inf
    hedge_budget: float = 0.1
    refunds_winners: bool = False
    outlasts_stock_timeout: bool = False
    """Whether a read timeout that nobody chose is kept from cutting a held attempt."""

    @property
    def holds(self) -> bool:
        return bool(self.max_resends or self.max_hedges)


SEND_ONCE = Policy()


def wants_rescue(explicit: Layer, info: RequestInfo) -> bool:
    """If so, the call gets `rescue` when its request is repeatable, and is otherwise sent once."""
    is_on = explicit.get("rescue_until", "off") != "off" and explicit.get("enforce", True)
    return is_on and info.is_model_call and info.method == "POST"


def rescue(
    explicit: Layer, *, is_local: bool, has_spare_setting: bool, has_somewhere_better: bool
) -> Policy:
    """`has_somewhere_better` if the program itself turns to another provider after a refusal."""
    get = explicit.get
    release, hedge_budget = explicit["rescue_until"], get("hedge_budget", 0.1)
    # On a local server, a copy would compete with its original for the same processor.
    hedge_after = get("hedge_after", inf if is_local else "auto")
    hedges = hedge_after != inf and hedge_budget > 0
    patience = get("outage_seconds", None if release == "end" else 0.0)
    first_patience = back_off.FIRST_PATIENCE if patience is None else patience
    return Policy(
        release=release,
        holds_documents=True,
        hold_bytes=64 * _MEBIBYTE,
        hold_seconds=get("hold_seconds", 90.0 if release == "text" else inf),
        releases_in_pauses=get("hold_seconds", inf) < inf,
        causes=frozenset(get_args(Cause)),
        max_resends=inf,
        max_attempts=get("max_attempts", 5),
        shares_allowance=True,
        backs_off=True,
        longest_hint=max(back_off.LONGEST, first_patience),
        patience=0.0 if has_somewhere_better else patience,
        waits_out_refusals=not has_somewhere_better,
        resends_to_spare=True,
        overflows=has_spare_setting,
        max_hedges=inf if hedges else 0,
        hedge_after=hedge_after,
        hedge_budget=hedge_budget,
        refunds_winners=True,
        outlasts_stock_timeout=hedges or is_local,
    )


def hedge_or_reconnect(explicit: Layer, *, may_hedge: bool, only_at_spare: bool = False) -> Policy:
    """`may_hedge` if the request is repeatable, or `hedge=` has allowed a hedge of it.
    `only_at_spare` if all that it has allowed is a request to somewhere else."""
    get = explicit.get
    hedge_after, hedge_budget = get("hedge_after", inf), get("hedge_budget", 0.1)
    return Policy(
        causes=frozenset(("drop", "stall", "truncation") if get("reconnects") else ()),
        max_resends=get("reconnects", 0),
        max_attempts=get("max_attempts", inf),
        max_hedges=1 if may_hedge and hedge_after != inf and hedge_budget else 0,
        hedge_targets=("spare",) if only_at_spare else ("first", "spare"),
        hedge_after=hedge_after,
        hedge_budget=hedge_budget,
    )
