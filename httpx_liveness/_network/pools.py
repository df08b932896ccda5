"""The sync and async faces of the pool, which the stock transports call as they would httpcore's.

Neither cleans up after a failure: the call's end releases the lease, whoever brings it about.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, cast

from .._threads import Mailbox
from .async_wire import AsyncWire, new_async_wire
from .http11 import read_directly
from .loops import running_loop
from .patched import patched_pool
from .pool import TICKET, Pool, Ticket
from .sync_wire import SyncWire

if TYPE_CHECKING:
    from httpcore import Request, Response

_SCHEMES = (b"http", b"https", b"ws", b"wss")


def _finish(ticket: Ticket, request: Request, response: Response) -> Response:
    if not ticket.caller_traces:
        read_directly(ticket.lease.route, request, response)
    ticket.on_response(response)
    return response


class SyncPool(Pool):
    """Waits for a slot by blocking the thread."""

    def handle_request(self, request: Request) -> Response:
        httpcore = request.extensions[TICKET].lease.route.httpcore
        patched = patched_pool(httpcore, "handle_request", self._handle)
        return patched.handle_request(request) if patched else self._handle(request)

    def _handle(self, request: Request) -> Response:
        ticket: Ticket = request.extensions[TICKET]
        try:
            response = self._send(ticket, request)
        except Exception:
            ticket.on_error()
            raise
        return _finish(ticket, request, response)

    def _send(self, ticket: Ticket, request: Request) -> Response:
        lease, httpcore = ticket.lease, ticket.lease.route.httpcore
        if request.url.scheme not in _SCHEMES:
            return lease.route.pool.handle_request(request)  # Raises the stock error.
        self._claim(lease)
        if self._must_wait(lease):
            changes: Mailbox[None] = Mailbox()
            lease.on_change(partial(changes.put, None))
            if self._must_wait(lease):
                changes.get(request.extensions["timeout"].get("pool"))
        while True:
            connection = self._checkout(
                ticket, request, None, partial(SyncWire, httpcore, self._options)
            )
            try:
                return connection.core.handle_request(request)
            except httpcore.ConnectionNotAvailable:
                continue

    def close(self) -> None:
        self._cut_all()

    def __enter__(self) -> SyncPool:
        return self


class AsyncPool(Pool):
    """Waits for a slot on the running loop."""

    async def handle_async_request(self, request: Request) -> Response:
        httpcore = request.extensions[TICKET].lease.route.httpcore
        patched = patched_pool(httpcore, "handle_async_request", self._handle)
        return await (patched.handle_async_request(request) if patched else self._handle(request))

    async def _handle(self, request: Request) -> Response:
        ticket: Ticket = request.extensions[TICKET]
        try:
            response = await self._send(ticket, request)
        except Exception:
            ticket.on_error()
            raise
        return _finish(ticket, request, response)

    async def _send(self, ticket: Ticket, request: Request) -> Response:
        lease, httpcore = ticket.lease, ticket.lease.route.httpcore
        if request.url.scheme not in _SCHEMES:
            return await lease.route.pool.handle_async_request(request)  # Raises the stock error.
        loop = running_loop()
        granted = None

        def new_wire() -> AsyncWire:
            return new_async_wire(httpcore, self._options, lease.route.backend, loop)

        def on_change() -> None:
            if lease.is_released:
                scope.cancel()
            elif granted is not None:
                granted.set()

        # Up to the headers there may be no socket to shut down: in the queue, in a lookup or a
        # connect, or in the caller's own upload iterator. Reads of the body need no scope.
        async with loop.cancel_scope() as scope:
            lease.on_change(partial(loop.call_soon, on_change))
            try:
                self._claim(lease)
                if self._must_wait(lease):
                    granted = loop.event()
                    await loop.wait(granted, request.extensions["timeout"].get("pool"))
                while True:
                    connection = self._checkout(ticket, request, loop.key, new_wire)
                    cast(AsyncWire, connection.wire).loop = loop
                    try:
                        return await connection.core.handle_async_request(request)
                    except httpcore.ConnectionNotAvailable:
                        continue
            finally:
                lease.on_change(None)
        raise httpcore.ReadError("The call has ended")

    async def aclose(self) -> None:
        for wire in self._cut_all():
            await cast(AsyncWire, wire).aclose()

    async def __aenter__(self) -> AsyncPool:
        return self
