"""One request on its way through the transport: every decision that sync and async share.

The shells do the I/O. They take the `steps` that lead to a response, show here what came back,
and then `respond`.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from .._core import endings, policy, verdicts
from .._core.attempt import Attempt, AttemptStopped, MisleadingChunk
from .._core.call import Call
from .._core.head import read_head
from .._core.limits import Limits, is_local
from .._core.recovery import Tried
from .._core.verdicts import Verdict
from .._errors import make_error
from .._hooks import EventHook
from .._network.pool import POOL_REQUEST, PoolRequest
from .._policy import memory, scope
from .._policy.finishes import Finishes
from .._progress.body_progress import BodyProgress
from .._request.body import RequestBody
from .._request.info import describe_request
from .._request.repeatable import is_repeatable
from .._runtime import clock
from .._runtime.loops import Loop
from .._settings import Layer, check
from .._status import EventType
from .._watchdog.monitor import Monitor
from .._watchdog.supervisor import supervisor
from .early_reads import WatchedStream
from .history import History
from .library import header_fields, library_of
from .recovery_loop import RecoveryLoop, Shell, Step
from .registry import EVERY_TRANSPORT, Extensions
from .requests import FIRST, Reply, Requests
from .state import TransportState

if TYPE_CHECKING:
    import httpcore
    import httpx

_SMALL_BODY = 64 * 1024

Trace = Callable[[str, Mapping[str, object]], object]
"""httpcore's callback for each step of a request. An async one returns an awaitable."""

logger = logging.getLogger("httpx_liveness")


