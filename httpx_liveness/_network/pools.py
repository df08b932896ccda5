"""The sync and async faces of the pool, which the stock transports call as they would httpcore's.

Neither cleans up after a failure: the call's end releases the lease, whoever brings it about.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, cast

from .._runtime.loops import Loop, running_loop
from .._runtime.threads import Mailbox
from .async_backend_wire import AsyncBackendWire
from .async_wire import AsyncWire
from .http11 import read_directly
from .keepalive import SocketOptions
from .patched import has_patched_async_connect, has_patched_sync_connect, patched_pool
from .pool import POOL_REQUEST, Pool, PoolRequest
from .stock import Core
from .sync_backend_wire import SyncBackendWire
from .sync_wire import SyncWire
from .wire import Wire

if TYPE_CHECKING:
    from httpcore import Request, Response

_SCHEMES = (b"http", b"https", b"ws", b"wss")


def new_sync_wire(httpcore: ModuleType, options: SocketOptions, backend: object) -> Wire:
    """`backend` is httpcore's own, which is used only if the program has patched it."""
    if backend is not None and has_patched_sync_connect(httpcore):
        return SyncBackendWire(httpcore, options, backend)
    return SyncWire(httpcore, options)


def new_async_wire(
    httpcore: ModuleType, options: SocketOptions, backend: object, loop: Loop
) -> AsyncWire:
    """`backend` is httpcore's own, which is used on trio, or if the program has patched it."""
    if loop.library == "asyncio" and not has_patched_async_connect(httpcore):
        from .asyncio_wire import AsyncioWire  # A sync program should not pay for asyncio.

        return AsyncioWire(httpcore, options, loop)
    return AsyncBackendWire(httpcore, options, backend, loop)


def _finish(pool_request: PoolRequest, request: Request, response: Response) -> Response:
    if not pool_request.caller_traces:
        read_directly(pool_request.lease.route, request, response)
    pool_request.on_response(response)
    return response


class SyncPool(Pool):
    """Waits for a slot by blocking the thread."""

    def handle_request(self, request: Request) -> Response:
        httpcore = request.extensions[POOL_REQUEST].lease.route.httpcore
        patched: Core | None = patched_pool(httpcore, "handle_request", self._handle)
        return patched.handle_request(request) if patched else self._handle(request)

    def _handle(self, request: Request) -> Response:
        pool_request: PoolRequest = request.extensions[POOL_REQUEST]
        try:
            response = self._send(pool_request, request)
        except Exception:
            pool_request.on_error()
            raise
        return _finish(pool_request, request, response)

    def _send(self, pool_request: PoolRequest, request: Request) -> Response:
        lease, httpcore = pool_request.lease, pool_request.lease.route.httpcore
        if request.url.scheme not in _SCHEMES:
            return lease.route.pool.handle_request(request)  # Raises the stock error.
        self._claim(lease)
        if self._must_wait(lease):
            changes: Mailbox[None] = Mailbox()
            lease.on_change(partial(changes.put, None))
            if self._must_wait(lease):
                changes.get(request.extensions["timeout"].get("pool"))
        new_wire = partial(new_sync_wire, httpcore, self._options, lease.route.backend)
        while True:
            connection = self._checkout(pool_request, request, None, new_wire)
            try:
                return connection.core.handle_request(request)
            except httpcore.ConnectionNotAvailable:
                continue
            except (httpcore.NetworkError, httpcore.RemoteProtocolError):
                self._note_drop(lease, connection)
                raise

    def close(self) -> None:
        self._cut_all()

    def __enter__(self) -> SyncPool:
        return self


class AsyncPool(Pool):
    """Waits for a slot on the running loop."""

    async def handle_async_request(self, request: Request) -> Response:
        httpcore = request.extensions[POOL_REQUEST].lease.route.httpcore
        patched: Core | None = patched_pool(httpcore, "handle_async_request", self._handle)
        return await (patched.handle_async_request(request) if patched else self._handle(request))

    async def _handle(self, request: Request) -> Response:
        pool_request: PoolRequest = request.extensions[POOL_REQUEST]
        try:
            response = await self._send(pool_request, request)
        except Exception:
            pool_request.on_error()
            raise
        return _finish(pool_request, request, response)

    async def _send(self, pool_request: PoolRequest, request: Request) -> Response:
        lease, httpcore = pool_request.lease, pool_request.lease.route.httpcore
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
                    connection = self._checkout(pool_request, request, loop.key, new_wire)
                    cast(AsyncWire, connection.wire).loop = loop
                    try:
                        return await connection.core.handle_async_request(request)
                    except httpcore.ConnectionNotAvailable:
                        continue
                    except (httpcore.NetworkError, httpcore.RemoteProtocolError):
                        self._note_drop(lease, connection)
                        raise
            finally:
                lease.on_change(None)
        raise httpcore.ReadError("The call has ended")

    async def aclose(self) -> None:
        for wire in self._cut_all():
            await cast(AsyncWire, wire).aclose()

    async def __aenter__(self) -> AsyncPool:
        return self
