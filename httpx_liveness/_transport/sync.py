"""The sync shell. It does the I/O, and leaves every decision to the `Exchange`."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from .._network.pools import SyncPool
from .._runtime.threads import Mailbox, sleep, start_thread
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .body import BodyBase
from .exchange import Exchange
from .requests import Reply

if TYPE_CHECKING:
    import httpx

    Send = Callable[[httpx.Request], httpx.Response]


class SyncTransport(TransportBase[RequestT, ResponseT]):
    """Sends on the caller's thread. Any number of threads may share it."""

    _pool_class = SyncPool
    _stock_name = "HTTPTransport"

    def handle_request(self, request: RequestT) -> ResponseT:
        stock_send = super().handle_request  # type: ignore[misc]
        thread = threading.current_thread()
        exchange = Exchange(self._state, cast("httpx.Request", request), thread)
        try:
            exchange.start()
            _Shell(exchange, stock_send).run()
            return cast(ResponseT, exchange.respond(Body))
        except BaseException:
            exchange.interrupt()
            raise

    def close(self) -> None:
        """End the calls in flight and close the connections. Safe from any thread."""
        self._end_calls()
        super().close()  # type: ignore[misc]
        for pause in self._flush():
            sleep(pause)

    def __exit__(self, *exc_info: object, **named: object) -> None:
        self.close()


class _Shell:
    """Takes a call's steps. A hedge has a thread of its own, and the rest is the owner's."""

    _news: Mailbox[None] | None = None

    def __init__(self, exchange: Exchange, stock_send: Send) -> None:
        self._exchange = exchange
        self._stock_send = stock_send

    def run(self) -> None:
        for step in self._exchange.steps(self):
            if isinstance(step, Reply):
                self._read_ahead(step)
            elif self._news is None:  # Most calls never wait. The loop now looks once more.
                self._news = Mailbox()
            else:
                self._news.get(step)

    def wake_owner(self) -> None:
        if self._news is not None:
            self._news.put(None)

    def launch(self, context: contextvars.Context, start: Callable[[], Reply | None]) -> bool:
        return start_thread("hedge", partial(context.run, self._hedge, start))

    def _hedge(self, start: Callable[[], Reply | None]) -> None:
        if reply := start():
            try:
                self._read_ahead(reply)
            except BaseException:
                self._exchange.report(reply, is_interrupted=True)
                raise

    def _read_ahead(self, reply: Reply) -> None:
        exchange = self._exchange

        def trace(step: str, info: Mapping[str, object]) -> object:
            callers = exchange.follow(reply.attempt, step, info)
            return callers and callers(step, info)

        try:
            response = self._stock_send(exchange.outgoing(reply, trace))
            reply.stream = cast("httpx.SyncByteStream", response.stream)
            reply.chunks = iter(reply.stream)
            exchange.accept(reply, response)
            while exchange.must_hold(reply):
                if (chunk := next(reply.chunks, None)) is None:
                    reply.stream.close()
                    exchange.end(reply)
                else:
                    reply.hold(chunk)
        except Exception as error:
            exchange.end(reply, error)
        exchange.report(reply)


class Body(BodyBase):
    """The body of a sync response."""

    _is_read = False

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._owns_stream = not exchange.reply.attempt.verdict
        """Not if the attempt ended while it was held, nor once a `Drain` has taken it over."""

    def __iter__(self) -> Iterator[bytes]:
        exchange, reply, attempt = self._exchange, self._reply, self._attempt
        try:
            exchange.start_reading()
            yield from iter(self._next_held, None)
            try:
                attempt.resume()
                for chunk in reply.chunks:
                    if chunk:
                        attempt.deliver(chunk)
                        yield chunk
                        attempt.resume()
                reply.stream.close()
                exchange.end(reply)
            except Exception as error:
                exchange.end(reply, error)
            self._conclude()
            self._is_read = True
        except GeneratorExit:
            if self._is_with_its_reader:
                self.close()
            else:
                supervisor.abandon(exchange.call)
            raise
        except BaseException:
            exchange.interrupt()
            raise

    def close(self) -> None:
        reply = self._reply
        if self._is_read:
            return
        if drain := self._close_and_drain():
            self._owns_stream = False
            drain.read(reply.stream, reply.chunks)
        elif self._close() and self._owns_stream:
            reply.stream.close()
        self._after_close()
