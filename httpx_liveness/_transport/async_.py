"""The async shell, for asyncio and trio. It mirrors `sync.py`."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from .._core import verdicts
from .._core.attempt import Attempt, AttemptStopped
from .._network.async_wire import AsyncWire
from .._network.pools import AsyncPool
from .._runtime.loops import Loop, running_loop
from .._runtime.threads import LONGEST_WAIT, max_block_seconds
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .drain import Drain
from .exchange import Exchange
from .race import Entrant, Race, hold, must_hold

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
        exchange = Exchange(self._state, cast("httpx.Request", request), loop.current_task())
        try:
            exchange.start(loop)
            if max_block_seconds() < LONGEST_WAIT:
                loop.spawn(partial(_await_a_thread, loop, exchange.call.attempt))
            sender = _Sender(exchange, stock_send)
            reply = await sender.send(loop)
            body = exchange.library.stream_class(AsyncBody)(sender, reply)
            return cast(ResponseT, exchange.respond(reply.response, body))
        except GeneratorExit:
            supervisor.abandon(exchange.call)
            raise
        except BaseException as error:
            exchange.call.finish(verdicts.CLOSED)  # Only a cancellation has no verdict.
            await _clean_up(exchange.call.attempt)
            if response := exchange.respond_and_fail(error):
                return cast(ResponseT, response)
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


async def _await_a_thread(loop: Loop, attempt: Attempt) -> None:
    while (pause := max_block_seconds()) < LONGEST_WAIT and not attempt.verdict:
        await loop.wait(loop.event(), pause)


class _Reply(NamedTuple):
    """The stock transport's response, and its body, of which some may have been read."""

    response: httpx.Response
    stream: httpx.AsyncByteStream
    chunks: AsyncIterator[bytes]


class _Sender:
    """Gets a call its response. A hedge has a task of its own; the rest is the owner's."""

    def __init__(self, exchange: Exchange, stock_send: Send) -> None:
        self.exchange = exchange
        self._stock_send = stock_send

    async def send(self, loop: Loop) -> _Reply:
        exchange = self.exchange
        while True:
            attempt = exchange.call.attempt
            try:
                race = exchange.race()
                return await (self._race(race, loop) if race else self.request(exchange.entrant))
            except Exception as error:
                try:
                    exchange.recover(error)
                finally:
                    await _clean_up(attempt)

    async def request(self, entrant: Entrant) -> _Reply:
        exchange = self.exchange

        async def trace(step: str, info: Mapping[str, object]) -> None:
            if callers := exchange.follow(entrant.attempt, step, info):
                await cast("Awaitable[object]", callers(step, info))

        response = await self._stock_send(exchange.outgoing(entrant, trace))
        exchange.accept(entrant.attempt, response)
        stream = cast("httpx.AsyncByteStream", response.stream)
        return _Reply(response, stream, aiter(stream))

    async def _race(self, race: Race, loop: Loop) -> _Reply:
        call, first, hedge_is_in = self.exchange.call, self.exchange.entrant, loop.event()
        hedges: list[_Reply] = []
        hedge = partial(self._hedge, race, hedges, hedge_is_in.set)
        with race.hedged_by(
            lambda context: loop.call_soon(partial(context.run, loop.spawn, hedge))
        ):
            result = await self._read_ahead(first)
        if race.report_first():
            await loop.wait(hedge_is_in, None)
        if hedges:
            await _discard(first.attempt, result)
            result = hedges.pop()
        if call.attempt.verdict:
            await _discard(call.attempt, result)
            raise AttemptStopped
        if isinstance(result, Exception):
            raise result
        return result

    async def _hedge(self, race: Race, hedges: list[_Reply], wake: Callable[[], None]) -> None:
        reply = None
        try:
            if entrant := race.enter_hedge():
                result = await self._read_ahead(entrant)
                reply = None if isinstance(result, Exception) else result
        finally:
            has_won = race.report_hedge(has_failed=reply is None)
            hedges += [reply] if reply and has_won else []
            wake()
        if entrant and not has_won:
            await _discard(entrant.attempt, result)

    async def _read_ahead(self, entrant: Entrant) -> _Reply | Exception:
        try:
            reply = await self.request(entrant)
            while must_hold(entrant.attempt):
                hold(entrant.attempt, chunk := await anext(reply.chunks, None))
                if chunk is None:
                    break
        except Exception as error:
            return error
        return reply


