"""A wrapper around httpcore's own async backend and stream.

It is the wire on trio, and on asyncio in a program that has patched how httpcore connects. asyncio
releases the descriptor of a lost connection without notice, so there a cut is left to the loop.
"""

from __future__ import annotations

import contextlib
import socket
import ssl
from types import ModuleType
from typing import Any

from .._runtime.loops import Loop
from .._runtime.threads import Lock
from .async_wire import AsyncWire, borrowed, disowned
from .guarded_socket import shut_down
from .keepalive import SocketOptions, TCPInfo, tcp_info


class AsyncBackendWire(AsyncWire):
    """`_lock` covers every shutdown, and the two flags that say when one is safe."""

    def __init__(
        self, httpcore: ModuleType, options: SocketOptions, backend: Any, loop: Loop
    ) -> None:
        super().__init__(httpcore, options, loop)
        self._backend = backend
        self._is_on_trio = loop.library == "trio"
        if not self._is_on_trio:
            self._turns_to_deliver *= 2  # anyio's streams give up a turn in each layer.
        self._lock = Lock()
        self._stream: Any = None
        self._raw: Any = None
        self._closing = False
        self._starting_tls = False  # If that fails, httpcore releases the descriptor unannounced.

    def cut(self, *, reset: bool = False) -> None:
        with self._lock:
            is_first = not self.is_cut
            if is_first:
                self.is_cut, self._reset = True, reset
            if self._stream is None:
                return
            if is_first and not self._closing:
                if self._is_on_trio and not self._starting_tls:
                    self._shut_down()
                self.loop.call_soon(self._finish_cut)
            if self._is_on_trio and self.loop.is_closed and self._is_open:
                socket.close(self._raw.detach())  # trio's own `close` needs a run.

    def _finish_cut(self) -> None:
        self.loop.spawn(self._close_quietly)  # There may be no reader to do it.

    async def _close_quietly(self) -> None:
        with contextlib.suppress(Exception):
            await self.aclose()

    @property
    def _is_open(self) -> bool:
        """False too for the stream of a patch that shows no socket."""
        return self._raw is not None and self._raw.fileno() >= 0

    def _shut_down(self) -> None:
        if self._is_open:
            with borrowed(self._raw) as sock:
                shut_down(sock, reset=self._reset)

    def disown(self) -> None:
        self._lock = Lock()
        disowned.append(self._stream)
        self.is_cut, self.observer, self._stream = True, None, None

    def tcp_info(self) -> TCPInfo | None:
        # Reading an option harms nobody, but counts only if the number was still ours after it.
        sock = self._raw
        info = None if sock is None else tcp_info(sock)
        return info if info and sock.fileno() >= 0 else None

    @property
    def has_more_at_hand(self) -> bool:
        return self._has_last_chunk  # With no time left, the stream would not even try a read.

    async def _adopt(self, stream: Any, *, tcp: bool) -> AsyncBackendWire:
        with self._lock:
            self._stream, self._raw = stream, stream.get_extra_info("socket")
            self._closing = False
        if self._is_open:
            await self._apply_options(self._raw, tcp=tcp)
        return self

    # httpcore's `AsyncNetworkBackend`. The caller's socket options are already in `self.options`.

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> AsyncBackendWire:
        self._connect_timeout = timeout
        stream = await self._backend.connect_tcp(
            host=host, port=port, timeout=timeout, local_address=local_address
        )
        return await self._adopt(stream, tcp=True)

    async def connect_unix_socket(
        self, path: str, timeout: float | None = None, socket_options: object = None
    ) -> AsyncBackendWire:
        return await self._adopt(await self._backend.connect_unix_socket(path, timeout), tcp=False)

    # httpcore's `AsyncNetworkStream`.

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> AsyncBackendWire:
        with self._lock:  # Another thread may be in the middle of a shutdown.
            self._begin("ConnectError")
            self._starting_tls = True
        try:
            self._stream = await self._stream.start_tls(ssl_context, server_hostname, timeout)
        finally:
            self._starting_tls = False
            self._ended += 1
        return self

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._has_written:
            self._about_to_read()
        self._begin("ReadError")
        try:
            data = await self._stream.read(max_bytes, self._timeout(timeout))
        except Exception as error:
            self._check_backend_error(error)
            raise
        finally:
            self._ended += 1
        return self._heard(data)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for piece in self._pieces(buffer):
            self._begin("WriteError")
            try:
                await self._stream.write(piece, self._timeout(timeout))
            except Exception as error:
                self._check_backend_error(error)
                raise
            finally:
                self._ended += 1

    async def aclose(self) -> None:
        if self._stream is None or not self.loop.is_current:
            self.cut()
            return
        with self._lock:
            if not self._closing:
                self._closing = True
                self._shut_down()
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> object:
        return self._stream.get_extra_info(info)
