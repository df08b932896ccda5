"""One request on its way through the transport: every decision that sync and async share.

The shells do the I/O. They ask here what to send, show what came back, and pass on whatever
went wrong, to learn whether to send again or what to raise.
"""

from __future__ import annotations

import codecs
import threading
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple, cast

from .._core import verdicts
from .._core.attempt import Attempt, AttemptStopped
from .._core.verdicts import Verdict
from .._errors import make_error
from .._network.pool import POOL_REQUEST, PoolRequest
from .._progress.body_progress import BodyProgress
from .._request.body import RequestBody
from .._runtime.loops import Loop
from . import timeouts
from .admission import Admission, new_attempt
from .drain import Drain
from .early_reads import WatchedStream
from .heads import read_head
from .library import library_of
from .race import Entrant, FailedBody, Race, plan_race
from .registry import Extensions
from .state import TransportState

if TYPE_CHECKING:
    import httpcore
    import httpx

_SMALL_BODY = 64 * 1024

Trace = Callable[[str, Mapping[str, object]], object]
"""httpcore's callback for each step of a request. An async one returns an awaitable."""


class _CannotFollow(Exception):
    """The response to a reconnect cannot follow what the caller already has."""


class _HeldBack(NamedTuple):
    """The headers of a first attempt, until the caller has them."""

    attempt: Attempt
    status: int
    headers: list[tuple[bytes, bytes]]
    extensions: Mapping[str, object]


