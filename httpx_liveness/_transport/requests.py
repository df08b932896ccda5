"""The requests that a call's attempts send, and what comes of each."""

from __future__ import annotations

import calendar
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from .._core.attempt import Attempt
from .._core.limits import Limits
from .._core.probes import ProbeTally
from .._core.recovery import Plan
from .._network.pool import Lease
from .._request.body import RequestBody
from .._request.info import RequestInfo, describe_request
from .hedge_request import hedge_request
from .library import header_fields, library_of
from .state import TransportState

if TYPE_CHECKING:
    import httpx

FIRST = Plan()
_SIGNATURE_SECONDS = 240.0  # AWS refuses a signature at five minutes, and clocks differ.

logger = logging.getLogger("httpx_liveness")


class Reply:
    """What has come of one attempt. It belongs to that attempt's reader.

    The supervisor holds every attempt, and an exception's traceback holds the caller's frames. So
    what must go when the caller lets go of it is kept here, and not in the attempt.
    """

    response: httpx.Response | None = None
    """The stock transport's."""
    stream: httpx.SyncByteStream
    chunks: Iterator[bytes] = iter(())
    async_stream: httpx.AsyncByteStream
    async_chunks: AsyncIterator[bytes] | None = None
    error: Exception | None = None
    """What the stock transport raised, unless that was only because we had cut the connection."""
    _held: deque[bytes] | None = None
    _is_dropped = False

    def __init__(self, attempt: Attempt, request: httpx.Request, plan: Plan) -> None:
        self.attempt = attempt
        self.request = request
        self.plan = plan

    def hold(self, chunk: bytes) -> None:
        """Take a chunk that the caller is not to have yet."""
        if chunk:
            attempt = self.attempt
            attempt.deliver(chunk)
            held = self._held = self._held or deque()
            held.append(chunk)
            attempt.held_bytes += len(chunk)
            attempt.resume()

    def next_held(self) -> bytes | None:
        if self._is_dropped or not self._held:
            return None
        chunk = self._held.popleft()
        self.attempt.held_bytes -= len(chunk)
        return chunk

    def drop_held(self) -> None:
        """This is for good. A hedge's thread may be about to hold one more chunk, and the caller
        would otherwise get that without those before it."""
        self._is_dropped = True
        self._held, self.attempt.held_bytes = None, 0


class Requests:
    """The caller's own request, and the one that `hedge=` makes of it.

    The latter is *the spare* if it goes to another origin or model. Otherwise it is only the form
    that hedges take. Any of the call's readers may use this, and at worst two ask `hedge=` at once.
    """

    may_hedge = True
    """False once `hedge=` has declined."""
    _made: tuple[httpx.Request, RequestInfo] | None = None

    def __init__(
        self, state: TransportState, request: httpx.Request, info: RequestInfo, limits: Limits
    ) -> None:
        self._state = state
        self._own = (request, info)
        self._limits = limits
        self._routes = state.routes.for_call(request)

    def new_reply(self, plan: Plan) -> Reply:
        is_made = plan.to_spare or (plan.is_hedge and not self._has_spare)
        request, info = self._made if self._made and is_made else self._own
        state, limits, probes = self._state, self._limits, None
        # An idle connection to where an attempt has just failed may be as dead as that one was.
        lease = Lease(state.pool, self._routes.for_url(request.url), fresh=plan is not FIRST)
        if limits.probe_interval < inf:
            probe = partial(state.prober.obtain, request, info, self._routes, limits.probe_timeout)
            probes = ProbeTally(limits, probe)
        return Reply(Attempt(info, lease, probes, is_hedge=plan.is_hedge), request, plan)

    def ask_for_hedge(self) -> bool:
        """Run `hedge=`, unless it has already answered. Returns `may_hedge`."""
        make, (request, _) = self._state.make_hedge, self._own
        if make and self.may_hedge and not self._made:
            self.may_hedge = False
            try:
                if made := hedge_request(request, library_of(request), make):
                    self._routes.for_url(made.url)  # It raises if we cannot guard that route.
                    body = RequestBody(library_of(made).body(made))
                    self._made = made, describe_request(made, header_fields(made.headers.raw), body)
                    self.may_hedge = True
            except Exception as error:  # Only its type: a message can quote a header.
                logger.warning("hedge= gave %s, so this call is not hedged", type(error).__name__)
        return self.may_hedge

    @property
    def _has_spare(self) -> bool:
        own, made = self._own[1], (self._made or self._own)[1]
        return (own.origin, own.model) != (made.origin, made.model)

    def valid_for(self, *, at_spare: bool) -> float:
        """For how many more seconds that request may be sent. `-inf` if there is none."""
        if not at_spare:
            return _signature_left(self._own[0])
        return _signature_left(self._made[0]) if self._made and self._has_spare else -inf


def _signature_left(request: httpx.Request) -> float:
    headers = request.headers
    if not headers.get("authorization", "").startswith("AWS4-"):
        return inf
    try:
        signed_at = calendar.timegm(time.strptime(headers.get("x-amz-date", ""), "%Y%m%dT%H%M%SZ"))
    except ValueError:  # Its age cannot be told, so it may be too old.
        return -inf
    return signed_at + _SIGNATURE_SECONDS - time.time()
