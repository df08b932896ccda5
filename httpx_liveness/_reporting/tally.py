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


def is_lost(call: CallStatus, first_call_id: str | None) -> bool:
    return has_failed(call) or _was_given_up(call, is_from_old_ledger=first_call_id is None)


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


def spare_of(call: CallStatus) -> tuple[str, str | None] | None:
    """The origin and model whose response the caller got, if that was a spare's."""
    if call.served_by is None or (call.served_by == origin_of(call) and not call.served_model):
        return None
    return call.served_by, call.served_model or call.model


def _with_causes(calls: Counter[str], word: str) -> str:
    """Such as `3 lost (2 stalled, 1 http_429)`, or `3 lost (stalled)` if there is one cause."""
    calls = +calls
    causes = [f"{count:,} {cause}" for cause, count in calls.most_common()]
    listed = ", ".join(causes if len(calls) > 1 else calls)
    return f"{calls.total():,} {word}" + (f" ({listed})" if calls else "")


class Tally:
    """How some calls went. Only `Chains` changes it."""

    def __init__(self) -> None:
        self.answered: Counter[str] = Counter()
        self.rescued: Counter[str] = Counter()
        """By what went wrong first."""
        self.lost: Counter[str] = Counter()
        """By what went wrong last."""
        self.in_flight = 0
        self.extra_requests = 0
        """Those that may be billed, beyond one for each call."""
        self.requests_refused = 0
        self.answered_by_spare = 0
        self.stopped_at_length = 0

    @property
    def ended(self) -> int:
        return self.answered.total() + self.rescued.total() + self.lost.total()

    def describe(self, noun: str) -> str:
        def if_any(count: int, words: str) -> str:
            return words.format(f"{count:,}") if count else ""

        return (
            f"{counted(self.ended + self.in_flight, noun)}: {self.answered.total():,} answered, "
            f"{_with_causes(self.rescued, 'rescued')}, {_with_causes(self.lost, 'lost')}"
            + if_any(self.in_flight, ", {} still in flight")
            + f"; {counted(self.extra_requests, 'extra request')}"
            + if_any(self.requests_refused, ", {} refused")
            + if_any(self.answered_by_spare, "; {} answered by a spare")
            + if_any(self.stopped_at_length, "; {} stopped at a length limit")
        )


class _Chain(NamedTuple):
    """What is remembered of a chain that another call may continue."""

    tally: Tally
    counted_in: Counter[str]
    counted_as: str
    first_failure: str | None
    is_next_request_extra: bool
    """Not after a redirect, nor if every request so far was refused, and so cost nothing."""


class Chains:
    """Counts each call at once, and takes that back if a later call continues it.

    So a tally is right at any moment, and needs no word that a chain is over. One thread at a time
    uses it.
    """

    def __init__(self) -> None:
        self._may_continue: OrderedDict[int, _Chain] = OrderedDict()
        """By the hash of the first call's id, since a ledger's ids may be of any length."""

    def add(self, call: CallStatus, first_call_id: str | None, tally: Tally) -> None:
        """`tally` is the one to count in, unless the chain's first call was counted in another.

        A call that is still active must be the last of its chain to be added.
        """
        key, status = hash(first_call_id or call.call_id), call.status_code or 0
        first_failure, is_extra = None, False
        if earlier := self._may_continue.pop(key, None):
            earlier.counted_in[earlier.counted_as] -= 1
            tally, first_failure = earlier.tally, earlier.first_failure
            is_extra = earlier.is_next_request_extra
        billable = max(0, call.requests_sent - call.requests_refused)
        tally.extra_requests += billable if is_extra else max(0, billable - 1)
        tally.requests_refused += call.requests_refused
        if call.active:
            tally.in_flight += 1
            return

        was_lost = is_lost(call, first_call_id)
        if was_lost:
            cause = f"http_{status}" if 400 <= status < 1000 else outcome_of(call)
            counted_in, first_failure = tally.lost, first_failure or cause
        else:
            first_failure = first_failure or rescued_from(call)
            cause = first_failure or ""
            counted_in = tally.rescued if cause else tally.answered
            tally.answered_by_spare += spare_of(call) is not None
            tally.stopped_at_length += call.stopped_at_length
        counted_in[cause] += 1
        if was_lost or 300 <= status < 400:
            was_only_refused = call.requests_refused > 0 and not (billable or is_extra)
            is_extra = was_lost and not was_only_refused
            self._may_continue[key] = _Chain(tally, counted_in, cause, first_failure, is_extra)
            if len(self._may_continue) > MOST_CHAINS:
                self._may_continue.popitem(last=False)
