"""The async shell, for asyncio and trio. It mirrors `sync.py`."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

from .._network.async_wire import AsyncWire
from .._network.loops import running_loop
from .._network.pool import Lease
from .._network.pools import AsyncPool
from .._supervision import verdicts
from .._supervision.call import Halted
from .._supervision.supervisor import supervisor
from .base import TransportBase
from .exchange import Exchange

Send = Callable[[Any], Awaitable[Any]]


class AsyncTransport(TransportBase):
    _pool_class = AsyncPool
    _stock_name = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        exchange = Exchange(self._shared, request, running_loop().current_task())
        stock_send = super().handle_async_request  # type: ignore[misc]
        return exchange.respond(await _send(exchange, stock_send), AsyncBody, stock_send)

    async def aclose(self) -> None:
        """End the calls in flight and close the connections."""
        self._end_calls()
        await super().aclose()  # type: ignore[misc]
        loop = running_loop()
        for pause in self._shared.reporter.flush():
            await loop.wait(loop.event(), pause)

    async def __aexit__(self, *exc_info: object, **named: object) -> None:
        await self.aclose()


async def _send(exchange: Exchange, stock_send: Send) -> Any:
    async def trace(step: str, info: dict[str, Any]) -> None:
        if callers := exchange.follow(step, info):
            await callers(step, info)

    while True:
        try:
            response = await stock_send(exchange.next_request(trace))
            exchange.accept(response)
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException as error:
            if not await _recover(exchange, error):
                raise
        else:
            return response


async def _recover(exchange: Exchange, error: BaseException) -> bool:
    lease = exchange.call.lease
    try:
        return exchange.recover(error)
    finally:
        try:
            await _close_cut_wire(lease)
        except BaseException:  # Cancelled between two attempts.
            exchange.call.end(verdicts.CLOSED)
            raise


async def _close_cut_wire(lease: Lease | None) -> None:
    """The loop would do this by itself, but it may not get another turn."""
    if lease and isinstance(wire := lease.wire, AsyncWire):
        await wire.aclose()


async def _run_out(chunks: AsyncIterator[bytes]) -> None:
    """Let httpcore's nested generators meet the cut wire. Dropped half-way, they make trio warn."""
    with contextlib.suppress(Exception):
        async for _ in chunks:
            pass


class AsyncBody:
    def __init__(self, exchange: Exchange, stream: Any, stock_send: Send) -> None:
        self._exchange = exchange
        self._stream = stream
        self._stock_send = stock_send

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange = self._exchange
        deliver, resume = exchange.call.deliver, exchange.call.resume
        exchange.start_reading()
        while True:
            chunks = aiter(self._stream)
            try:
                resume()
                async for chunk in chunks:
                    if exchange.seam is not None:
                        chunk = exchange.across_seam(chunk)
                    if chunk:
                        deliver(chunk)
                        yield chunk
                        resume()
                await self._stream.aclose()
                exchange.complete()
                return
            except GeneratorExit:
                supervisor.abandon(exchange.call)
                if isinstance(chunks, AsyncGenerator):
                    await chunks.aclose()
                raise
            except BaseException as error:
                lease = exchange.call.lease
                try:
                    if not await _recover(exchange, error):
                        return
                finally:
                    if isinstance(error, Halted) and lease and lease.wire:
                        await _run_out(chunks)
            self._stream = (await _send(exchange, self._stock_send)).stream

    async def aclose(self) -> None:
        if self._exchange.close():
            await self._stream.aclose()
            await _close_cut_wire(self._exchange.call.lease)

    def __del__(self) -> None:
        supervisor.abandon(self._exchange.call)