class Exchange:
    """The owner's side of a call. Any thread may call `close`, and a hedge's own thread or task
    the methods that are given its attempt, which then write nothing here.

    The response's body holds the last reference to it, so when it is collected, nobody can read
    or close the call any more.
    """

    def __init__(self, state: TransportState, request: httpx.Request, sender: object) -> None:
        self._state = state
        self._request = request
        self.library = library = library_of(request)
        self._asked_timeouts = dict(request.extensions.get("timeout") or ())
        self._timeouts = timeouts.chosen(self._asked_timeouts, library.default_timeout)
        body = RequestBody(library.body(request))
        self._has_small_body = 0 < len(body.content or b"") <= _SMALL_BODY
        self._admission = Admission(state, request, body, sender, self._timeouts)
        self.call = self._admission.call
        self._keeps_timeouts = state.keeps_timeouts or not self.call.limits.enforce
        if self._keeps_timeouts:
            self._timeouts = self._asked_timeouts.copy()
        self._first_failure: Verdict | Exception | None = None
        self._held_back: _HeldBack | None = None
        self._reader: int | None = None
        self.resumed_with: bytes | None = None
        """The start of a reconnect's body, for as long as it must go through `without_bom`."""

    # Sending.

    def start(self, loop: Loop | None = None) -> None:
        self._admission.start(self, loop)

    @property
    def entrant(self) -> Entrant:
        return Entrant(self.call.attempt, self._request)

    def race(self) -> Race | None:
        return plan_race(self._state, self._admission, self._request)

    def outgoing(self, entrant: Entrant, trace: Trace) -> httpx.Request:
        """`trace` is the shell's callback for httpcore, which passes each step to `follow`."""
        attempt, request = entrant
        if attempt.verdict:
            raise AttemptStopped
        watch, explain = partial(self._watch, attempt), partial(self._explain, attempt)
        pool_request = PoolRequest(
            attempt.lease,
            attempt,
            trace,
            watch,
            explain,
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

    # Receiving.

    def _watch(self, attempt: Attempt, response: httpcore.Response) -> None:
        accept = partial(
            self._take_head, attempt, response.status, response.headers, may_drain=False
        )
        response.stream = WatchedStream(response.stream, attempt, accept)

    def accept(self, attempt: Attempt, response: httpx.Response) -> None:
        status, headers = response.status_code, response.headers.raw
        self._take_head(attempt, status, headers)
        if attempt is self.call.attempt and not self.call.head:
            self._held_back = _HeldBack(attempt, status, headers, response.extensions)

    def _take_head(
        self,
        attempt: Attempt,
        status: int,
        headers: list[tuple[bytes, bytes]],
        *,
        may_drain: bool = True,
    ) -> None:
        """An attempt has its headers. Only a body that we read ourselves can be ended cleanly."""
        call, info = self.call, attempt.info
        head, codings = read_head(status, headers, info.method)
        if not may_drain:
            head = head._replace(is_open_ended=False)
        elif call.head and attempt is call.attempt:  # A reconnect, behind the caller's headers.
            if not head.can_follow(call.head):
                raise _CannotFollow
            self.resumed_with = b"" if call.bytes_received else None
        progress = BodyProgress(
            head.media,
            codings,
            info.path,
            self._state.is_progress,
            dialect=info.dialect,
            repeat_limit=call.limits.repeat_limit,
            choices=info.choices,
            status=status,
        )
        attempt.headers_arrived(head, progress)
        self._admission.monitor.headers_arrived(attempt)

    def respond(self, response: httpx.Response, body: object) -> httpx.Response:
        """The response for the caller, with a body of ours around the stock one."""
        call, attempt, status = self.call, self.call.attempt, response.status_code
        self._held_back = None
        attempt.pause()
        call.respond()
        is_upgrade = status == 101 or (self._request.method == "CONNECT" and 200 <= status < 300)
        if is_upgrade:
            attempt.lease.hand_over()
        if is_upgrade or response.is_closed:  # A mock's response can come already read.
            call.finish(verdicts.COMPLETED)
        response = self.library.response(response, self._state.library, body)
        response.extensions = Extensions(response.extensions, call)
        return response

    def respond_and_fail(self, error: BaseException) -> httpx.Response | None:
        """If only a race kept the headers from the caller, it gets them, and the error after them.

        SDKs retry what fails before the headers, which would multiply the requests in an outage.
        """
        held, verdict = self._held_back, self.call.verdict
        if not (held and held.attempt is self.call.attempt and verdict):
            return None
        if verdict.outcome == "aborted" or not isinstance(error, self.library.RequestError):
            return None
        body = self.library.stream_class(FailedBody)(held.attempt.drop_held(), error)
        response = self._state.library.Response(
            held.status,
            headers=held.headers,
            stream=self._state.library.ByteStream(b""),
            extensions=held.extensions,
        )
        return self.respond(response, body)

    def start_reading(self) -> None:
        self._reader = threading.get_ident()
        # After the headers, SDKs lower the read timeout of the request that they hold. On an
        # error that bounds a body nobody needs. On a success it would kill a slow answer.
        read = (self._request.extensions.get("timeout") or {}).get("read")
        is_honoured = self._keeps_timeouts or (self.call.status_code or 0) >= 400
        if is_honoured and read != self._asked_timeouts.get("read"):
            self._timeouts["read"] = read

    def without_bom(self, chunk: bytes) -> bytes:
        """A byte order mark is harmless only at the very start of what the caller gets, and a
        reconnect's body comes later."""
        start = (self.resumed_with or b"") + chunk
        is_too_short = len(start) < len(codecs.BOM_UTF8) and codecs.BOM_UTF8.startswith(start)
        self.resumed_with = start if is_too_short else None
        return b"" if is_too_short else start.removeprefix(codecs.BOM_UTF8)

    # Ending.

    def complete(self, attempt: Attempt) -> None:
        """The body has been read to its end, and its stream closed. A truncated one takes the
        way of a failure, since a reconnect may cure it."""
        if progress := attempt.progress:
            progress.end()
            if progress.truncated and self.call.status_code == 200:
                is_error = self.call.limits.require_complete
                attempt.stop(verdicts.truncated(attempt.info.host, is_error=is_error))
        if attempt.verdict or not self.call.finish(verdicts.COMPLETED):
            raise AttemptStopped

    @property
    def is_between_reads(self) -> bool:
        """Whether this is the reader's own thread, and it has a chunk in hand."""
        return self._reader == threading.get_ident() and not self.call.attempt.stopwatch.running

    def close_and_keep(self) -> Drain | None:
        """The response is being closed. If that is at the answer's last frame, this ends the call,
        and leaves the rest of the body to be read."""
        call, attempt = self.call, self.call.attempt
        if call.verdict or not self.is_between_reads or call.limits.drain == inf:
            return None
        attempt.catch_up()
        progress = attempt.progress
        # The rest of a compressed body could not be told from more content.
        if attempt.is_holding or not (progress and progress.complete) or progress.is_compressed:
            return None
        if (aside := attempt.lease.start_draining()) is None:
            return None
        drain = None
        try:
            call.give_up()
            if call.verdict and call.verdict.outcome == "completed":
                drain = Drain(aside, attempt, call.limits.drain)
        finally:
            if drain is None:  # An abort came first.
                aside.release(reuse=False)
        return drain

    def close(self) -> bool:
        """The response is being closed. False if a reader is at work, and will clean up."""
        has_reader = self.call.attempt.stopwatch.running and self._reader is not None
        is_stranger = self._reader not in (None, threading.get_ident())
        self.call.close("its response was closed", is_stranger=is_stranger)
        return not has_reader

    def recover(self, error: Exception) -> bool:
        """Raises what the caller is to see, if anything. Otherwise True to send again, or False if
        the caller's body has ended cleanly."""
        call, attempt = self.call, self.call.attempt
        attempt.catch_up()
        failure = attempt.verdict or error
        if self._may_reconnect(attempt, failure) and self._reconnect(attempt, failure):
            return True
        is_plain = not isinstance(failure, Verdict) or failure.outcome == "failed"
        if call.head and self._first_failure and is_plain and attempt.phase != "receiving":
            failure = self._first_failure  # The reconnect did not work out.
            attempt.stop(verdicts.DROPPED)  # Whatever that says of the first one's connection.
        if isinstance(failure, Verdict):
            call.finish(failure)
        elif call.finish(verdicts.FAILED):
            raise self.library.error(failure, self._state.library)
        assert call.verdict is not None
        if call.verdict.is_whole and call.head:
            return False
        raise self._error(call.verdict) from None

    def _may_reconnect(self, attempt: Attempt, failure: Verdict | Exception) -> bool:
        call, head = self.call, self.call.head
        if call.verdict or call.reconnects >= call.limits.reconnects or call.has_given_progress:
            return False
        is_between_frames = attempt.progress is None or attempt.progress.between_frames
        if head and not (head.status == 200 and head.is_open_ended and is_between_frames):
            return False
        if isinstance(failure, Verdict):
            return failure.outcome in ("stalled", "connection_lost", "truncated")
        dropped = self._state.library.dropped_connection
        return isinstance(failure, dropped) and not attempt.is_connecting

    def _reconnect(self, attempt: Attempt, failure: Verdict | Exception) -> bool:
        call = self.call
        cause = failure.message if isinstance(failure, Verdict) else None
        call.end_attempt(attempt, verdicts.DROPPED)
        self._first_failure = self._first_failure or failure
        successor = new_attempt(self._state, self._request, call.info, call.limits, fresh=True)
        has_begun = call.reconnect(successor, cause or type(failure).__name__)
        self._admission.monitor.attempt_began()
        return has_begun

    def _explain(self, attempt: Attempt) -> None:
        """So that a span names the verdict, and not the torn connection."""
        if verdict := attempt.verdict:
            raise self._error(verdict)

    def _error(self, verdict: Verdict) -> Exception:
        call = self.call
        if verdict.message is None:  # The caller closed the response, and somebody read on.
            verdict = verdicts.aborted(call.info.host, "its response was closed")
        message = verdict.message or ""
        if verdict.outcome == "failed":
            return self.library.ConnectTimeout(message, request=self._request)
        error = make_error(verdict.outcome, self.library.name, message, call.status())
        error.request = self._request
        return error