async def _discard(attempt: Attempt, result: _Reply | Exception) -> None:
    await _clean_up(attempt, result.chunks if isinstance(result, _Reply) else None)


async def _clean_up(attempt: Attempt, chunks: AsyncIterator[bytes] | None = None) -> None:
    """After an attempt has been cut. The loop would close its wire, but may get no other turn."""
    if isinstance(wire := attempt.lease.wire, AsyncWire):
        with contextlib.suppress(Exception):
            await wire.aclose()
            if chunks:
                await _run_out(chunks)


def _is_on_another_loop(attempt: Attempt) -> bool:
    """Then the cut must do. httpcore's stream and its lock are for their own loop alone."""
    wire = attempt.lease.wire
    return isinstance(wire, AsyncWire) and wire.loop.key is not running_loop().key


async def _run_out(chunks: AsyncIterator[bytes]) -> None:
    """Let httpcore's nested generators meet a cut wire. Dropped half-way, they make trio warn."""
    async for _ in chunks:
        pass


class AsyncBody:
    """A response's body. One task at a time reads it, and anybody may close it."""

    def __init__(self, sender: _Sender, reply: _Reply) -> None:
        self._sender = sender
        self._stream, self._chunks = reply.stream, reply.chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, is_reconnect = self._sender.exchange, False
        try:
            exchange.start_reading()
            while True:
                attempt = exchange.call.attempt
                try:
                    if is_reconnect:
                        _, self._stream, self._chunks = await self._sender.request(exchange.entrant)
                    for chunk in attempt.take_held():
                        yield chunk
                    attempt.resume()
                    async for chunk in self._chunks:
                        if exchange.resumed_with is not None:
                            chunk = exchange.without_bom(chunk)
                        if chunk:
                            attempt.deliver(chunk)
                            yield chunk
                            attempt.resume()
                    await self._stream.aclose()
                    exchange.complete(attempt)
                    return
                except Exception as error:
                    try:
                        if not (is_reconnect := exchange.recover(error)):
                            return
                    finally:
                        await _clean_up(attempt, self._chunks)
        except GeneratorExit:
            if exchange.is_between_reads:
                await self.aclose()
            else:
                supervisor.abandon(exchange.call)
            if isinstance(self._chunks, AsyncGenerator):
                await self._chunks.aclose()
            raise
        except BaseException:
            exchange.call.finish(verdicts.CLOSED)
            await _clean_up(exchange.call.attempt)
            raise

    async def aclose(self) -> None:
        exchange, stream, chunks = self._sender.exchange, self._stream, self._chunks
        if drain := exchange.close_and_keep():
            self._stream = exchange.library.ByteStream(b"")
            self._chunks = aiter(self._stream)
            await _read_drain(drain, stream, chunks)
        elif exchange.close() and not _is_on_another_loop(exchange.call.attempt):
            await stream.aclose()
            attempt = exchange.call.attempt
            await _clean_up(attempt, chunks if attempt.is_holding else None)


async def _read_drain(
    drain: Drain, stream: httpx.AsyncByteStream, chunks: AsyncIterator[bytes]
) -> None:
    is_clean = is_handed_on = False
    try:
        with contextlib.suppress(Exception):
            while not drain.needs_a_helper:
                if (chunk := await anext(chunks, None)) is None:
                    await stream.aclose()
                    is_clean = True
                    return None
                if not drain.is_harmless(chunk):
                    drain.end(is_clean=False)
                    return await _run_out(chunks)
            drain.pass_to_helper()
            rest = partial(_read_drain, drain, stream, chunks)
            cast(AsyncWire, drain.wire).spawn_reader(rest)
            is_handed_on = True
    finally:
        if not is_handed_on:
            drain.end(is_clean=is_clean)
