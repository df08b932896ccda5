"""The wire of the async transport: a wrapper around httpcore's own backend and stream.

The descriptor rule of `guard.py`, for a socket that belongs to an event loop: only the loop's
thread releases it, and asyncio may do so of its own accord during any read or write. So while
one is under way a stranger leaves even the shutdown to that thread. Otherwise it shuts down at
once, and the server sees the call go although the loop is busy or stopped. Once the loop is
closed nobody can be using the descriptor, and a cut from any thread releases it.
"""

from __future__ import annotations

import contextlib
import math
import socket
import ssl
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _clock
from .guard import shut_down
from .keepalive import SocketOptions, TCPInfo, tcp_info
from .loops import Loop, running_loop
from .wire import Wire

_disowned: list[object] = []  # Finalizing one would edit the epoll set that the parent shares.


class AsyncWire(Wire):
    def __init__(self, httpcore: Any, options: SocketOptions, backend: Any, loop: Loop) -> None:
        super().__init__(httpcore, options)
        self.loop = loop
        self._backend = backend
        self._stream: Any = None
        self._socket: Any = None
        self._transport: Any = None
        self._closing = False
        self._reset = False
        self._begun = 0
        self._succeeded = 0  # While these two differ, the loop may release the descriptor.
        self._starved_at = -math.inf
        self._checking = False

    def cut(self, *, reset: bool = False) -> None:
        with self._lock:
            is_first = not self.is_cut
            if is_first:
                self.is_cut, self._reset = True, reset
            if self._stream is None:
                return
            if is_first and not (self._closing or self.loop.is_closed):
                if self._begun == self._succeeded or threading.get_ident() == self.loop.thread:
                    self._shut_down()
                self.loop.call_soon(self._finish_cut)
            if self.loop.is_closed:
                self._release()

    def _release(self) -> None:
        """In place of a closed loop. uvloop has released its own descriptors."""
        sock = self._socket
        if self._transport is not None:
            sock = getattr(self._transport, "_sock", None)
        if sock is not None and sock.fileno() >= 0:
            self._shut_down()
            socket.close(sock.detach())  # trio's `close` needs a run.
            if self._transport is not None:
                self._transport._sock = None  # Or its finalizer warns.

    def _finish_cut(self) -> None:
        if not self._closing:
            self._shut_down()
            self.loop.spawn(self._close_quietly)  # There may be no reader to do it.

    async def _close_quietly(self) -> None:
        with contextlib.suppress(Exception):
            await self.aclose()

    def _shut_down(self) -> None:
        descriptor = self._socket.fileno()
        if descriptor >= 0:
            # uvloop's stand-in for a socket has no `shutdown`, and test suites forbid new sockets
            # by replacing `socket.socket`.
            family = self._socket.family
            borrowed: Any = socket.SocketType(family, socket.SOCK_STREAM, 0, descriptor)
            try:
                shut_down(borrowed, reset=self._reset)
            finally:
                borrowed.detach()

    def disown(self) -> None:
        self._lock = threading.RLock()
        _disowned.append(self._stream)
        self.is_cut, self.observer, self._stream = True, None, None

    @property
    def is_stranded(self) -> bool:
        return self.loop.is_closed

    def starved_at(self, wake: Callable[[], None]) -> float:
        if not self._checking and self._begun != self._succeeded:
            self._checking = True
            self.loop.call_soon(partial(self._check, None, self.loop.turns_to_deliver, wake))
        return self._starved_at

    def _check(self, start: tuple[float, int] | None, turns: int, wake: Callable[[], None]) -> None:
        """On the loop: see whether one read or write outlasts enough turns to have been served."""
        since, begun = start = start or (_clock.awake(), self._begun)
        waiting = begun == self._begun != self._succeeded and not (self.is_cut or self._closing)
        if waiting and turns:
            self.loop.call_soon(partial(self._check, start, turns - 1, wake))
            return
        self._checking = False
        if waiting:
            self._starved_at = since
            wake()

    def tcp_info(self) -> TCPInfo | None:
        # Reading an option harms nobody, but counts only if the number was still ours after it.
        sock = self._socket
        info = None if sock is None or sock.fileno() < 0 else tcp_info(sock)
        return info if info and sock.fileno() >= 0 else None

    def _begin(self, error_name: str) -> Any:
        with self._lock:  # Waits out a stranger's shutdown.
            if self.is_cut:
                raise getattr(self._httpcore, error_name)("The connection was closed")
            self._begun += 1
            return self._stream

    def _failed(self, error: Exception) -> None:
        if self._in_handshake and isinstance(error, self._httpcore.TimeoutException):
            raise self._httpcore.ConnectTimeout(*error.args) from error
        self._check_peer(error)

    async def _adopt(self, stream: Any, *, tcp: bool) -> AsyncWire:
        with self._lock:
            self._stream, self._socket = stream, stream.get_extra_info("socket")
            self._transport = getattr(getattr(stream, "_stream", None), "_transport", None)
            self._closing, self._succeeded = False, self._begun
        try:
            self.options.apply(self._socket, tcp=tcp)
        except OSError as error:
            await self.aclose()
            raise self._httpcore.ConnectError(error) from error
        return self

    # httpcore's `AsyncNetworkBackend`. The caller's socket options are already in `self.options`.

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> AsyncWire:
        self._connect_timeout = timeout
        stream = await self._backend.connect_tcp(host, port, timeout, local_address)
        return await self._adopt(stream, tcp=True)

    async def connect_unix_socket(
        self, path: str, timeout: float | None = None, socket_options: object = None
    ) -> AsyncWire:
        return await self._adopt(await self._backend.connect_unix_socket(path, timeout), tcp=False)

    async def sleep(self, seconds: float) -> None:
        await self._backend.sleep(seconds)

    # httpcore's `AsyncNetworkStream`.

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> AsyncWire:
        stream = self._begin("ConnectError")
        self._stream = await stream.start_tls(ssl_context, server_hostname, timeout)
        self._succeeded += 1
        return self

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._has_written:
            self._about_to_read()
        stream = self._begin("ReadError")
        try:
            data = await stream.read(max_bytes, self._timeout(timeout))
        except Exception as error:
            self._failed(error)
            raise
        self._succeeded += 1
        return self._heard(data)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for piece in self._pieces(buffer):
            stream = self._begin("WriteError")
            try:
                await stream.write(piece, self._timeout(timeout))
            except Exception as error:
                self._failed(error)
                raise
            self._succeeded += 1

    async def aclose(self) -> None:
        if self._stream is None or running_loop().key is not self.loop.key:
            self.cut()
            return
        with self._lock:
            if not self._closing:
                self._closing = True
                self._shut_down()
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