class Exchange:
    """The owner's side of a call. A hedge's reader may use the methods
    that are given a `Reply`, which write to nothing else.

    The response's body holds the last reference to it, so when it is collected, nobody can read
    or close the call any more.
    """

    _recovery: RecoveryLoop | None = None
    """None for a call that has one attempt and holds nothing back, which is most of them."""

    def __init__(self, state: TransportState, request: httpx.Request, sender: object) -> None:
        """`sender` is the caller's thread or task."""
        self._state = state
        self._request = request
        self.library = library = library_of(request)
        headers, body = header_fields(request.headers.raw), RequestBody(library.body(request))
        info, host = describe_request(request, headers, body), request.url.host
        self._has_small_body = 0 < len(body.content or b"") <= _SMALL_BODY

        self._scopes = scopes = scope.entered.get()
        layers = scope.layers(scopes) if scopes else []
        if (own := request.extensions.get("liveness")) is not None:
            layers.append(check(own, 'extensions["liveness"]'))
        explicit = state.precedence.explicit(host, info.model, layers)
        local = state.is_unix or is_local(host)

        asked = request.extensions.get("timeout") or {}
        chosen = library.chosen_timeouts(asked)
        self._keeps_timeouts = state.keeps_timeouts or not explicit.get("enforce", True)
        self._timeouts = dict(asked) if self._keeps_timeouts else chosen
        self._asked_read = asked.get("read")
        limits = Limits(
            explicit,
            info,
            local=local,
            client_connect=chosen.get("connect") is not None,
            client_read=chosen.get("read"),
            lifts_read=self._asked_read != self._timeouts.get("read"),
        )

        retry_count = headers.get(b"x-stainless-retry-count")
        chain = state.chains.link(sender, request, body.content, retry_count, clock.with_sleep())
        requests = Requests(state, request, info, limits)
        self.reply = requests.new_reply(FIRST)
        """The first attempt's, and from `respond` on that of the one which the caller gets."""
        listener = partial(_on_event, state, scope.hooks(scopes) if scopes else ())
        self._previous = chain.last
        self.call = chain.last = Call(
            self.reply.attempt, limits, listener, number=chain.attempt, previous=chain.last
        )
        total = scope.nearest_total(scopes) if scopes else None
        self._monitor = Monitor(self.call, supervisor.ring, state.options.budget, total)
        if body.content is not None and not policy.SETTINGS.isdisjoint(explicit):
            self._plan_recovery(explicit, requests, body, chain.tried, is_local=local)

    def _plan_recovery(
        self,
        explicit: Layer,
        requests: Requests,
        body: RequestBody,
        earlier: list[Tried],
        *,
        is_local: bool,
    ) -> None:
        repeatable = is_repeatable(self.call.info, body)
        resolve = partial(policy.policy_for, explicit, is_repeatable=repeatable, is_local=is_local)
        chosen = resolve(may_hedge=self._state.make_hedge is not None)
        # Only `hedge=` can allow this one, and is asked at once, so that a no holds nothing back.
        if chosen.max_hedges and not repeatable and not requests.ask_for_hedge():
            chosen = resolve(may_hedge=False)
        if chosen.max_hedges or chosen.max_resends:
            kind_of_error = self._state.library.kind_of_error
            history = History(self._monitor, chosen, requests, self.reply, earlier, kind_of_error)
            self._recovery = RecoveryLoop(history, self._timeouts.get("read"))

    # Sending.

    def start(self, loop: Loop | None = None) -> None:
        """List the call, and end it if it is not to be sent. It is closed with its `loop`."""
        state, call, previous = self._state, self.call, self._previous
        self._previous = None
        # First, so that nobody who finds the call can end it before it has started.
        call.start(holds=self._recovery is not None)
        if not supervisor.add(self._monitor, self, (EVERY_TRANSPORT, state, *self._scopes), loop):
            logger.warning("cannot start a thread, so this call has no limits until one starts")
            # Nothing of ours replaces the client's stock timeouts, so they must stay.
            self._timeouts.update(self._request.extensions.get("timeout") or {})
        state.newest = call

        if self._scopes:
            scope.apply_aborts(self._scopes, call)
        verdict = previous and previous.verdict
        if verdict and verdict.outcome in ("deadline_exceeded", "aborted"):
            call.finish(verdict)
        elif previous or self._scopes:
            self._monitor.check_ceiling(call.started_at)
        if refusal := not call.verdict and state.breaker.refusal(call, call.started_at):
            call.enforce(refusal, call.attempt)

    def steps(self, shell: Shell) -> Iterable[Step]:
        """What the owner has to do before it can `respond`."""
        return self._recovery.steps(shell) if self._recovery else (self.reply,)

    def outgoing(self, reply: Reply, trace: Trace) -> httpx.Request:
        """`trace` is the shell's callback for httpcore, which passes each step to `follow`."""
        attempt, request = reply.attempt, reply.request
        if attempt.verdict:
            raise AttemptStopped
        pool_request = PoolRequest(
            attempt.lease,
            attempt,
            trace,
            partial(self._watch, attempt),
            partial(self._explain, attempt),
            caller_traces="trace" in self._request.extensions,
            has_small_body=self._has_small_body,
        )
        extensions = {**request.extensions, "timeout": self._timeouts, POOL_REQUEST: pool_request}
        return self._state.library.request(request, extensions)

    def follow(self, attempt: Attempt, step: str, info: Mapping[str, object]) -> Trace | None:
        """Take the phase from httpcore's trace. Returns the caller's own trace callback, if any."""
        if step.endswith(".send_request_headers.started"):
            method = cast("httpcore.Request", info["request"]).method
            is_tunnel = method == b"CONNECT" and self._request.method != "CONNECT"
            if (wire := attempt.wire) and not is_tunnel:
                wire.note_protocol(http2=step.startswith("http2"))
                attempt.send_started()
        elif step == "http2.receive_response_headers.started":
            attempt.request_sent()
        elif ".connect_" in step:
            attempt.connect_started()
        return self._request.extensions.get("trace")

    # Reading an attempt.

    def _watch(self, attempt: Attempt, response: httpcore.Response) -> None:
        accept = partial(self._take_head, attempt, response.status, response.headers, is_early=True)
        response.stream = WatchedStream(response.stream, attempt, accept)

    def accept(self, reply: Reply, response: httpx.Response) -> None:
        self._take_head(reply.attempt, response.status_code, response.headers.raw)
        reply.response = response

    def _take_head(
        self,
        attempt: Attempt,
        status: int,
        headers: list[tuple[bytes, bytes]],
        *,
        is_early: bool = False,
    ) -> None:
        info = attempt.info
        head, codings = read_head(status, header_fields(headers), info.method)
        if is_early:  # Only a body that we read ourselves can be ended cleanly.
            head = head._replace(is_open_ended=False)
        progress = BodyProgress(
            head.media,
            codings,
            info.path,
            self._state.is_progress,
            dialect=info.dialect,
            repeat_limit=self.call.limits.repeat_limit,
            choices=info.choices,
            expects_document=info.embeds_or_reranks,
            expects_finish=info.dialect is not None and Finishes.of(info).are_expected,
            status=status,
        )
        attempt.withholds_misleading = self.call.limits.require_complete
        attempt.headers_arrived(head, progress)
        self._monitor.headers_arrived(attempt)

    def must_hold(self, reply: Reply) -> bool:
        """Whether the attempt is to be read further before the caller gets any of it."""
        return self._recovery is not None and self._recovery.must_hold(reply.attempt)

    def end(self, reply: Reply, error: Exception | None = None) -> None:
        """Its body has been read to the end and its stream closed, or else it has met `error`."""
        attempt, limits = reply.attempt, self.call.limits
        if attempt.verdict:
            verdict = attempt.verdict
        elif isinstance(error, MisleadingChunk):
            verdict = endings.at_misleading_chunk(attempt)
        elif error is None:
            verdict = endings.at_end(attempt, limits)
        else:
            is_drop = self._state.library.kind_of_error(error) == "drop"
            verdict = endings.at_error(attempt, limits, is_drop=is_drop)
            reply.error = None if verdict.is_whole else error
        self.call.end_attempt(attempt, verdict)

    def report(self, reply: Reply, *, is_interrupted: bool = False) -> None:
        """Its reader has read ahead as far as it had to, or cannot go on."""
        if is_interrupted:
            self.call.end_attempt(reply.attempt, verdicts.REPLACED)
        if self._recovery:
            self._recovery.report(reply)

    # The caller's response.

    def respond(self, body_class: type[Any]) -> httpx.Response:
        """After the steps: the response, with a body of ours. Raises if there is to be none."""
        call, reply, has_head = self.call, self.reply, True
        if self._recovery:
            reply, has_head = self._recovery.result()
            self.reply = reply
        attempt, response = reply.attempt, reply.response
        if not (has_head and response and attempt.head):
            raise self.failure()
        attempt.pause()
        call.respond(attempt.head)
        body, status = self.library.stream_class(body_class)(self), response.status_code
        is_upgrade = status == 101 or (self._request.method == "CONNECT" and 200 <= status < 300)
        if is_upgrade:
            attempt.lease.hand_over()
        if is_upgrade or response.is_closed:  # A mock's response can come already read.
            call.finish(attempt.verdict or verdicts.COMPLETED)
        reply.response = None  # The response is about to hold this exchange.
        response = self.library.response(response, self._state.library, body)
        if attempt.info.origin != call.info.origin:
            # The client would file the spare's cookies under the origin that it asked.
            response.headers.pop("set-cookie", None)
        response.extensions = Extensions(response.extensions, call)
        return response

    def interrupt(self) -> None:
        """The owner leaves without a response, or without the rest of its body."""
        self.call.finish(verdicts.CLOSED)  # Only an interrupt or a cancellation has no verdict yet.
        verdict = self.call.verdict
        if self._recovery and verdict is verdicts.CLOSED and not self.call.head:
            self._recovery.warn_of_a_long_hold()

    def start_reading(self) -> None:
        self.reply.attempt.reading_thread = threading.get_ident()
        # After the headers, SDKs lower the read timeout of the request that they hold. On an
        # error that bounds a body nobody needs. On a success it would kill a slow answer.
        head = self.call.head
        if self._keeps_timeouts or (head and head.status >= 400):
            read = (self._request.extensions.get("timeout") or {}).get("read")
            if read != self._asked_read:
                self._timeouts["read"] = read

    # Errors.

    def _explain(self, attempt: Attempt) -> None:
        """So that a span names the verdict, and not the torn connection."""
        if verdict := attempt.verdict:
            raise self._error(verdict)

    def failure(self) -> BaseException:
        """What the caller sees of a call that has failed."""
        verdict, error, self.reply.error = self.call.verdict, self.reply.error, None
        assert verdict is not None
        if error and verdict.outcome in ("failed", "provider_error"):
            return self.library.error(error, self._state.library)
        return self._error(verdict)

    def _error(self, verdict: Verdict) -> Exception:
        call, outcome = self.call, verdict.outcome
        if verdict.message is None:  # The caller closed the response, and somebody read on.
            outcome, verdict = (
                "aborted",
                verdicts.aborted(call.info.host, "its response was closed"),
            )
        message = verdict.message or ""
        if outcome == "failed":
            return self.library.ConnectTimeout(message, request=self._request)
        outcome = "truncated" if outcome == "provider_error" else outcome
        error = make_error(outcome, self.library.name, message, call.status())
        error.request = self._request
        return error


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
        is_ok = call.verdict.outcome == "completed" and call.head and call.head.status == 200
        if is_ok and call.info.is_model_call:
            memory.outages.note_success(call.attempt.info.origin)
        if call.attempt.progress.has_finish_reason:
            Finishes.of(call.attempt.info).seen += 1
        memory.budget.leave(call.info.origin, call.id)
        state.breaker.record(call, call.verdict, clock.with_sleep())
        supervisor.remove(call)  # Last: while it is listed, a scan can run all this again.
