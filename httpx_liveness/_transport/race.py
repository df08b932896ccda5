"""A first attempt, and the hedge that may join it: the decisions that sync and async share.

Each attempt is read by its own thread or task, which holds back what comes until it can tell
whether that is an answer. The first attempt's is the call's owner. It takes over the winner.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from .._core import verdicts
from .._core.attempt import Attempt, AttemptStopped
from .._policy import hedging
from .._progress.bodies import SSE
from .._request.body import RequestBody
from .._request.info import describe_request
from .._watchdog.monitor import Monitor
from .admission import Admission, new_attempt
from .hedge_request import hedge_request
from .library import header_fields, library_of
from .state import TransportState

if TYPE_CHECKING:
    import httpx

MOST_HELD = 1024 * 1024
"""An attempt that has sent more than this without any output wins all the same."""

logger = logging.getLogger("httpx_liveness")


class Entrant(NamedTuple):
    """An attempt, and the request that it sends."""

    attempt: Attempt
    request: httpx.Request


class Race:
    """Only the hedge's reader writes to it. Who has won is the call's to say, under its lock."""

    def __init__(
        self,
        state: TransportState,
        monitor: Monitor,
        delay: float,
        make_request: Callable[[], httpx.Request | None],
    ) -> None:
        self._state = state
        self._monitor = monitor
        self._call = monitor.call
        self._first = monitor.call.attempt
        self._delay = delay
        self._make_request = make_request
        self._hedge: Attempt | None = None

    # For the first attempt's reader.

    @contextlib.contextmanager
    def hedged_by(self, launch: Callable[[contextvars.Context], object]) -> Iterator[None]:
        """If the delay ends inside, the supervisor calls `launch` with the caller's context."""
        try:
            self._monitor.plan_hedge(self._delay, partial(launch, contextvars.copy_context()))
            yield
        finally:
            self._monitor.call_off_hedge()

    def report_first(self) -> bool:
        """It has been read as far as need be, or has failed. True if the hedge must be awaited."""
        first = self._first
        first.pause()
        return self._call.report_first(first, is_good=not first.verdict and _wins(first))

    # For the hedge's, which must `report_hedge` whatever happens.

    def enter_hedge(self) -> Entrant | None:
        """None if there is to be no hedge after all."""
        call, state = self._call, self._state
        self._first.catch_up()
        if call.state != "running" or self._first.first_output:
            return None
        if (request := self._make_request()) is None:
            return None
        body = RequestBody(library_of(request).body(request))
        info = describe_request(request, header_fields(request.headers.raw), body)
        hedge = self._hedge = new_attempt(state, request, info, call.limits, fresh=True)
        account = (call.info.origin, call.limits.hedge_budget)
        if hedge.lease.take_free_slot() and hedging.budget.spend(*account):
            if call.add_hedge(self._first, hedge):
                self._monitor.attempt_began()
                return Entrant(hedge, request)
            hedging.budget.refund(*account)
        return None

    def report_hedge(self, *, has_failed: bool) -> bool:
        """True if it has won. Otherwise it has been cut."""
        if (hedge := self._hedge) is None:
            return False
        hedge.pause()
        if not (has_failed or hedge.verdict) and _wins(hedge) and self._call.prefer_hedge():
            return True
        self._call.end_attempt(hedge, verdicts.DROPPED)
        hedge.lease.release(reset=True)  # The call may never have heard of it.
        return False


class FailedBody:
    """What was held back of an attempt that then failed, and its error."""

    def __init__(self, chunks: list[bytes], error: Exception) -> None:
        self._chunks = chunks
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def hold(attempt: Attempt, chunk: bytes | None) -> None:
    """Take an attempt's next chunk, or None at its end."""
    if chunk is not None:
        with contextlib.suppress(AttemptStopped):  # The race's end finds the verdict.
            attempt.hold(chunk)
    elif attempt.progress:
        attempt.progress.end()


def must_hold(attempt: Attempt) -> bool:
    """Whether an attempt with headers has yet to show what it is worth."""
    attempt.catch_up()
    is_ok = attempt.head is not None and attempt.head.status == 200 and not attempt.verdict
    return is_ok and not attempt.first_output and not _wins(attempt)


def _wins(attempt: Attempt) -> bool:
    head, progress = attempt.head, attempt.progress
    if head is None or progress is None or head.status != 200:
        return False
    if attempt.first_output:
        return attempt.has_good_output  # An overloaded provider sends a 200 and an error.
    # A subscription may be quiet for ever, and `is_progress` may see no output in a whole answer.
    is_subscribed = attempt.info.is_subscription and head.media == SSE
    return is_subscribed or progress.finished or attempt.bytes_received > MOST_HELD


def plan_race(state: TransportState, admission: Admission, request: httpx.Request) -> Race | None:
    """For the call's present attempt. None if it cannot be hedged, and so holds nothing back."""
    call, monitor = admission.call, admission.monitor
    info, limits = call.info, call.limits
    if limits.hedge_after == inf or call.hedge or call.verdict:
        return None
    if not call.reconnects:
        hedging.budget.earn(info.origin, limits.hedge_budget)
    if (delay := hedging.delay(info, limits)) == inf:
        return None
    if admission.may_repeat:
        return Race(state, monitor, delay, partial(_second_request, state, request))
    # Only `hedge=` can allow it, and is asked at once, so that a no costs the call nothing.
    second = _second_request(state, request) if state.make_hedge else None
    return None if second is None else Race(state, monitor, delay, lambda: second)


def _second_request(state: TransportState, request: httpx.Request) -> httpx.Request | None:
    if state.make_hedge is None:
        return request
    try:
        return hedge_request(request, library_of(request), state.make_hedge)
    except Exception as error:  # Only its type: a message can quote a header.
        logger.warning("hedge= gave %s, so this call is not hedged", type(error).__name__)
        return None
