"""The sync transport. It only does the I/O, and shares every decision with the async one."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from .._core import verdicts
from .._core.attempt import Attempt
from .._network.pools import SyncPool
from .._runtime.threads import Mailbox, sleep, start_thread
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .body import BodyBase, Holder, follow
from .exchange import Exchange
from .requests import Outgoing
from .shell import ShellBase

if TYPE_CHECKING:
    import httpx

    Send = Callable[[httpx.Request], httpx.Response]


class SyncTransport(TransportBase[RequestT, ResponseT]):
    """Sends on the caller's thread. Any number of threads may share it."""

    _pool_class = SyncPool
    _stock_name = "HTTPTransport"

    def handle_request(self, request: RequestT) -> ResponseT:
        thread = threading.current_thread()
        exchange = Exchange(self._state, cast("httpx.Request", request), thread)
        shell = _Shell(exchange, super().handle_request)  # type: ignore[misc]
        try:
            exchange.start()
            for step in shell.steps():
                if isinstance(step, Body):
                    step.read_ahead()
                else:
                    shell.wait(step)
            return cast(ResponseT, shell.respond())
        except BaseException:
            shell.leave()
            raise

    def close(self) -> None:
        """End the calls in flight and close the connections. Safe from any thread."""
        self._end_calls()
        super().close()  # type: ignore[misc]
        for pause in self._flush():
            sleep(pause)

    def __exit__(self, *exc_info: object, **named: object) -> None:
        self.close()


class _Shell(ShellBase["Body"]):
    """Its helpers are threads."""

    def __init__(self, exchange: Exchange, stock_send: Send) -> None:
        super().__init__(exchange)
        self.stock_send = stock_send
        if exchange.call.race.policy.holds:
            self._news: Mailbox[None] = Mailbox()

    def new_body(self, attempt: Attempt, outgoing: Outgoing, holder: Holder | None) -> Body:
        return self.exchange.library.stream_class(Body)(self, attempt, outgoing, holder)

    def wait(self, seconds: float | None = None) -> None:
        self._news.get(seconds)

    def wake_owner(self) -> None:
        self._news.put(None)

    def start_helper(self, context: contextvars.Context, job: Body | Callable[[], None]) -> bool:
        work = job.help if isinstance(job, Body) else job
        return start_thread("hedge", partial(context.run, work))

    def after_readers_catch_up(self, function: Callable[[], None]) -> None:
        function()


class Body(BodyBase):
    """The body of a sync response."""

    _stream: httpx.SyncByteStream | None = None
    """The stock transport's, for as long as it is ours to close."""
    _chunks: Iterator[bytes] = iter(())
    _is_read = False

    def __init__(
        self, shell: _Shell, attempt: Attempt, outgoing: Outgoing, holder: Holder | None
    ) -> None:
        super().__init__(shell.exchange, attempt, outgoing, holder)
        self._shell = shell

    def read_ahead(self) -> None:
        """Send the request, and hold chunks for as long as the race wants."""
        exchange, attempt = self._exchange, self.attempt

        def trace(step: str, info: Mapping[str, object]) -> object:
            callers = follow(exchange, attempt, step, info)
            return callers and callers(step, info)

        try:
            response = self._shell.stock_send(self._request(trace))
            self._stream = cast("httpx.SyncByteStream", response.stream)
            self._chunks = iter(self._stream)
            self._accept(response)
            while self._must_hold():
                if (chunk := next(self._chunks, None)) is None:
                    self._close_stream()
                    self._end()
                else:
                    self._hold(chunk)
        except Exception as error:
            self._end(error)
        self._finish_read_ahead()

    def help(self) -> None:
        """Read ahead on a helper's thread."""
        with self._as_helper(self._shell.wake_owner):
            self.read_ahead()

    def __iter__(self) -> Iterator[bytes]:
        attempt = self.attempt
        try:
            self._start_reading()
            # If `hold_seconds` has released the body during a pause, its helper is still in a read.
            while self.has_helper:
                yield from iter(self._next_held, None)
                if self.has_helper:
                    self._shell.wait()
            yield from iter(self._next_held, None)
            try:
                attempt.resume()
                for chunk in self._chunks:
                    if chunk:
                        attempt.deliver(chunk)
                        yield chunk
                        attempt.resume()
                self._close_stream()
                self._end()
            except Exception as error:
                self._end(error)
            self._conclude()
            self._is_read = True
        except GeneratorExit:
            if self._is_with_its_reader:
                self.close()
            else:
                supervisor.abandon(self._call)
            raise
        except BaseException:
            self._call.finish(verdicts.CLOSED)
            raise

    def close(self) -> None:
        if self._is_read:
            return
        if (stream := self._stream) and (drain := self._close_and_drain()):
            self._stream = None
            drain.read(stream, self._chunks)
        elif self._close():
            self._close_stream()
        self._after_close()

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()
