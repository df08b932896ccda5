"""Turns a request into a supervised call, and ends it unsent if it is not to be sent."""

from __future__ import annotations

import logging
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from .._core.attempt import Attempt
from .._core.call import Call
from .._core.limits import Limits, is_local
from .._core.probes import ProbeTally
from .._hooks import EventHook
from .._network.pool import Lease
from .._policy import hedging, scope
from .._request.body import RequestBody
from .._request.info import RequestInfo, describe_request
from .._request.repeatable import is_repeatable
from .._runtime import clock
from .._runtime.loops import Loop
from .._settings import check
from .._status import EventType
from .._watchdog.monitor import Monitor
from .._watchdog.supervisor import supervisor
from .library import header_fields
from .registry import EVERY_TRANSPORT
from .state import TransportState
from .timeouts import Timeouts

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("httpx_liveness")


class Admission:
    """A call that has been worked out from its request, and has yet to start. For its owner."""

    def __init__(
        self,
        state: TransportState,
        request: httpx.Request,
        body: RequestBody,
        sender: object,
        chosen: Timeouts,
    ) -> None:
        """`sender` is the thread or the task. `chosen` are the timeouts that are not stock."""
        headers = header_fields(request.headers.raw)
        self._state, self._scopes = state, scope.entered.get()
        info, name = describe_request(request, headers, body), request.url.host

        layers = scope.layers(self._scopes)
        if (own := request.extensions.get("liveness")) is not None:
            layers.append(check(own, 'extensions["liveness"]'))
        limits = Limits(
            state.precedence.explicit(name, info.model, layers),
            local=state.is_unix or is_local(name),
            wants_stream=info.wants_stream,
            is_subscription=info.is_subscription,
            is_resumed=info.is_resumed,
            is_replayable=body.content is not None,
            client_connect=chosen.get("connect") is not None,
            client_read=chosen.get("read"),
        )

        self.may_repeat = limits.hedge_after != inf and is_repeatable(info, body)
        """Whether it may be hedged without a word from `hedge=`."""

        retry_count = headers.get(b"x-stainless-retry-count")
        chain = state.chains.link(sender, request, body.content, retry_count, clock.with_sleep())
        self._previous = chain.last
        self.call = Call(
            new_attempt(state, request, info, limits),
            limits,
            partial(_on_event, state, scope.hooks(self._scopes)),
            number=chain.attempt,
            previous=self._previous,
        )
        chain.add(self.call)
        total = scope.nearest_total(self._scopes) if self._scopes else None
        self.monitor = Monitor(self.call, supervisor.ring, state.options.budget, total)

    def start(self, owner: object, loop: Loop | None) -> None:
        """The call is closed when `owner` is collected, or `loop` is closed."""
        state, call, previous = self._state, self.call, self._previous
        self._previous = None
        call.start()  # First, so that nobody who finds the call can end it before it has started.
        if not supervisor.add(self.monitor, owner, (EVERY_TRANSPORT, state, *self._scopes), loop):
            logger.warning("cannot start a thread, so this call has no limits until one starts")
        state.note_newest(call)

        scope.apply_aborts(self._scopes, call)
        verdict = previous and previous.verdict
        if verdict and verdict.outcome in ("deadline_exceeded", "aborted"):
            call.finish(verdict)
        elif previous or self._scopes:
            self.monitor.check_ceiling(call.started_at)
        if not call.verdict and (refusal := state.breaker.refusal(call, call.started_at)):
            call.enforce(refusal)


def new_attempt(
    state: TransportState,
    request: httpx.Request,
    info: RequestInfo,
    limits: Limits,
    *,
    fresh: bool = False,
) -> Attempt:
    lease = Lease(state.pool, state.routes.for_call(request).for_url(request.url), fresh=fresh)
    if limits.probe_interval == inf:
        return Attempt(info, lease)
    obtain = partial(state.prober.obtain, request, info, limits.probe_timeout)
    return Attempt(info, lease, ProbeTally(limits, obtain))


def _on_event(
    state: TransportState,
    hooks: tuple[EventHook, ...],
    kind: EventType,
    call: Call,
    detail: str | None,
) -> None:
    state.reporter.report(kind, call, detail, hooks)
    if kind == "limit_exceeded":
        for verdict in list(call.exceeded.values()):
            if verdict.outcome == "stalled":
                state.breaker.record(call, verdict, clock.with_sleep())
    elif kind == "call_finished" and call.verdict:
        if call.verdict.outcome == "completed" and call.limits.hedge_after != inf:
            hedging.learn(call.attempt)
        state.breaker.record(call, call.verdict, clock.with_sleep())
        supervisor.remove(call)  # Last: while it is listed, a scan can run all this again.
