"""The sync shell."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from .._core import verdicts
from .._core.attempt import AttemptStopped
from .._network.pools import SyncPool
from .._runtime.threads import Mailbox, sleep, start_thread
from .._typing import RequestT, ResponseT
from .._watchdog.supervisor import supervisor
from .base import TransportBase
from .drain import Drain
from .exchange import Exchange
from .race import Entrant, Race, hold, must_hold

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
            sender = _Sender(exchange, stock_send)
            reply = sender.send()
            body = exchange.library.stream_class(Body)(sender, reply)
            return cast(ResponseT, exchange.respond(reply.response, body))
        except BaseException as error:
            exchange.call.finish(verdicts.CLOSED)  # Only the caller's own interrupt has no verdict.
            if response := exchange.respond_and_fail(error):
                return cast(ResponseT, response)
            raise

    def close(self) -> None:
        """End the calls in flight and close the connections. Safe from any thread."""
        self._end_calls()
        super().close()  # type: ignore[misc]
        for pause in self._flush():
            sleep(pause)

    def __exit__(self, *exc_info: object, **named: object) -> None:
        self.close()


class _Reply(NamedTuple):
    """The stock transport's response, and its body, of which some may have been read."""

    response: httpx.Response
    stream: httpx.SyncByteStream
    chunks: Iterator[bytes]


class _Sender:
    """Gets a call its response. A hedge has a thread of its own; the rest is the owner's."""

    def __init__(self, exchange: Exchange, stock_send: Send) -> None:
        self.exchange = exchange
        self._stock_send = stock_send

    def send(self) -> _Reply:
        exchange = self.exchange
        while True:
            try:
                race = exchange.race()
                return self._race(race) if race else self.request(exchange.entrant)
            except Exception as error:
                exchange.recover(error)

    def request(self, entrant: Entrant) -> _Reply:
        exchange = self.exchange

        def trace(step: str, info: Mapping[str, object]) -> object:
            callers = exchange.follow(entrant.attempt, step, info)
            return callers and callers(step, info)

        response = self._stock_send(exchange.outgoing(entrant, trace))
        exchange.accept(entrant.attempt, response)
        stream = cast("httpx.SyncByteStream", response.stream)
        return _Reply(response, stream, iter(stream))

    def _race(self, race: Race) -> _Reply:
        hedges: Mailbox[_Reply | None] = Mailbox()
        hedge = partial(self._hedge, race, hedges)
        with race.hedged_by(lambda context: start_thread("hedge", partial(context.run, hedge))):
            result = self._read_ahead(self.exchange.entrant)
        if race.report_first():
            result = hedges.get() or result
        if self.exchange.call.attempt.verdict:
            raise AttemptStopped
        if isinstance(result, Exception):
            raise result
        return result

    def _hedge(self, race: Race, hedges: Mailbox[_Reply | None]) -> None:
        reply = None
        try:
            if entrant := race.enter_hedge():
                result = self._read_ahead(entrant)
                reply = None if isinstance(result, Exception) else result
        finally:
            hedges.put(reply if race.report_hedge(has_failed=reply is None) else None)

    def _read_ahead(self, entrant: Entrant) -> _Reply | Exception:
        try:
            reply = self.request(entrant)
            while must_hold(entrant.attempt):
                hold(entrant.attempt, chunk := next(reply.chunks, None))
                if chunk is None:
                    break
        except Exception as error:
            return error
        return reply


class Body:
    """A response's body. One thread at a time reads it, and any may close it."""

    def __init__(self, sender: _Sender, reply: _Reply) -> None:
        self._sender = sender
        self._stream, self._chunks = reply.stream, reply.chunks

    def __iter__(self) -> Iterator[bytes]:
        exchange, is_reconnect = self._sender.exchange, False
        try:
            exchange.start_reading()
            while True:
                attempt = exchange.call.attempt
                try:
                    if is_reconnect:
                        _, self._stream, self._chunks = self._sender.request(exchange.entrant)
                    yield from attempt.take_held()
                    attempt.resume()
                    for chunk in self._chunks:
                        if exchange.resumed_with is not None:
                            chunk = exchange.without_bom(chunk)
                        if chunk:
                            attempt.deliver(chunk)
                            yield chunk
                            attempt.resume()
                    self._stream.close()
                    exchange.complete(attempt)
                    return
                except Exception as error:
                    if not (is_reconnect := exchange.recover(error)):
                        return
        except GeneratorExit:
            if exchange.is_between_reads:
                self.close()
            else:
                supervisor.abandon(exchange.call)
            raise
        except BaseException:
            exchange.call.finish(verdicts.CLOSED)
            raise

    def close(self) -> None:
        exchange, stream, chunks = self._sender.exchange, self._stream, self._chunks
        if drain := exchange.close_and_keep():
            self._stream, self._chunks = exchange.library.ByteStream(b""), iter(())
            _read_drain(drain, stream, chunks)
        elif exchange.close():
            stream.close()


def _read_drain(drain: Drain, stream: httpx.SyncByteStream, chunks: Iterator[bytes]) -> None:
    is_clean = is_handed_on = False
    try:
        with contextlib.suppress(Exception):
            while not drain.needs_a_helper:
                if (chunk := next(chunks, None)) is None:
                    stream.close()
                    is_clean = True
                    return
                if not drain.is_harmless(chunk):
                    return
            drain.pass_to_helper()
            rest = partial(_read_drain, drain, stream, chunks)
            is_handed_on = start_thread("drain", rest)
    finally:
        if not is_handed_on:
            drain.end(is_clean=is_clean)
