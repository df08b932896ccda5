"""The wire of the sync transport. It owns its socket from before the connect."""

from __future__ import annotations

import errno
import math
import os
import socket
import ssl
from collections.abc import Callable
from types import ModuleType

from .._runtime import clock
from .._runtime.threads import Mailbox
from . import lookup
from .guarded_socket import GuardedSocket
from .keepalive import SocketOptions, TCPInfo
from .patched import needs_a_socket
from .tls import Channel, TLSChannel
from .wire import Wire


class SyncWire(Wire):
    """It takes no lock: the owner publishes each socket and each wait and then reads `is_cut`,
    and `cut` does the two the other way round."""

    _channel: Channel

    def __init__(self, httpcore: ModuleType, options: SocketOptions) -> None:
        super().__init__(httpcore, options)
        self._socket: GuardedSocket | None = None
        self._ssl_object: ssl.SSLObject | socket.socket | None = None
        self._wait: Mailbox[bool] | None = None

    def cut(self, *, reset: bool = False) -> None:
        self.is_cut = True
        if (wait := self._wait) is not None:
            wait.put(True)
        if self._socket:
            self._socket.close(reset=reset)

    def disown(self) -> None:
        self.is_cut, self.observer, self._wait = True, None, None
        if self._socket:
            self._socket.disown()

    def starved_at(self, wake: Callable[[], None]) -> float:
        return self._socket.starved_at() if self._socket else -math.inf

    def tcp_info(self) -> TCPInfo | None:
        return self._socket.tcp_info() if self._socket else None

    @property
    def unblocked_at(self) -> float:
        return self._socket.unblocked_at if self._socket else -math.inf

    def _new_wait(self) -> Mailbox[bool]:
        """A mailbox that a cut posts to."""
        wait = self._wait = Mailbox[bool]()
        if self.is_cut:
            wait.put(True)
        return wait

    def _connect(
        self, family: int, address: lookup.Address, timeout: float | None, source: str | None = None
    ) -> None:
        sock = GuardedSocket(socket.socket(family))
        try:
            self.options.apply(sock.raw, tcp=family in (socket.AF_INET, socket.AF_INET6))
            if source is not None:
                sock.raw.bind((source, 0))
            self._channel = self._socket = sock
            self._ssl_object = None
            if self.is_cut:
                raise OSError("The connection was closed")
            sock.connect(address, timeout)
        except BaseException:
            sock.close()
            raise

    def _error(self, step: str, cause: OSError) -> Exception:
        self._check_peer(cause)
        timed_out = isinstance(cause, TimeoutError)
        if timed_out and self._in_handshake:
            step = "Connect"
        elif timed_out and cause.errno is None and self._ssl_object:  # In an `SSLSocket`'s words.
            cause = TimeoutError(f"The {step.lower()} operation timed out")
        kind: type[Exception] = getattr(
            self._httpcore, step + ("Timeout" if timed_out else "Error")
        )
        return kind(cause)

    # httpcore's `NetworkBackend`. The caller's socket options are already in `self.options`.

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> SyncWire:
        self._connect_timeout = timeout
        try:
            *others, last = lookup.resolve(host, port, timeout, self._new_wait())
            for family, address in others:
                try:
                    self._connect(family, address, timeout or lookup.FALLBACK_AFTER, local_address)
                    return self
                except OSError:
                    continue
            self._connect(*last, timeout, local_address)
        except OSError as error:
            raise self._error("Connect", error) from error
        return self

    def connect_unix_socket(
        self, path: str, timeout: float | None = None, socket_options: object = None
    ) -> SyncWire:
        family = getattr(socket, "AF_UNIX", None)
        if family is None:
            raise RuntimeError("This platform has no Unix sockets.")
        started = clock.awake()
        while True:
            try:
                self._connect(family, path, timeout)
                return self
            except OSError as error:
                # A full backlog can only be polled.
                has_time = timeout is None or clock.awake() - started < timeout
                if not (isinstance(error, BlockingIOError) and has_time):
                    raise self._error("Connect", error) from error
            self.sleep(0.01)

    def sleep(self, seconds: float) -> None:
        self._new_wait().get(seconds)

    # httpcore's `NetworkStream`.

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> SyncWire:
        assert self._socket is not None
        try:
            # TLS inside a proxy's TLS is in memory on the stock transport too.
            if self._ssl_object is None and needs_a_socket(ssl_context):
                self._socket.replace(
                    lambda sock: ssl_context.wrap_socket(sock, server_hostname=server_hostname),
                    timeout,
                )
                self._ssl_object = self._socket.raw
            else:
                channel = TLSChannel(self._channel, ssl_context, server_hostname)
                channel.handshake(timeout)
                self._channel, self._ssl_object = channel, channel.ssl_object
        except OSError as error:
            self.close()
            raise self._error("Connect", error) from error
        return self

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._has_written:
            self._about_to_read()
        try:
            data = self._channel.recv(max_bytes, self._timeout(timeout))
            # Before Python 3.13, an `SSLSocket` reports the kernel's timeout as EOF.
            if not data and (info := self.tcp_info()) and info.closed and info.unanswered:
                raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
        except OSError as error:
            raise self._error("Read", error) from error
        return self._heard(data)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        try:
            for piece in self._pieces(buffer):
                self._channel.send(piece, self._timeout(timeout))
        except OSError as error:
            raise self._error("Write", error) from error

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def get_extra_info(self, info: str) -> object:
        assert self._socket is not None
        match info:
            case "is_readable":
                return self._channel.is_readable()
            case "ssl_object":
                return self._ssl_object
            case "socket":
                return self._socket.raw
            case "client_addr":
                return self._socket.raw.getsockname()
            case "server_addr":
                return self._socket.raw.getpeername()
        return None
