"""The async shell, for asyncio and trio. Like the sync one, it only does the I/O."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from .._core.attempt import Attempt
from .._core.call import Call
from .._network.async_wire import AsyncWire
from .._network.pools import AsyncPool
from .._runtime.loops import Event, Loop, running_loop
from .._runtime.threads import LONGEST_WAIT, max_block_seconds
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .body import BodyBase
from .drain import run_out
from .exchange import Exchange
from .requests import Reply

if TYPE_CHECKING:
    import httpx

    Send = Callable[[httpx.Request], Awaitable[httpx.Response]]

_BYTES_A_TURN = 16 * 1024
"""An SDK takes a few milliseconds to parse this much, and we take less to hold it."""


class AsyncTransport(TransportBase[RequestT, ResponseT]):
    """Sends in the caller's task. Any number of tasks and loops may share it."""

    _pool_class = AsyncPool
    _stock_name = "AsyncHTTPTransport"

    async def handle_async_request(self, request: RequestT) -> ResponseT:
        stock_send = super().handle_async_request  # type: ignore[misc]
        loop = running_loop()
        exchange = Exchange(self._state, cast("httpx.Request", request), loop.current_task())
        try:
            exchange.start(loop)
            if max_block_seconds() < LONGEST_WAIT:
                loop.spawn(partial(_await_a_thread, loop, exchange.call))
            await _Shell(exchange, stock_send, loop).run()
            return cast(ResponseT, exchange.respond(AsyncBody))
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException:
            exchange.interrupt()
            await _clean_up(exchange.call.attempt)
            raise

    async def aclose(self) -> None:
        """End the calls in flight and close the connections."""
        self._end_calls()
        await super().aclose()  # type: ignore[misc]
        loop = running_loop()
        for pause in self._flush():
            await loop.wait(loop.event(), pause)

    async def __aexit__(self, *exc_info: object, **named: object) -> None:
        await self.aclose()


async def _await_a_thread(loop: Loop, call: Call) -> None:
    """The supervisor's thread could not be started, and only the waiting calls can try again."""
    while (pause := max_block_seconds()) < LONGEST_WAIT and not call.verdict:
        await loop.wait(loop.event(), pause)


class _Shell:
    """Takes a call's steps. A hedge has a task of its own, and the rest is the owner's."""

    _news: Event | None = None

    def __init__(self, exchange: Exchange, stock_send: Send, loop: Loop) -> None:
        self._exchange = exchange
        self._stock_send = stock_send
        self._loop = loop

    async def run(self) -> None:
        for step in self._exchange.steps(self):
            if isinstance(step, Reply):
                await self._read_ahead(step)
            else:
                self._news = self._loop.event()
                await self._loop.wait(self._news, min(step, LONGEST_WAIT))

    def wake_owner(self) -> None:
        self._loop.call_soon(self._wake_on_the_loop)

    def _wake_on_the_loop(self) -> None:
        if self._news is not None:
            self._news.set()

    def launch(self, context: contextvars.Context, start: Callable[[], Reply | None]) -> bool:
        loop = self._loop
        return loop.call_soon(partial(context.run, loop.spawn, partial(self._hedge, start)))

    async def _hedge(self, start: Callable[[], Reply | None]) -> None:
        # If the loop has been blocked, the silence may be only that nobody has read yet.
        for _ in range(self._loop.turns_to_deliver):
            await self._loop.checkpoint()
        if reply := start():
            try:
                await self._read_ahead(reply)
            except GeneratorExit:  # The loop has been closed, and the supervisor ends the call.
                raise
            except BaseException:
                self._exchange.report(reply, is_interrupted=True)
                raise

    async def _read_ahead(self, reply: Reply) -> None:
        exchange = self._exchange

        async def trace(step: str, info: Mapping[str, object]) -> None:
            if callers := exchange.follow(reply.attempt, step, info):
                await cast("Awaitable[object]", callers(step, info))

        try:
            response = await self._stock_send(exchange.outgoing(reply, trace))
            reply.async_stream = cast("httpx.AsyncByteStream", response.stream)
            reply.async_chunks = chunks = aiter(reply.async_stream)
            exchange.accept(reply, response)
            since_turn = 0
            while exchange.must_hold(reply):
                if (chunk := await anext(chunks, None)) is None:
                    await reply.async_stream.aclose()
                    exchange.end(reply)
                    continue
                reply.hold(chunk)
                # A read does not wait while the wire has bytes, and a burst can bring many.
                if (since_turn := since_turn + len(chunk)) >= _BYTES_A_TURN:
                    since_turn = 0
                    await self._loop.checkpoint()
        except Exception as error:
            exchange.end(reply, error)
        exchange.report(reply)
        if reply.attempt.verdict:
            await _clean_up(reply.attempt, reply.async_chunks)


async def _clean_up(attempt: Attempt, chunks: AsyncIterator[bytes] | None = None) -> None:
    """After an attempt has been cut. The loop would close its wire, but may get no other turn."""
    if isinstance(wire := attempt.lease.wire, AsyncWire):
        with contextlib.suppress(Exception):
            await wire.aclose()
            if chunks:
                await run_out(chunks)


def _is_on_another_loop(attempt: Attempt) -> bool:
    """Then the cut must do. httpcore's stream and its lock are for their own loop alone."""
    wire = attempt.lease.wire
    return isinstance(wire, AsyncWire) and wire.loop.key is not running_loop().key


class AsyncBody(BodyBase):
    """The body of an async response."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        reply = exchange.reply
        self._chunks = None if reply.attempt.verdict else reply.async_chunks
        """None if the attempt ended while it was held, and once a `Drain` has taken it over."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, reply, attempt = self._exchange, self._reply, self._attempt
        try:
            exchange.start_reading()
            since_turn = 0
            while chunk := self._next_held():
                yield chunk
                # Nothing here waits, so a long answer would otherwise block the whole loop.
                if (since_turn := since_turn + len(chunk)) >= _BYTES_A_TURN:
                    since_turn = 0
                    await running_loop().checkpoint()
            try:
                attempt.resume()
                assert self._chunks is not None  # Or there would be a verdict.
                async for chunk in self._chunks:
                    if chunk:
                        attempt.deliver(chunk)
                        yield chunk
                        attempt.resume()
                await reply.async_stream.aclose()
                exchange.end(reply)
            except Exception as error:
                exchange.end(reply, error)
                await _clean_up(attempt, self._chunks)
            self._conclude()
        except GeneratorExit:
            if self._is_with_its_reader:
                await self.aclose()
            else:
                supervisor.abandon(exchange.call)
            if isinstance(self._chunks, AsyncGenerator):
                await self._chunks.aclose()
            raise
        except BaseException:
            exchange.interrupt()
            await _clean_up(attempt)
            raise

    async def aclose(self) -> None:
        reply, attempt, chunks = self._reply, self._attempt, self._chunks
        if chunks is None or _is_on_another_loop(attempt):
            self._close()
        elif drain := self._close_and_drain():
            self._chunks = None
            await drain.aread(reply.async_stream, chunks)
        elif self._close():
            await reply.async_stream.aclose()
            await _clean_up(attempt, chunks if attempt.held_bytes else None)
        self._after_close()
