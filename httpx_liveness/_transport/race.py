"""A first attempt, and the hedge that may join it: the decisions that sync and async share.

Each attempt is read by its own thread or task, which holds back what comes until it can tell
whether that is an answer. The first attempt's is the call's owner. It takes over the winner.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from .._hedging import policy
from .._supervision import verdicts
from .._supervision.attempt import Attempt, AttemptStopped
from .._supervision.monitor import Monitor
from . import request_body
from .admission import new_attempt
from .hedge_request import hedge_request
from .library import header_fields, library_of
from .purpose import purpose_of
from .shared import Shared

if TYPE_CHECKING:
    import httpx

MOST_HELD = 1024 * 1024
"""An attempt that has sent more than this without any output wins all the same."""

logger = logging.getLogger("httpx_liveness")


class Entrant(NamedTuple):
    attempt: Attempt
    request: httpx.Request


class Race:
    """Its fields never change. Who has won is the call's to say, under the call's lock."""

    def __init__(
        self,
        shared: Shared,
        monitor: Monitor,
        delay: float,
        make_request: Callable[[], httpx.Request | None],
    ) -> None:
        self._shared = shared
        self._monitor = monitor
        self._call = monitor.call
        self._first = monitor.call.attempt
        self._delay = delay
        self._make_request = make_request

    # For the first attempt's reader.

    def begin(
        self, start: Callable[[Callable[[], None]], object], work: Callable[[], None]
    ) -> None:
        """When the delay is over, the supervisor has `start` run `work` in the caller's context."""
        context = contextvars.copy_context()
        self._monitor.plan_hedge(self._delay, partial(start, partial(context.run, work)))

    def first_is_in(self) -> bool:
        """It has been read as far as need be, or has failed. True if the hedge must be awaited."""
        first = self._first
        first.pause()
        self._monitor.call_off_hedge()
        return self._call.report_first(first, is_good=not first.verdict and _wins(first))

    # For the hedge's.

    def enter_hedge(self) -> Entrant | None:
        """None if there is to be no hedge after all."""
        call, shared = self._call, self._shared
        self._first.catch_up()
        if call.state != "running" or self._first.first_output:
            return None
        if (request := self._make_request()) is None:
            return None
        body = library_of(request).body(request)
        subject = purpose_of(request, header_fields(request.headers.raw), body).subject
        hedge = new_attempt(shared, request, subject, call.limits, fresh=True)
        account = (call.subject.origin, call.limits.hedge_budget)
        if hedge.lease.take_free_slot() and policy.budget.spend(*account):
            if call.add_hedge(self._first, hedge):
                self._monitor.attempt_began()
                return Entrant(hedge, request)
            policy.budget.refund(*account)
        hedge.lease.release()
        return None

    def hedge_is_in(self, hedge: Attempt, *, has_failed: bool) -> bool:
        """True if it has won. Otherwise it has been cut."""
        hedge.pause()
        if not (has_failed or hedge.verdict) and _wins(hedge) and self._call.prefer_hedge():
            return True
        self._call.end_attempt(hedge, verdicts.DROPPED)
        return False


def hold(attempt: Attempt, chunk: bytes | None) -> bool:
    """Take an attempt's next chunk, or None at its end. True if another is needed."""
    if chunk is not None:
        with contextlib.suppress(AttemptStopped):  # The race's end finds the verdict.
            attempt.hold(chunk)
        return must_hold(attempt)
    if attempt.meter:
        attempt.meter.end()
    return False


def must_hold(attempt: Attempt) -> bool:
    """Whether an attempt with headers has yet to show what it is worth."""
    attempt.catch_up()
    is_ok = attempt.head is not None and attempt.head.status == 200 and not attempt.verdict
    return is_ok and not attempt.first_output and attempt.bytes_received <= MOST_HELD


def _wins(attempt: Attempt) -> bool:
    """An overloaded provider sends a 200 and an error, which must not beat a slow answer."""
    return attempt.has_good_output or (
        attempt.bytes_received > MOST_HELD and not attempt.first_output
    )


def plan_race(shared: Shared, monitor: Monitor, request: httpx.Request) -> Race | None:
    """For the call's present attempt. None if it cannot be hedged, and so holds nothing back."""
    call = monitor.call
    subject, limits = call.subject, call.limits
    if limits.hedge_after == inf or call.hedge:
        return None
    if not call.reconnects:
        policy.budget.earn(subject.origin, limits.hedge_budget)
    if (delay := policy.delay(subject, limits)) == inf:
        return None
    body = library_of(request).body(request) or b""
    is_model_post = subject.method == "POST" and subject.dialect and subject.model
    if is_model_post and not request_body.has_side_effects(body):
        return Race(shared, monitor, delay, partial(_second_request, shared, request))
    # Only `hedge=` can allow it, and is asked at once, so that a no costs the call nothing.
    second = _second_request(shared, request) if shared.make_hedge else None
    return None if second is None else Race(shared, monitor, delay, lambda: second)


def _second_request(shared: Shared, request: httpx.Request) -> httpx.Request | None:
    if shared.make_hedge is None:
        return request
    try:
        return hedge_request(request, library_of(request), shared.make_hedge)
    except Exception as error:  # Only its type: a message can quote a header.
        logger.warning("hedge= gave %s, so this call is not hedged", type(error).__name__)
        return None
