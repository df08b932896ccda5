"""The requests that a call's attempts send: the caller's own, and the spare's."""

from __future__ import annotations

import calendar
import logging
import time
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from .._core.attempt import Attempt
from .._core.events import SpareKnown, Target
from .._core.limits import Limits
from .._core.probes import ProbeTally
from .._network.pool import Lease
from .._request.body import RequestBody
from .._request.info import RequestInfo, describe_request
from .._runtime import clock
from .._settings import Spare
from .hedge_request import hedge_request
from .library import header_fields, library_of
from .spare import request_for
from .state import TransportState

if TYPE_CHECKING:
    import httpx

_SIGNATURE_SECONDS = 240.0  # AWS refuses a signature at five minutes, and clocks differ.

logger = logging.getLogger("httpx_liveness")


class Outgoing(NamedTuple):
    """A request, and what is known of it."""

    request: httpx.Request
    info: RequestInfo
    headers: dict[bytes, bytes]

    def valid_until(self) -> float:
        """When its signature will be too old, by `clock.awake`."""
        if not self.headers.get(b"authorization", b"").startswith(b"AWS4-"):
            return inf
        try:
            signed_at = time.strptime(
                self.headers.get(b"x-amz-date", b"").decode(), "%Y%m%dT%H%M%SZ"
            )
        except ValueError:  # Its age cannot be told, so it may be too old.
            return -inf
        return clock.awake() + calendar.timegm(signed_at) + _SIGNATURE_SECONDS - time.time()


class Requests:
    """One thread at a time runs `find_spare`, and any may use the result afterwards.

    What `hedge=` makes is the spare only if it goes to another origin or model. Otherwise it is
    just the form that hedges take.
    """

    _has_run_function = False
    _spare: Outgoing | None = None
    _for_hedges: Outgoing | None = None

    def __init__(
        self, state: TransportState, own: Outgoing, limits: Limits, spare: Spare | None
    ) -> None:
        self._state = state
        self._limits = limits
        may_leave_origin = bool(spare or state.make_hedge or state.prober.may_leave_origin)
        self._routes = state.routes.for_call(own.request, may_leave_origin=may_leave_origin)
        self.own = own
        self.spare_setting = None if state.make_hedge else spare
        """A `hedge=` function takes its place."""

    def to(self, target: Target, *, is_hedge: bool = False) -> Outgoing:
        made = self._spare if target == "spare" else self._for_hedges if is_hedge else None
        return made or self.own

    def new_attempt(
        self, outgoing: Outgoing, *, is_hedge: bool = False, fresh: bool = False
    ) -> Attempt:
        """`fresh` asks for a connection that has not been used."""
        (request, info, _), state, limits = outgoing, self._state, self._limits
        lease = Lease(state.pool, self._routes.for_url(request.url), fresh=fresh)
        probes = None
        if limits.probe_interval < inf:
            probe = partial(state.prober.obtain, request, info, self._routes, limits.probe_timeout)
            probes = ProbeTally(limits, probe)
        return Attempt(info, lease, probes, is_hedge=is_hedge)

    def find_spare(self) -> SpareKnown:
        """This runs the user's `hedge=`, if there is one, and so may take a while."""
        request, own, _ = self.own
        library, function = library_of(request), self._state.make_hedge
        if function and not self._has_run_function:
            self._has_run_function = True
            made = self._make("hedge=", partial(hedge_request, request, library, function))
            if made and (made.info.origin, made.info.model) == (own.origin, own.model):
                self._for_hedges = made
            else:
                self._spare = made
        elif setting := self.spare_setting:
            self._spare = self._make("spare", partial(request_for, setting, request, library))
        spare = self._spare
        has_declined = function is not None and not (spare or self._for_hedges)
        return SpareKnown(spare.valid_until() if spare else None, may_hedge=not has_declined)

    def _make(self, name: str, make: Callable[[], httpx.Request | None]) -> Outgoing | None:
        try:
            if (request := make()) is None:
                return None
            self._routes.for_url(request.url)  # It raises if we cannot guard that route.
            headers, body = header_fields(request.headers.raw), library_of(request).body(request)
            return Outgoing(request, describe_request(request, headers, RequestBody(body)), headers)
        except Exception as error:  # Only its type is logged, since a message can quote a header.
            logger.warning(
                "%s gave %s, so it is not used for this call", name, type(error).__name__
            )
            return None
