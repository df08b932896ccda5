"""One attempt's response, from its sending to its closing: all that sync and async share.

While its call's race is open, a body is *read ahead*, and holds its chunks. If it is handed over,
it becomes the stream of the caller's response, and gives the held chunks and then the rest. So the
caller gets one attempt's bytes from their start, whatever order the threads run in.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

from .._core import endings, verdicts
from .._core.attempt import Attempt, AttemptStopped, MisleadingChunk
from .._core.head import read_head
from .._network.pool import POOL_REQUEST, PoolRequest
from .._policy.finishes import Finishes
from .._progress.body_progress import BodyProgress
from .drain import Drain
from .early_reads import WatchedStream
from .exchange import Exchange
from .library import header_fields
from .requests import Outgoing

if TYPE_CHECKING:
    import httpcore
    import httpx

Trace = Callable[[str, Mapping[str, object]], object]
"""httpcore's callback for each step of a request. An async one returns an awaitable."""


class Holder(Protocol):
    """Says for how long a body is read ahead, and hears what comes of it. `Recovery` is one."""

    def note_head(self, attempt: Attempt, status: int) -> None: ...

    def must_hold(self, body: Any) -> bool: ...

    def report(self, body: Any) -> None: ...


class BodyBase:
    """One thread or task at a time reads it, and anybody may close it.

    The supervisor keeps every attempt alive. So whatever must go when the caller lets go of its
    response is kept here, and not in the attempt: the bytes, and an error with its traceback.
    """

    response: httpx.Response | None = None
    """The stock transport's, until it is given to the caller."""
    error: Exception | None = None
    """What the stock transport raised, unless that was only because we had cut the connection."""
    has_helper = False
    """Whether a helper is reading ahead. Until it lets go, nobody else may touch the stream."""
    output_seen: object = None
    """The last output that the race has been asked about."""
    _has_raised = False

    def __init__(
        self, exchange: Exchange, attempt: Attempt, outgoing: Outgoing, holder: Holder | None = None
    ) -> None:
        self.attempt = attempt
        self.outgoing = outgoing
        self._exchange = exchange
        self._call = exchange.call
        self._holder = holder
        self._held: deque[bytes] | None = deque() if holder else None

    # Sending and reading ahead.

    def _request(self, trace: Trace) -> httpx.Request:
        """A private copy to send. `trace` must pass each of httpcore's steps to `follow`."""
        attempt, exchange, request = self.attempt, self._exchange, self.outgoing.request
        if attempt.verdict:
            raise AttemptStopped
        pool_request = PoolRequest(
            attempt.lease,
            attempt,
            trace,
            partial(_watch_early_reads, exchange, attempt),
            partial(exchange.raise_verdict_of, attempt),
            caller_traces="trace" in exchange.request.extensions,
            has_small_body=exchange.has_small_body,
        )
        extensions = {
            **request.extensions,
            "timeout": exchange.timeouts,
            POOL_REQUEST: pool_request,
        }
        return exchange.state.library.request(request, extensions)

    def _accept(self, response: httpx.Response) -> None:
        _take_head(self._exchange, self.attempt, response.status_code, response.headers.raw)
        self.response = response
        if self._holder:
            self._holder.note_head(self.attempt, response.status_code)

    def _must_hold(self) -> bool:
        """Whether to read another chunk before the caller gets any. If so, the stall clock runs."""
        self.attempt.pause()
        if self._holder is None or not self._holder.must_hold(self):
            return False
        self.attempt.resume()
        return True

    def _hold(self, chunk: bytes) -> None:
        if chunk:
            self.attempt.deliver(chunk)
            if (held := self._held) is not None:
                held.append(chunk)
                self.attempt.bytes_held += len(chunk)

    def drop(self) -> None:
        """This body will never reach the caller. Its reader may be about to hold one more chunk,
        which is then lost too."""
        self._held = self.error = self.response = None

    def _end(self, error: Exception | None = None) -> None:
        """The body has been read to its end and its stream closed, or else it has met `error`."""
        attempt, limits = self.attempt, self._call.limits
        if attempt.verdict:
            verdict = attempt.verdict
        elif error is None:
            verdict = endings.at_end(attempt, limits)
        elif isinstance(error, MisleadingChunk):
            verdict = endings.at_misleading_chunk(attempt)
        else:
            cause = self._exchange.state.library.cause_of(error)
            verdict = endings.at_error(attempt, limits, is_drop=cause == "drop")
            if verdict.cause == "other" and cause != "other":
                verdict = verdict._replace(cause=cause, outlook="transient")
            self.error = None if verdict.is_whole else error
        self._call.end_attempt(attempt, verdict)

    def _finish_read_ahead(self) -> None:
        self.attempt.pause()
        if holder := self._holder:
            self._holder = None
            holder.report(self)

    @contextlib.contextmanager
    def _as_helper(self, wake_owner: Callable[[], None]) -> Iterator[None]:
        """However a helper's reading ends, the race and the owner must hear of it."""
        try:
            yield
        except GeneratorExit:  # The helper's loop is closed, and the supervisor ends the call.
            raise
        except BaseException:
            self._call.end_attempt(self.attempt, verdicts.REPLACED)
            self._finish_read_ahead()
            raise
        finally:
            self.has_helper = False
            wake_owner()

    # The caller's reading.

    def _next_held(self) -> bytes | None:
        """The next of the chunks that were held back.

        An attempt's own failure comes after its bytes, as it would have without the hold. But if
        the call is ended from outside, as by an abort, that is raised at once.
        """
        verdict = self._call.verdict
        if verdict and not (verdict.cause or verdict.is_whole):
            raise self.failure()
        if not self._held:
            return None
        chunk = self._held.popleft()
        self.attempt.bytes_released += len(chunk)
        return chunk

    def _start_reading(self) -> None:
        self.attempt.reading_thread = threading.get_ident()
        self._exchange.follow_lowered_timeout()

    def _conclude(self) -> None:
        """The caller has had all that there is. Raises unless it is to see a clean end."""
        verdict = self._call.verdict
        if not (verdict and verdict.is_whole):
            raise self.failure()

    def failure(self) -> BaseException:
        """What the caller sees of a call that has failed."""
        self._has_raised = True
        error, self.error = self.error, None
        return self._exchange.failure(error)

    # Closing.

    @property
    def _is_with_its_reader(self) -> bool:
        """Whether this is the thread that read last, and it has a chunk in hand."""
        attempt = self.attempt
        return attempt.reading_thread == threading.get_ident() and not attempt.stopwatch.running

    def _close_and_drain(self) -> Drain | None:
        """The response is being closed. If that is at the answer's last frame, this ends the call,
        and leaves the rest of the body to be read."""
        call, attempt, progress = self._call, self.attempt, self.attempt.progress
        if (
            attempt.verdict
            or attempt.stopwatch.running
            or self.has_helper
            or not call.limits.drains
        ):
            return None
        # The rest of a compressed body could not be told from more content.
        if attempt.held_bytes or not progress.complete or progress.is_compressed:
            return None
        if (connection := attempt.lease.start_draining()) is None:
            return None
        drain = None
        try:
            # A reader on another thread may have asked for more just before the verdict.
            is_ended = call.finish(endings.at_close(attempt, call.limits))
            if is_ended and not attempt.stopwatch.running:
                drain = Drain(connection, attempt, call.limits.drain)
        finally:
            if drain is None:
                connection.release(reuse=False)
        return drain

    def _close(self) -> bool:
        """The response is being closed. False if a reader is at work, and will clean up."""
        # A helper's read is not one that the caller is waiting for, so to cut it is no abort.
        self._call.close(None if self.has_helper else "its response was closed")
        return not (self.has_helper or self.attempt.stopwatch.running)

    def _after_close(self) -> None:
        """Raises if the caller has closed the response in the belief that half an answer is whole.

        A whole `[DONE]` frame after half an answer is withheld. But an SDK that reads line by line
        stops even before that frame's blank line has come, and this is the last chance to tell it.
        """
        verdict, attempt = self._call.verdict, self.attempt
        if not (verdict and verdict.outcome == "truncated" and self._call.limits.require_complete):
            return
        is_misled = attempt.progress.at_last_frame and not attempt.held_bytes
        is_unwinding = sys.exc_info()[1] is not None  # That error must not be hidden by ours.
        if is_misled and self._is_with_its_reader and not (self._has_raised or is_unwinding):
            raise self.failure()


