"""The sync shell."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._network.pools import SyncPool
from .._supervision.supervisor import supervisor
from .base import TransportBase
from .exchange import Exchange


class SyncTransport(TransportBase):
    _pool_class = SyncPool
    _stock_name = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        exchange = Exchange(self._shared, request, threading.current_thread())
        stock_send = super().handle_request  # type: ignore[misc]
        return exchange.respond(_send(exchange, stock_send), Body, stock_send)

    def close(self) -> None:
        """End the calls in flight and close the connections. Safe from any thread."""
        self._end_calls()
        super().close()  # type: ignore[misc]
        for pause in self._shared.reporter.flush():
            time.sleep(pause)

    def __exit__(self, *exc_info: object, **named: object) -> None:
        self.close()


def _send(exchange: Exchange, stock_send: Callable[[Any], Any]) -> Any:
    def trace(step: str, info: dict[str, Any]) -> object:
        callers = exchange.follow(step, info)
        return callers and callers(step, info)

    while True:
        try:
            response = stock_send(exchange.next_request(trace))
            exchange.accept(response)
        except BaseException as error:
            if not exchange.recover(error):
                raise
        else:
            return response


class Body:
    def __init__(self, exchange: Exchange, stream: Any, stock_send: Callable[[Any], Any]) -> None:
        self._exchange = exchange
        self._stream = stream
        self._stock_send = stock_send

    def __iter__(self) -> Iterator[bytes]:
        exchange = self._exchange
        deliver, resume = exchange.call.deliver, exchange.call.resume
        exchange.start_reading()
        while True:
            try:
                resume()
                for chunk in self._stream:
                    if exchange.seam is not None:
                        chunk = exchange.across_seam(chunk)
                    if chunk:
                        deliver(chunk)
                        yield chunk
                        resume()
                self._stream.close()
                exchange.complete()
                return
            except GeneratorExit:
                supervisor.abandon(exchange.call)
                raise
            except BaseException as error:
                if not exchange.recover(error):
                    return
            self._stream = _send(exchange, self._stock_send).stream

    def close(self) -> None:
        if self._exchange.close():
            self._stream.close()

    def __del__(self) -> None:
        supervisor.abandon(self._exchange.call)
