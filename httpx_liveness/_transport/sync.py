"""The sync shell."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, cast

from .._network.pools import SyncPool
from .._supervision import verdicts
from .._supervision.attempt import Attempt
from .._supervision.supervisor import supervisor
from .._threads import sleep
from .._typing import RequestT, ResponseT
from .base import TransportBase
from .exchange import Exchange

if TYPE_CHECKING:
    import httpx

    Send = Callable[[httpx.Request], httpx.Response]


class SyncTransport(TransportBase[RequestT, ResponseT]):
    """Sends on the caller's thread. Any number of threads may share it."""

    _pool_class = SyncPool
    _stock_name = "HTTPTransport"

    def handle_request(self, request: RequestT) -> ResponseT:
        stock_send = super().handle_request  # type: ignore[misc]
        sender = threading.current_thread()
        exchange = Exchange(self._shared, cast("httpx.Request", request), sender)
        try:
            exchange.start()
            response = _send(exchange, stock_send)
            body = exchange.library.stream_class(Body)(exchange, response, stock_send)
            return cast(ResponseT, exchange.respond(response, body))
        except BaseException:  # Only the caller's own interrupt finds the call without a verdict.
            exchange.call.finish(verdicts.CLOSED)
            raise

    def close(self) -> None:
        """End the calls in flight and close the connections. Safe from any thread."""
        self._end_calls()
        super().close()  # type: ignore[misc]
        for pause in self._shared.reporter.flush():
            sleep(pause)

    def __exit__(self, *exc_info: object, **named: object) -> None:
        self.close()


def _send(exchange: Exchange, stock_send: Send) -> httpx.Response:
    while True:
        try:
            return _request(exchange, exchange.call.attempt, stock_send)
        except Exception as error:
            if not exchange.recover(error):
                raise


def _request(exchange: Exchange, attempt: Attempt, stock_send: Send) -> httpx.Response:
    def trace(step: str, info: Mapping[str, object]) -> object:
        callers = exchange.follow(attempt, step, info)
        return callers and callers(step, info)

    response = stock_send(exchange.outgoing(attempt, trace))
    exchange.accept(attempt, response)
    return response


class Body:
    """A response's body. One thread at a time reads it, and any may close it."""

    def __init__(self, exchange: Exchange, response: httpx.Response, stock_send: Send) -> None:
        self._exchange = exchange
        self._stream = cast("httpx.SyncByteStream", response.stream)
        self._stock_send = stock_send

    def __iter__(self) -> Iterator[bytes]:
        exchange = self._exchange
        try:
            exchange.start_reading()
            while True:
                attempt = exchange.call.attempt
                try:
                    attempt.resume()
                    for chunk in self._stream:
                        if chunk := exchange.pass_on(attempt, chunk):
                            yield chunk
                            attempt.resume()
                    self._stream.close()
                    exchange.complete(attempt)
                    return
                except Exception as error:
                    if not exchange.recover(error):
                        return
                response = _send(exchange, self._stock_send)
                self._stream = cast("httpx.SyncByteStream", response.stream)
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException:
            exchange.call.finish(verdicts.CLOSED)
            raise

    def close(self) -> None:
        if self._exchange.close():
            self._stream.close()