# httpcore's stream keeps these callbacks, and a body keeps that stream. So they must not refer to
# the body, or a response that the program has dropped would wait for the cycle collector.


def follow(
    exchange: Exchange, attempt: Attempt, step: str, info: Mapping[str, object]
) -> Trace | None:
    """Take the phase from httpcore's trace. Returns the caller's own trace callback, if any."""
    if step.endswith(".send_request_headers.started"):
        method = cast("httpcore.Request", info["request"]).method
        is_tunnel = method == b"CONNECT" and exchange.request.method != "CONNECT"
        if (wire := attempt.wire) and not is_tunnel:
            wire.note_protocol(http2=step.startswith("http2"))
            if wire.is_http2:
                attempt.lease.note_http2()
            attempt.send_started()
    elif step == "http2.receive_response_headers.started":
        attempt.request_sent()
    elif ".connect_" in step:
        attempt.connect_started()
    return exchange.request.extensions.get("trace")


def _watch_early_reads(exchange: Exchange, attempt: Attempt, response: httpcore.Response) -> None:
    accept = partial(
        _take_head, exchange, attempt, response.status, response.headers, is_early=True
    )
    response.stream = WatchedStream(response.stream, attempt, accept)


def _take_head(
    exchange: Exchange,
    attempt: Attempt,
    status: int,
    headers: list[tuple[bytes, bytes]],
    *,
    is_early: bool = False,
) -> None:
    info, limits = attempt.info, exchange.call.limits
    head, codings = read_head(status, header_fields(headers), info.method)
    if is_early:  # Only a body that we read ourselves can be ended cleanly.
        head = head._replace(is_open_ended=False)
    progress = BodyProgress(
        head.media,
        codings,
        info.path,
        exchange.state.is_progress,
        dialect=info.dialect,
        repeat_limit=limits.repeat_limit,
        choices=info.choices,
        expects_document=info.embeds_or_reranks,
        expects_finish=info.dialect is not None and Finishes.of(info).are_expected,
        status=status,
    )
    attempt.withholds_misleading = limits.require_complete and not is_early
    attempt.headers_arrived(head, progress)
    exchange.monitor.headers_arrived(attempt)
