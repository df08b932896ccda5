"""The async transport, for asyncio and trio. Like the sync one, it only does the I/O."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._network.async_wire import AsyncWire
from .._network.pools import AsyncPool
from .._runtime.loops import Event, Loop, running_loop
from .._runtime.threads import LONGEST_WAIT, max_block_seconds
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .body import BodyBase, Holder, follow
from .drain import run_out
from .exchange import Exchange
from .requests import Outgoing
from .shell import ShellBase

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
        loop = running_loop()
        exchange = Exchange(self._state, cast("httpx.Request", request), loop.current_task())
        shell = _Shell(exchange, super().handle_async_request, loop)  # type: ignore[misc]
        attempt = exchange.call.attempt
        try:
            exchange.start(loop)
            if max_block_seconds() < LONGEST_WAIT:
                loop.spawn(partial(_await_a_thread, loop, exchange.call))
            for step in shell.steps():
                if isinstance(step, AsyncBody):
                    attempt = step.attempt
                    await step.read_ahead()
                else:
                    await shell.wait(step)
            return cast(ResponseT, shell.respond())
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException:
            shell.leave()
            await _clean_up(attempt)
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


class _Shell(ShellBase["AsyncBody"]):
    """Its helpers are tasks on the owner's loop."""

    _news: Event | None = None

    def __init__(self, exchange: Exchange, stock_send: Send, loop: Loop) -> None:
        super().__init__(exchange)
        self.stock_send = stock_send
        self.loop = loop

    def new_body(self, attempt: Attempt, outgoing: Outgoing, holder: Holder | None) -> AsyncBody:
        return self.exchange.library.stream_class(AsyncBody)(self, attempt, outgoing, holder)

    async def wait(self, seconds: float = LONGEST_WAIT) -> None:
        self._news = self.loop.event()
        await self.loop.wait(self._news, max(0.0, min(seconds, LONGEST_WAIT)))

    def wake_owner(self) -> None:
        self.loop.call_soon(self._wake_on_the_loop)

    def _wake_on_the_loop(self) -> None:
        if self._news is not None:
            self._news.set()

    def start_helper(
        self, context: contextvars.Context, job: AsyncBody | Callable[[], None]
    ) -> bool:
        async def work() -> None:
            await job.help() if isinstance(job, AsyncBody) else job()

        return self.loop.call_soon(partial(context.run, self.loop.spawn, work))

    def after_readers_catch_up(self, function: Callable[[], None]) -> None:
        async def let_readers_run() -> None:
            for _ in range(self.loop.turns_to_deliver):
                await self.loop.checkpoint()
            function()

        self.loop.call_soon(partial(self.loop.spawn, let_readers_run))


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
    return isinstance(wire, AsyncWire) and not wire.loop.is_current


class AsyncBody(BodyBase):
    """The body of an async response."""

    _stream: httpx.AsyncByteStream
    _chunks: AsyncIterator[bytes] | None = None
    """None if the attempt ended while it was held, and once a `Drain` has taken it over."""

    def __init__(
        self, shell: _Shell, attempt: Attempt, outgoing: Outgoing, holder: Holder | None
    ) -> None:
        super().__init__(shell.exchange, attempt, outgoing, holder)
        self._shell = shell

    async def read_ahead(self) -> None:
        """Send the request, and hold chunks for as long as the race wants."""
        exchange, attempt = self._exchange, self.attempt

        async def trace(step: str, info: Mapping[str, object]) -> None:
            if callers := follow(exchange, attempt, step, info):
                await cast("Awaitable[object]", callers(step, info))

        try:
            response = await self._shell.stock_send(self._request(trace))
            self._stream = cast("httpx.AsyncByteStream", response.stream)
            self._chunks = chunks = aiter(self._stream)
            self._accept(response)
            since_turn = 0
            while self._must_hold():
                if (chunk := await anext(chunks, None)) is None:
                    await self._stream.aclose()
                    self._end()
                    continue
                self._hold(chunk)
                # A read does not wait while the wire has bytes, and a burst can bring many.
                if (since_turn := since_turn + len(chunk)) >= _BYTES_A_TURN:
                    since_turn = 0
                    await self._shell.loop.checkpoint()
        except Exception as error:
            self._end(error)
        self._finish_read_ahead()
        if attempt.verdict:
            rest, self._chunks = self._chunks, None
            await _clean_up(attempt, rest)

    async def help(self) -> None:
        """Read ahead in a helper's task."""
        with self._as_helper(self._shell.wake_owner):
            await self.read_ahead()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        attempt = self.attempt
        try:
            self._start_reading()
            since_turn = 0
            while (chunk := self._next_held()) or self.has_helper:
                if not chunk:  # `hold_seconds` has released the body while its helper is in a read.
                    await self._shell.wait()
                    continue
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
                await self._stream.aclose()
                self._end()
            except Exception as error:
                self._end(error)
                await _clean_up(attempt, self._chunks)
            self._conclude()
        except GeneratorExit:
            if self._is_with_its_reader:
                await self.aclose()
            else:
                supervisor.abandon(self._call)
            if isinstance(self._chunks, AsyncGenerator) and not self.has_helper:
                await self._chunks.aclose()
            raise
        except BaseException:
            self._call.finish(verdicts.CLOSED)
            await _clean_up(attempt)
            raise

    async def aclose(self) -> None:
        attempt, chunks = self.attempt, self._chunks
        if chunks is None or _is_on_another_loop(attempt):
            self._close()
        elif drain := self._close_and_drain():
            self._chunks = None
            await drain.aread(self._stream, chunks)
        elif self._close():
            await self._stream.aclose()
            await _clean_up(attempt, chunks if attempt.held_bytes else None)
        self._after_close()
