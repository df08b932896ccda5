"""One request on its way through the transport, from its settings to the caller's response."""

from __future__ import annotations

import functools
import logging
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from .._core import policy, verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._core.limits import Limits, is_local
from .._core.policy import Policy
from .._core.race import State, new_race
from .._core.verdicts import Verdict
from .._errors import make_error
from .._hooks import EventHook
from .._policy import ambient, scope
from .._policy.finishes import Finishes
from .._request.body import RequestBody
from .._request.info import describe_request
from .._request.repeatable import why_unrepeatable
from .._runtime import clock
from .._runtime.loops import Loop
from .._settings import Layer, check
from .._status import EventType
from .._text import printable
from .._watchdog.monitor import Monitor
from .._watchdog.supervisor import supervisor
from .library import header_fields, library_of
from .registry import EVERY_TRANSPORT, Extensions
from .requests import Outgoing, Requests
from .state import TransportState

if TYPE_CHECKING:
    import httpx

_SMALL_BODY = 64 * 1024

logger = logging.getLogger("httpx_liveness")


class Exchange:
    """The owner's side of a call. Only the owner writes to it, and a helper may read it.

    The response's body holds the last reference to it, so when it is collected, nobody can read
    or close the call any more.
    """

    def __init__(self, state: TransportState, request: httpx.Request, sender: object) -> None:
        """`sender` is the caller's thread or task."""
        self.state = state
        self.request = request
        self.library = library = library_of(request)
        headers, body = header_fields(request.headers.raw), RequestBody(library.body(request))
        info, host = describe_request(request, headers, body), request.url.host
        self.has_small_body = 0 < len(body.content or b"") <= _SMALL_BODY

        self._scopes = scopes = scope.entered.get()
        layers = scope.layers(scopes) if scopes else []
        if (own := request.extensions.get("liveness")) is not None:
            layers.append(check(own, 'extensions["liveness"]'))
        explicit = state.precedence.explicit(host, info.model, layers)
        local = state.is_unix or is_local(host)

        asked = request.extensions.get("timeout") or {}
        chosen = library.chosen_timeouts(asked)
        self._keeps_timeouts = state.keeps_timeouts or not explicit.get("enforce", True)
        self.timeouts = dict(asked) if self._keeps_timeouts else chosen
        """Those that the attempts are sent with."""
        self._asked_read = asked.get("read")
        limits = Limits(
            explicit,
            info,
            local=local,
            client_connect=chosen.get("connect") is not None,
            client_read=chosen.get("read"),
            lifts_read=self._asked_read != self.timeouts.get("read"),
        )

        retry_count = headers.get(b"x-stainless-retry-count")
        now = clock.with_sleep()
        chain = state.chains.link(sender, request, body.content, retry_count, now)
        self.places, previous = chain.places, chain.last
        self.requests = Requests(
            state, Outgoing(request, info, headers), limits, explicit.get("spare")
        )
        attempt = self.requests.new_attempt(self.requests.own)
        race = None
        if body.content is not None and not policy.SETTINGS.isdisjoint(explicit):
            race = self._new_race(explicit, body, previous, attempt.began, is_local=local)
        self.is_read_timeout_lifted = False
        if race and race.policy.outlasts_stock_timeout and chosen.get("read") is None:
            self.is_read_timeout_lifted = self.timeouts.get("read") is not None and not local
            self.timeouts["read"] = None

        listener = partial(_on_event, state, scope.hooks(scopes) if scopes else ())
        self.call = chain.last = Call(
            attempt,
            limits,
            listener,
            race=race,
            number=chain.attempt,
            previous=previous,
            started_at=now,
        )
        self._is_continuation = previous is not None
        self._inherited = self._verdict_to_inherit(previous, body) if previous else None
        total = scope.nearest_total(scopes) if scopes else None
        self.monitor = Monitor(self.call, supervisor.ring, state.options.budget, total)

    def _new_race(
        self,
        explicit: Layer,
        body: RequestBody,
        previous: Call | None,
        began: float,
        *,
        is_local: bool,
    ) -> State | None:
        """None for a call that is sent once, and holds nothing back."""
        requests, has_function = self.requests, self.state.make_hedge is not None
        chosen = self._policy_for(explicit, body, is_local=is_local)
        if not chosen.holds:
            return None
        return new_race(
            chosen,
            began,
            requests.own.valid_until(),
            may_have_spare=has_function or chosen.overflows,
            earlier=previous.race if previous else None,
        )

    def _policy_for(self, explicit: Layer, body: RequestBody, *, is_local: bool) -> Policy:
        requests, info = self.requests, self.requests.own.info
        reason = why_unrepeatable(info, body)
        if policy.wants_rescue(explicit, info):
            if reason:
                _say_it_is_sent_once(reason)
                return policy.SEND_ONCE
            return policy.rescue(
                explicit,
                is_local=is_local,
                has_spare_setting=requests.spare_setting is not None,
                has_somewhere_better=ambient.has_somewhere_better(),
            )
        preset = partial(policy.hedge_or_reconnect, explicit)
        if reason is None or not preset(may_hedge=True).max_hedges:
            return preset(may_hedge=True)
        if self.state.make_hedge is None:
            return preset(may_hedge=False)
        # Only `hedge=` can allow a hedge of this request. It is asked at once, so that a call that
        # it declines holds nothing back.
        spare = requests.find_spare()
        return preset(may_hedge=spare.may_hedge, only_at_spare=spare.valid_until is not None)

    def _verdict_to_inherit(self, previous: Call, body: RequestBody) -> Verdict | None:
        """SDKs retry whatever raises before they have an answer. That must not undo an abort or a
        ceiling, nor repeat a request with side effects because of an error that only we raise."""
        if (verdict := previous.verdict) is None:
            return None
        if verdict.outcome in ("deadline_exceeded", "aborted"):
            return verdict
        is_our_truncation = (
            verdict.outcome in ("truncated", "provider_error") and not verdict.is_whole
        )
        return verdict if is_our_truncation and why_unrepeatable(previous.info, body) else None

    @property
    def read_timeout(self) -> float:
        """The one that applies to held attempts, be it by cutting them or through a hedge."""
        return (
            self._asked_read if self.is_read_timeout_lifted else self.timeouts.get("read")
        ) or inf

    def start(self, loop: Loop | None = None) -> None:
        """List the call, and end it if it is not to be sent. It is closed with its `loop`."""
        state, call = self.state, self.call
        call.emit("call_started")  # First, so that nobody can find the call and end it before.
        if not supervisor.add(self.monitor, self, (EVERY_TRANSPORT, state, *self._scopes), loop):
            logger.warning("cannot start a thread, so this call has no limits until one starts")
            # Nothing of ours replaces the client's stock timeouts, so they must stay.
            self.timeouts.update(self.request.extensions.get("timeout") or {})
        state.newest = call

        if self._scopes:
            scope.apply_aborts(self._scopes, call)
        if self._inherited:
            call.finish(self._inherited)
        elif self._is_continuation or self._scopes:
            self.monitor.check_ceiling(call.started_at)
        if refusal := not call.verdict and state.breaker.refusal(call, call.started_at):
            call.enforce(refusal, call.attempt)

    # The caller's response.

    def respond(self, response: httpx.Response, attempt: Attempt, body: object) -> httpx.Response:
        """The stock transport's `response` to the attempt, around a body of ours."""
        call, status = self.call, response.status_code
        assert attempt.head is not None
        if self.is_read_timeout_lifted:  # No hedge can stand in for it any more.
            call.limits.read_timeout = self.read_timeout
            self.monitor.wake()
        call.respond(attempt.head)
        is_upgrade = status == 101 or (self.request.method == "CONNECT" and 200 <= status < 300)
        if is_upgrade:
            attempt.lease.hand_over()
        if is_upgrade or response.is_closed:  # A mock's response can come already read.
            call.end_attempt(attempt, verdicts.COMPLETED)
        response = self.library.response(response, self.state.library, body)
        if attempt.info.origin != call.info.origin:
            # The client would file the spare's cookies under the origin that it asked, and would
            # follow the spare's redirect with that origin's keys.
            response.headers.pop("set-cookie", None)
            response.headers.pop("location", None)
        response.extensions = Extensions(response.extensions, call)
        return response

    def follow_lowered_timeout(self) -> None:
        """After the headers, SDKs lower the read timeout of the request that they hold. On an
        error that bounds a body which nobody needs. On a success it would kill a slow answer."""
        head = self.call.head
        if self._keeps_timeouts or (head and head.status >= 400):
            read = (self.request.extensions.get("timeout") or {}).get("read")
            if read != self._asked_read:
                self.timeouts["read"] = read

    # Errors.

    def raise_verdict_of(self, attempt: Attempt) -> None:
        """So that a tracer's span names the verdict, and not the connection that we have cut."""
        if verdict := attempt.verdict:
            raise self._error(verdict)

    def failure(self, stock_error: Exception | None = None) -> BaseException:
        """What the caller sees of a call that has failed."""
        verdict = self.call.verdict
        assert verdict is not None
        if stock_error and verdict.outcome in ("failed", "provider_error"):
            return self.library.error(stock_error, self.state.library)
        return self._error(verdict)

    def _error(self, verdict: Verdict) -> Exception:
        call, library = self.call, self.library
        if verdict.message is None:  # The caller closed the response, and somebody read on.
            verdict = verdicts.aborted(call.info.host, "its response was closed")
        message = verdict.message or ""
        if verdict.outcome == "failed":
            kind = library.ConnectTimeout if verdict.cause == "connect" else library.ReadTimeout
            return kind(message, request=self.request)
        outcome = "truncated" if verdict.outcome == "provider_error" else verdict.outcome
        error = make_error(outcome, library.name, message, call.status())
        error.request = self.request
        return error


@functools.lru_cache(maxsize=256)
def _say_it_is_sent_once(reason: str) -> None:
    logger.warning("a model call is sent only once, and not rescued: %s", printable(reason))


def _on_event(
    state: TransportState,
    hooks: tuple[EventHook, ...],
    kind: EventType,
    call: Call,
    detail: str | None,
) -> None:
    state.reporter.report(kind, call, detail, hooks)
    if kind == "limit_exceeded":
        for limit in list(call.exceeded.values()):
            if limit.outcome == "stalled":
                state.breaker.record(call, limit, clock.with_sleep())
    elif kind == "call_finished" and (verdict := call.verdict):
        if (attempt := call.attempt).progress.has_finish_reason:
            Finishes.of(attempt.info).seen += 1
        state.breaker.record(call, verdict, clock.with_sleep())
        supervisor.remove(call)  # Last: while it is listed, a scan can run all this again.
