"""Turns a request into a supervised call, and ends it unsent if it is not to be sent."""

from __future__ import annotations

import logging
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from .. import _clock
from .._hedging import policy
from .._hooks import EventHook
from .._limits import Limits, is_local
from .._network.loops import Loop
from .._network.pool import Lease
from .._settings import check
from .._status import EventType
from .._supervision import scope
from .._supervision.attempt import Attempt, Subject
from .._supervision.call import Call
from .._supervision.monitor import Monitor
from .._supervision.probes import ProbeTally
from .._supervision.supervisor import supervisor
from .directory import EVERY_TRANSPORT
from .library import header_fields
from .purpose import subject_of
from .request_body import RequestBody
from .shared import Shared
from .timeouts import Timeouts

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("httpx_liveness")


class Admission:
    """A call that has been worked out from its request, and has yet to start. For its owner."""

    def __init__(
        self,
        shared: Shared,
        request: httpx.Request,
        body: RequestBody,
        sender: object,
        chosen: Timeouts,
    ) -> None:
        """`sender` is the thread or the task. `chosen` are the timeouts that are not stock."""
        headers = header_fields(request.headers.raw)
        self._shared, self._scopes = shared, scope.entered.get()
        subject, name = subject_of(request, headers, body), request.url.host

        layers = scope.layers(self._scopes)
        if (own := request.extensions.get("liveness")) is not None:
            layers.append(check(own, 'extensions["liveness"]'))
        limits = Limits(
            shared.precedence.explicit(name, subject.model, layers),
            local=shared.is_unix or is_local(name),
            wants_stream=subject.wants_stream,
            is_subscription=subject.is_subscription,
            is_resumed=subject.is_resumed,
            is_replayable=body.content is not None,
            client_connect=chosen.get("connect") is not None,
            client_read=chosen.get("read"),
        )

        is_model_post = subject.method == "POST" and subject.dialect and subject.model
        self.may_repeat = bool(
            limits.hedge_after != inf and is_model_post and not body.has_side_effects()
        )
        """Whether it may be hedged without a word from `hedge=`."""

        retry_count = headers.get(b"x-stainless-retry-count")
        chain = shared.chains.link(sender, request, body.content, retry_count, _clock.with_sleep())
        self._previous = chain.last
        self.call = Call(
            new_attempt(shared, request, subject, limits),
            limits,
            partial(_on_event, shared, scope.hooks(self._scopes)),
            number=chain.attempt,
            previous=self._previous,
        )
        chain.add(self.call)
        total = scope.nearest_total(self._scopes) if self._scopes else None
        self.monitor = Monitor(self.call, supervisor.ring, shared.options.budget, total)

    def start(self, owner: object, loop: Loop | None) -> None:
        """The call is closed when `owner` is collected, or `loop` is closed."""
        shared, call, previous = self._shared, self.call, self._previous
        self._previous = None
        call.start()  # First, so that nobody who finds the call can end it before it has started.
        if not supervisor.add(self.monitor, owner, (EVERY_TRANSPORT, shared, *self._scopes), loop):
            logger.warning("cannot start a thread, so this call has no limits until one starts")
        shared.note_newest(call)

        scope.apply_aborts(self._scopes, call)
        verdict = previous and previous.verdict
        if verdict and verdict.outcome in ("deadline_exceeded", "aborted"):
            call.finish(verdict)
        elif previous or self._scopes:
            self.monitor.check_ceiling(call.started_at)
        if not call.verdict and (refusal := shared.breaker.refusal(call, call.started_at)):
            call.enforce(refusal)


def new_attempt(
    shared: Shared, request: httpx.Request, subject: Subject, limits: Limits, *, fresh: bool = False
) -> Attempt:
    lease = Lease(shared.pool, shared.routes.for_url(request.url), fresh=fresh)
    if limits.probe_interval == inf:
        return Attempt(subject, lease)
    obtain = partial(shared.prober.obtain, request, subject, limits.probe_timeout)
    return Attempt(subject, lease, ProbeTally(limits, obtain))


def _on_event(
    shared: Shared, hooks: tuple[EventHook, ...], kind: EventType, call: Call, detail: str | None
) -> None:
    shared.reporter.report(kind, call, detail, hooks)
    if kind == "limit_exceeded":
        for verdict in list(call.exceeded.values()):
            if verdict.outcome == "stalled":
                shared.breaker.record(call, verdict, _clock.with_sleep())
    elif kind == "call_finished" and call.verdict:
        if call.verdict.outcome == "completed" and call.limits.hedge_after != inf:
            policy.learn(call.attempt)
        shared.breaker.record(call, call.verdict, _clock.with_sleep())
        supervisor.remove(call)  # Last: while it is listed, a scan can run all this again.
