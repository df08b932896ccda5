"""One request on its way through the transport: every decision that sync and async share.

The shells do the I/O. They ask here what to send, show what came back, and pass on whatever
went wrong, to learn whether to send again or what to raise.
"""

from __future__ import annotations

import codecs
import threading
from collections.abc import Callable
from math import inf
from typing import Any

from .._errors import make_error
from .._network.pool import LEASE, Lease
from .._progress import decoding
from .._progress.meter import SSE, Meter, media_type
from .._supervision import verdicts
from .._supervision.call import Halted
from .._supervision.stopwatch import Stamp
from .._supervision.verdicts import Verdict
from . import timeouts
from .admission import admit
from .library import header_fields, library_of
from .shared import Shared


class _NotSeamless(Exception):
    """The new response cannot follow what the caller already has."""


class Exchange:
    def __init__(self, shared: Shared, request: Any, sender: object) -> None:
        self._shared = shared
        self._request = request
        self.library = library = library_of(request)
        self._asked_timeouts = dict(request.extensions.get("timeout") or ())
        self._timeouts = timeouts.chosen(self._asked_timeouts, library.default_timeout)
        is_bytes = isinstance(request.stream, library.module.ByteStream)
        body = b"".join(request.stream) if is_bytes else None
        has_connect = self._timeouts.get("connect") is not None
        self._watch = admit(shared, request, body, sender, client_connect=has_connect)
        self.call = self._watch.call
        self._shape: tuple[int, str, bool] | None = None
        self._first_failure: Verdict | BaseException | None = None
        self._reader: int | None = None
        self.seam: bytes | None = None
        """After a reconnect behind headers: the start of the new body, while it may be a BOM."""

    # Sending.

    def next_request(self, trace: Callable[..., object]) -> Any:
        """`trace` is the shell's callback for httpcore, which passes each step to `follow`."""
        shared, request = self._shared, self._request
        is_reconnect = self._first_failure is not None
        route = shared.routes.for_url(request.url)
        lease = Lease(shared.pool, route, self.call, trace=trace, fresh=is_reconnect)
        self.call.begin_attempt(lease)
        extensions = {**request.extensions, "timeout": self._timeouts, LEASE: lease}
        return shared.library.request(request, extensions)

    def follow(self, step: str, info: dict[str, Any]) -> Any:
        """Take the phase from httpcore's trace. Returns the caller's own trace callback, if any."""
        call = self.call
        if step.endswith(".send_request_headers.started"):
            is_tunnel = info["request"].method == b"CONNECT" and self._request.method != "CONNECT"
            wire = call.lease and call.lease.wire
            if wire and not is_tunnel:
                wire.is_http2 = step.startswith("http2")
                call.enter("sending")
        elif step == "http2.receive_response_headers.started":
            call.request_sent()
        elif ".connect_" in step and not call.connecting:
            call.enter("connecting")
        return self._request.extensions.get("trace")

    # Receiving.

    def accept(self, response: Any) -> None:
        call, status, fields = self.call, response.status_code, header_fields(response.headers)
        media = media_type(fields.get(b"content-type", b"").decode("latin-1"))
        codings = decoding.codings(fields.get(b"content-encoding", b"").decode("latin-1"))
        length = fields.get(b"content-length")
        is_open_ended = not codings and length is None
        shape = (status, media, is_open_ended)
        if self._shape not in (None, shape):
            raise _NotSeamless
        self.seam = b"" if self._shape and call.bytes_received else None
        self._shape = shape
        if self._request.method == "HEAD" or status in (204, 304):
            call.expected_bytes = 0
        elif length is not None and length.isdigit():
            call.expected_bytes = int(length)
        meter: Meter[Stamp] = Meter(media, codings, call.subject.path, self._shared.is_progress)
        call.headers_arrived(status, meter, announce_sse=media == SSE)
        if is_open_ended and meter.may_complete and call.limits.drain < inf:
            self._watch.expect_last_frame()

    def respond(self, response: Any, body_class: type, stock_send: object) -> Any:
        """The response for the caller, with a body of ours around the stock one."""
        call, status, stream = self.call, response.status_code, response.stream
        is_upgrade = status == 101 or (self._request.method == "CONNECT" and 200 <= status < 300)
        if is_upgrade and call.lease:
            call.lease.pool.hand_over(call.lease)
        if is_upgrade or response.is_closed:  # A mock's response can come already read.
            call.end(verdicts.COMPLETED)
        if self.library is not self._shared.library:
            response = self.library.module.Response(
                status, headers=response.headers.raw, stream=stream, extensions=response.extensions
            )
        response.stream = self.library.stream_class(body_class)(self, stream, stock_send)
        return response

    def start_reading(self) -> None:
        self._reader = threading.get_ident()
        # After the headers, SDKs lower the read timeout of the request that they hold. On an
        # error that bounds a body nobody needs. On a success it would kill a slow answer.
        read = (self._request.extensions.get("timeout") or {}).get("read")
        if (self.call.status_code or 0) >= 400 and read != self._asked_timeouts.get("read"):
            self._timeouts["read"] = read

    def across_seam(self, chunk: bytes) -> bytes:
        """A byte order mark is harmless only at the very start of what the caller gets."""
        assert self.seam is not None
        chunk = self.seam + chunk
        if len(chunk) < len(codecs.BOM_UTF8) and codecs.BOM_UTF8.startswith(chunk):
            self.seam = chunk
            return b""
        self.seam = None
        return chunk.removeprefix(codecs.BOM_UTF8)

    # Ending.

    def complete(self) -> None:
        """The body has been read to its end, and its stream closed."""
        call = self.call
        if call.halt:
            raise Halted
        if self._shared.reporter.shows_times:
            call.catch_up()
        if not call.end(verdicts.COMPLETED, reuse=True):
            raise Halted

    def close(self) -> bool:
        """The response is being closed. False if a reader is at work, and will clean up."""
        call = self.call
        has_reader = call.stopwatch.running and self._reader is not None
        if call.verdict is None:
            is_stranger = self._reader not in (None, threading.get_ident())
            call.close("its response was closed", is_stranger=is_stranger)
        return not has_reader

    def recover(self, error: BaseException) -> bool:
        """True to send again, and False if the body has ended cleanly. Otherwise it raises."""
        call = self.call
        if not isinstance(error, Exception):  # The caller's own interrupt or cancellation.
            call.end(verdicts.CLOSED)
            raise error
        call.catch_up()
        failure: Verdict | BaseException = call.halt or error
        if self._may_reconnect(failure):
            cause = failure.message if isinstance(failure, Verdict) else type(error).__name__
            if call.reconnect(cause or ""):
                self._first_failure = self._first_failure or failure
                return True
        is_plain = not isinstance(failure, Verdict) or failure.outcome == "failed"
        if self._shape and self._first_failure and is_plain and call.phase != "receiving":
            failure = self._first_failure  # The reconnect did not work out.
        if call.end(failure if isinstance(failure, Verdict) else verdicts.FAILED):
            if isinstance(failure, BaseException):
                raise self.library.error(failure, self._shared.library)
        elif call.verdict and call.verdict.is_whole:
            return False
        raise self._error() from None

    def _may_reconnect(self, failure: Verdict | BaseException) -> bool:
        call, module = self.call, self._shared.library.module
        if not call.reconnects_left or call.has_progressed:
            return False
        if self._shape:
            status, _, is_open_ended = self._shape
            if not (status == 200 and is_open_ended and call.meter and call.meter.between_frames):
                return False
        if isinstance(failure, Verdict):
            return failure.outcome in ("stalled", "connection_lost")
        dropped = (module.ReadError, module.WriteError, module.RemoteProtocolError)
        return isinstance(failure, dropped) and not call.connecting

    def _error(self) -> Exception:
        call = self.call
        assert call.verdict is not None
        outcome, message, _ = call.verdict
        if message is None:  # The caller closed the response, and somebody read on.
            outcome, message, _ = verdicts.aborted(call.subject.host, "its response was closed")
        error: Any
        if outcome == "failed":
            error = self.library.module.ConnectTimeout(message)
        else:
            error = make_error(outcome, self.library.name, message or "", call.status())
        error.request = self._request
        return error  # type: ignore[no-any-return]
