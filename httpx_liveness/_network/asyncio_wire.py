"""The wire on asyncio. It sits on the loop's own transport, with TLS in memory."""

from __future__ import annotations

import asyncio
import functools
import ssl
import sys
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import cast

import anyio

from .._runtime.loops import Loop, Work
from . import asyncio_connect
from .async_wire import AsyncWire
from .asyncio_socket import AsyncioSocket
from .keepalive import SocketOptions, TCPInfo
from .tls import RECORD, Channel, TLSChannel

_WRITES_A_TURN = 2  # A request's head and body. An upload must let the loop's other tasks run.


class AsyncioWire(AsyncWire):
    """It needs no lock. A cut sets `is_cut` and then looks for a socket, and a connect does the
    reverse, so one of them sees the other.
    """

    _channel: Channel
    _socket: AsyncioSocket | None = None

    def __init__(self, httpcore: ModuleType, options: SocketOptions, loop: Loop) -> None:
        super().__init__(httpcore, options, loop)
        self._now = asyncio.get_running_loop().time
        self._ssl_object: ssl.SSLObject | None = None
        self._reader: asyncio.Task[None] | None = None
        self._is_writing = False
        self._writes_since_read = 0

    def cut(self, *, reset: bool = False) -> None:
        if not self.is_cut:
            self._reset, self.is_cut = reset, True
        sock = self._socket
        if sock is None or not sock.is_open:
            return
        if not self.loop.is_closed:
            sock.shut_down(reset=self._reset)
            if self.loop.call_soon(sock.abort):
                return
        sock.release(reset=self._reset)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """The loop holds a transport that is reading, so a client that is dropped would leak it."""
        if is_exiting():  # Any module's globals may be gone, and the system closes the socket.
            return
        sock = self._socket
        if sock and sock.is_open and not self.loop.call_soon(sock.abort):
            sock.release()

    def disown(self) -> None:
        self.is_cut, self.observer = True, None
        if self._socket:
            self._socket.disown()

    def tcp_info(self) -> TCPInfo | None:
        return self._socket.tcp_info() if self._socket else None

    def spawn_reader(self, work: Work) -> None:
        """Only once there is news, so that a loop that is closed meanwhile has no task pending."""

        def spawn() -> None:
            if not self.is_cut:
                self._reader = cast("asyncio.Task[None]", self.loop.spawn(work))

        # What ends an HTTP/2 stream may already be in httpcore's hands.
        if self._socket is None or self.is_http2 or self.has_more_at_hand:
            spawn()
        else:
            self._socket.call_on_change(spawn, self._deadline(None))

    def _deadline(self, timeout: float | None) -> float | None:
        timeout = self._timeout(timeout)
        return None if timeout is None else self._now() + timeout

    def _error(self, step: str, cause: OSError) -> Exception:
        """As from the stock transport, which has words only for connecting and for TLS."""
        self._check_peer(cause)
        timed_out = isinstance(cause, TimeoutError) and cause.errno is None  # Not the kernel's.
        if timed_out and self._in_handshake:
            step = "Connect"
        kind: type[Exception] = getattr(
            self._httpcore, step + ("Timeout" if timed_out else "Error")
        )
        if not isinstance(cause, ssl.SSLError) or isinstance(cause, ssl.SSLEOFError):
            return kind()
        if step != "Connect" and self._httpcore.__name__ == "httpcore":
            raise cause  # httpcore lets this `SSLError` through, where httpcore2 wraps it.
        return kind(cause)

    async def _connect(
        self, opening: Awaitable[AsyncioSocket], timeout: float | None, *, tcp: bool
    ) -> AsyncioWire:
        try:
            with anyio.fail_after(timeout):
                sock = await opening
                self._channel = self._socket = sock
                self._ssl_object = None
        except OSError as error:
            kind = "ConnectTimeout" if isinstance(error, TimeoutError) else "ConnectError"
            raise getattr(self._httpcore, kind)(error) from error
        if self.is_cut:
            await self.aclose()
            raise self._httpcore.ConnectError("The connection was closed")
        if sock.is_open:  # The server may have reset it already, which the first read will say.
            await self._apply_options(sock.raw, tcp=tcp)
        return self

    # httpcore's `AsyncNetworkBackend`. The caller's socket options are already in `self.options`.

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> AsyncioWire:
        self._connect_timeout = timeout
        opening = asyncio_connect.connect_tcp(host, port, local_address)
        return await self._connect(opening, timeout, tcp=True)

    async def connect_unix_socket(
        self, path: str, timeout: float | None = None, socket_options: object = None
    ) -> AsyncioWire:
        return await self._connect(asyncio_connect.connect_unix(path), timeout, tcp=False)

    # httpcore's `AsyncNetworkStream`.

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> AsyncioWire:
        assert self._socket is not None
        self._begin("ConnectError")
        try:
            await self._shake_hands(self._socket, ssl_context, server_hostname, timeout)
        except BaseException as error:
            self._socket.abort()
            if isinstance(error, OSError):
                raise self._error("Connect", error) from error
            raise
        finally:
            self._ended += 1
        return self

    async def _shake_hands(
        self,
        sock: AsyncioSocket,
        context: ssl.SSLContext,
        hostname: str | None,
        timeout: float | None,
    ) -> None:
        deadline = self._deadline(timeout)
        new_channel = functools.partial(TLSChannel, self._channel, context, hostname, RECORD)
        if type(context) is ssl.SSLContext:
            channel = new_channel()
        else:  # truststore's reads certificates from disk here.
            channel = await anyio.to_thread.run_sync(new_channel)
        while True:
            try:
                channel.handshake(None)
                break
            except BlockingIOError:
                pass
            await sock.change(deadline)
        self._channel, self._ssl_object = channel, channel.ssl_object

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        assert self._socket is not None
        if self._has_written:
            self._about_to_read()
            self._writes_since_read = 0
        self._begin("ReadError")
        try:
            deadline = self._deadline(timeout)
            while True:
                try:
                    return self._heard(self._channel.recv(max_bytes, None))
                except BlockingIOError:
                    pass
                await self._socket.change(deadline)
        except OSError as error:
            raise self._error("Read", error) from error
        finally:
            self._ended += 1

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        if self._is_writing:  # Their pieces would mix.
            raise anyio.BusyResourceError("writing to")
        self._is_writing = True
        try:
            for piece in self._pieces(buffer):
                await self._write(piece, self._deadline(timeout))
        except OSError as error:
            raise self._error("Write", error) from error
        finally:
            self._is_writing = False

    async def _write(self, piece: memoryview, deadline: float | None) -> None:
        assert self._socket is not None
        self._writes_since_read += 1
        if self._writes_since_read > _WRITES_A_TURN:
            await asyncio.sleep(0)
        self._begin("WriteError")
        try:
            while True:
                try:
                    self._channel.send(piece, None)
                    break
                except BlockingIOError:  # TLS is renegotiating, and has taken none of it.
                    pass
                await self._socket.change(deadline)
            while not self._socket.is_flushed():
                await self._socket.change(deadline)
        finally:
            self._ended += 1

    async def aclose(self) -> None:
        sock = self._socket
        if sock is None or not self.loop.is_current:
            self.cut()
            return
        if sock.is_open:
            sock.shut_down(reset=self._reset)  # A child process may have a copy of the descriptor.
            sock.abort()
            await asyncio.sleep(0)
        reader = self._reader
        if reader and not reader.done() and reader is not asyncio.current_task():
            await asyncio.wait([reader])  # It has been woken. A closed client leaves no task.

    def get_extra_info(self, info: str) -> object:
        assert self._socket is not None
        match info:
            case "is_readable":
                return self._channel.is_readable()
            case "ssl_object":
                return self._ssl_object
            case "socket":
                return self._socket.raw
            case "client_addr" | "server_addr":
                name = "sockname" if info == "client_addr" else "peername"
                address = self._socket.transport.get_extra_info(name)
                return address[:2] if isinstance(address, tuple) else address
        return None
