"""The async shell, for asyncio and trio. It mirrors `sync.py`."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from .._network.async_wire import AsyncWire
from .._network.loops import Loop, running_loop
from .._network.pools import AsyncPool
from .._supervision import verdicts
from .._supervision.attempt import Attempt, AttemptStopped
from .._supervision.supervisor import supervisor
from .._threads import LONGEST_WAIT, patience
from .._typing import RequestT, ResponseT
from .base import TransportBase
from .exchange import Exchange

if TYPE_CHECKING:
    import httpx

    Send = Callable[[httpx.Request], Awaitable[httpx.Response]]


class AsyncTransport(TransportBase[RequestT, ResponseT]):
    """Sends in the caller's task. Any number of tasks and loops may share it."""

    _pool_class = AsyncPool
    _stock_name = "AsyncHTTPTransport"

    async def handle_async_request(self, request: RequestT) -> ResponseT:
        stock_send = super().handle_async_request  # type: ignore[misc]
        loop = running_loop()
        exchange = Exchange(self._shared, cast("httpx.Request", request), loop.current_task())
        try:
            exchange.start(loop)
            if patience() < LONGEST_WAIT:
                loop.spawn(partial(_await_a_thread, loop, exchange.call.attempt))
            response = await _send(exchange, stock_send)
            body = exchange.library.stream_class(AsyncBody)(exchange, response, stock_send)
            return cast(ResponseT, exchange.respond(response, body))
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException:  # Only the caller's own cancellation finds no verdict.
            exchange.call.finish(verdicts.CLOSED)
            await _close_cut_wire(exchange.call.attempt)
            raise

    async def aclose(self) -> None:
        """End the calls in flight and close the connections."""
        self._end_calls()
        await super().aclose()  # type: ignore[misc]
        loop = running_loop()
        for pause in self._shared.reporter.flush():
            await loop.wait(loop.event(), pause)

    async def __aexit__(self, *exc_info: object, **named: object) -> None:
        await self.aclose()


async def _await_a_thread(loop: Loop, attempt: Attempt) -> None:
    while (pause := patience()) < LONGEST_WAIT and not attempt.verdict:
        await loop.wait(loop.event(), pause)


async def _send(exchange: Exchange, stock_send: Send) -> httpx.Response:
    while True:
        try:
            return await _request(exchange, exchange.call.attempt, stock_send)
        except Exception as error:
            if not await _recover(exchange, error):
                raise


async def _request(exchange: Exchange, attempt: Attempt, stock_send: Send) -> httpx.Response:
    async def trace(step: str, info: Mapping[str, object]) -> None:
        if callers := exchange.follow(attempt, step, info):
            await cast("Awaitable[object]", callers(step, info))

    response = await stock_send(exchange.outgoing(attempt, trace))
    exchange.accept(attempt, response)
    return response


async def _recover(exchange: Exchange, error: Exception) -> bool:
    attempt = exchange.call.attempt
    try:
        return exchange.recover(error)
    finally:
        await _close_cut_wire(attempt)


async def _close_cut_wire(attempt: Attempt) -> None:
    """The loop would do this by itself, but it may not get another turn."""
    if isinstance(wire := attempt.lease.wire, AsyncWire):
        await wire.aclose()


async def _run_out(chunks: AsyncIterator[bytes]) -> None:
    """Let httpcore's nested generators meet the cut wire. Dropped half-way, they make trio warn."""
    with contextlib.suppress(Exception):
        async for _ in chunks:
            pass


class AsyncBody:
    """A response's body. One task at a time reads it, and anybody may close it."""

    def __init__(self, exchange: Exchange, response: httpx.Response, stock_send: Send) -> None:
        self._exchange = exchange
        self._stream = cast("httpx.AsyncByteStream", response.stream)
        self._stock_send = stock_send

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange = self._exchange
        try:
            exchange.start_reading()
            while True:
                attempt, chunks = exchange.call.attempt, aiter(self._stream)
                try:
                    attempt.resume()
                    async for chunk in chunks:
                        if chunk := exchange.pass_on(attempt, chunk):
                            yield chunk
                            attempt.resume()
                    await self._stream.aclose()
                    exchange.complete(attempt)
                    return
                except Exception as error:
                    try:
                        if not await _recover(exchange, error):
                            return
                    finally:
                        if isinstance(error, AttemptStopped) and attempt.lease.wire:
                            await _run_out(chunks)
                response = await _send(exchange, self._stock_send)
                self._stream = cast("httpx.AsyncByteStream", response.stream)
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()
            raise
        except BaseException:
            exchange.call.finish(verdicts.CLOSED)
            await _close_cut_wire(exchange.call.attempt)
            raise

    async def aclose(self) -> None:
        if self._exchange.close():
            await self._stream.aclose()
            await _close_cut_wire(self._exchange.call.attempt)
