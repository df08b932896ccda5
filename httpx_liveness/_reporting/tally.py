"""Counts calls as a program sees them, for `report` and for the line that `run` prints at exit.

An SDK's retry and a redirect are calls of their own to a transport, but the program made just one.
So the whole chain counts once, by how its last call ended.
"""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from typing import NamedTuple, get_args

from .._status import CallStatus, Outcome
from .._text import counted

MOST_CHAINS = 20_000
"""How many failed calls and redirects are remembered, in case another call continues them."""

_OUTCOMES = frozenset(get_args(Outcome))
_CAUSE = re.compile("|".join([*_OUTCOMES, "slow", "http_[1-9][0-9][0-9]"]))


def has_failed(call: CallStatus) -> bool:
    """Whether it has ended in an error, or with an error's status."""
    is_error = call.state not in ("completed", "closed") or (call.status_code or 0) >= 400
    return is_error and not call.active


def _was_given_up(call: CallStatus, *, is_from_old_ledger: bool) -> bool:
    """Whether the caller left before it had any of an answer, as when its own timeout fired."""
    if call.state != "closed":
        return False
    if is_from_old_ledger:  # Those of 0.1.0 and 0.2.0 have no `served_by`.
        return call.status_code is None
    return call.served_by is None or (call.model is not None and call.first_output_seconds is None)


def outcome_of(call: CallStatus) -> str:
    """A ledger may hold any text here, and there must be only a few kinds to count."""
    return call.state if call.state in _OUTCOMES else "other"


def rescued_from(call: CallStatus) -> str | None:
    """What went wrong first, if the call was not answered by its first attempt.

    Ledgers of 0.1.0 and 0.2.0 show that there was a later attempt, but not always why.
    """
    if call.rescued_from is not None:
        return call.rescued_from if _CAUSE.fullmatch(call.rescued_from) else "other"
    if call.hedge_won:
        return "slow"
    return "other" if call.attempt > 1 else None


def origin_of(call: CallStatus) -> str:
    """Where the program sent it."""
    return "/".join(call.endpoint.split("/", 3)[:3])


def spare_of(call: CallStatus) -> str | None:
    """The origin whose response the caller got, if the program had not sent the call there."""
    return None if call.served_by == origin_of(call) else call.served_by


class Tally:
    """How some calls ended. Only `Chains` changes it."""

    def __init__(self) -> None:
        self.answered = 0
        self.rescued: Counter[str] = Counter()
        """By what went wrong first."""
        self.lost = 0
        self.extra_requests = 0

    @property
    def calls(self) -> int:
        return self.answered + self.rescued.total() + self.lost

    def describe(self, noun: str) -> str:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in (+self.rescued).most_common())
        rescued = f"{self.rescued.total():,} rescued" + (f" ({causes})" if causes else "")
        return (
            f"{counted(self.calls, noun)}: {self.answered:,} answered, {rescued}, "
            f"{self.lost:,} lost; {counted(self.extra_requests, 'extra request')}"
        )


class _Chain(NamedTuple):
    """What a chain has been counted as so far."""

    tally: Tally
    is_lost: bool
    first_failure: str | None

    def add_to_tally(self, times: int) -> None:
        if self.is_lost:
            self.tally.lost += times
        elif self.first_failure:
            self.tally.rescued[self.first_failure] += times
        else:
            self.tally.answered += times


class Chains:
    """Counts each ended call at once, and takes that back if a later call continues it.

    So a tally is right at any moment, and needs no word that a chain is over. One thread uses it.
    """

    def __init__(self) -> None:
        self._may_continue: OrderedDict[int, _Chain] = OrderedDict()
        """By the hash of the first call's id, since a ledger's ids may be of any length."""

    def add(self, call: CallStatus, first_call_id: str | None, tally: Tally) -> None:
        """`tally` is the one to count in, unless the chain's first call was counted in another."""
        key, status = hash(first_call_id or call.call_id), call.status_code or 0
        earlier = self._may_continue.pop(key, None)
        if earlier:
            earlier.add_to_tally(-1)
            tally = earlier.tally
        # The first request of a retry is an extra one, but that of a redirect's next hop is not.
        is_retry = earlier is not None and earlier.is_lost
        tally.extra_requests += call.requests_sent if is_retry else max(0, call.requests_sent - 1)

        is_lost = has_failed(call) or _was_given_up(call, is_from_old_ledger=first_call_id is None)
        if earlier and earlier.first_failure:
            failure: str | None = earlier.first_failure
        elif is_lost:
            failure = f"http_{status}" if 400 <= status < 1000 else outcome_of(call)
        else:
            failure = rescued_from(call)
        chain = _Chain(tally, is_lost, failure)
        chain.add_to_tally(1)
        if is_lost or 300 <= status < 400:
            self._may_continue[key] = chain
            if len(self._may_continue) > MOST_CHAINS:
                self._may_continue.popitem(last=False)
