"""The sync wire of a program that has patched how httpcore connects: a wrapper around that.

The patch runs on the caller's own thread, as it expects to, and its stream does all the I/O. The
descriptor rule of `guarded_socket.py` holds: a cut only shuts the socket down, and the last thread
to leave closes the stream.
"""

from __future__ import annotations

import _socket
import contextlib
import math
import socket
import ssl
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from .._runtime import clock
from .._runtime.threads import Lock, max_block_seconds, sleep
from . import lookup
from .guarded_socket import SLICE, shut_down
from .keepalive import SocketOptions, TCPInfo, tcp_info
from .readiness import is_ready
from .wire import Wire

_T = TypeVar("_T")


class SyncBackendWire(Wire):
    """`_lock` covers `_raw`, `_users`, and closing the stream."""

    def __init__(self, httpcore: ModuleType, options: SocketOptions, backend: Any) -> None:
        super().__init__(httpcore, options)
        self._backend = backend
        self._lock = Lock()
        self._stream: Any = None
        self._raw: Any = None
        """What to shut down. None once that is done, or if the stream shows no socket."""
        self._users: set[object] = set()
        self._is_closed = False
        self._wait: list[bool] | None = None
        """During I/O, whether it is a write. `starved_at` needs a new object for each."""

    def cut(self, *, reset: bool = False) -> None:
        self.is_cut = True
        self.close(reset=reset)

    def close(self, *, reset: bool = False) -> None:
        with self._lock:
            self._is_closed = True
            if self._raw is not None:
                shut_down(self._raw, reset=reset)
                self._raw = None
            if self._stream is not None and not self._users:
                with contextlib.suppress(Exception):
                    self._stream.close()

    def disown(self) -> None:
        self._lock = Lock()
        self.is_cut, self._is_closed, self.observer = True, True, None
        self._stream = self._raw = None

    def starved_at(self, wake: Callable[[], None]) -> float:
        now, wait = clock.awake(), self._wait
        with self._lock:
            if wait is None or (self._raw is not None and is_ready(self._raw, wait[0])):
                return -math.inf
        return now if self._wait is wait else -math.inf

    def tcp_info(self) -> TCPInfo | None:
        with self._lock:
            return None if self._raw is None else tcp_info(self._raw)

    def _use(self, step: str, operation: Callable[..., _T], *arguments: object) -> _T:
        """Run `operation` with the stream kept open."""
        user = object()
        try:
            with self._lock:
                self._users.add(user)
            if self._is_closed:
                raise getattr(self._httpcore, f"{step}Error")("The connection was closed")
            self._wait = [step == "Write"]
            return operation(*arguments)
        except Exception as error:
            self._check_backend_error(error)
            raise
        finally:
            self._users.discard(user)
            self._wait = None
            if self._is_closed:
                self.close()

    def _adopt(self, stream: Any) -> None:
        with self._lock:
            self._stream, self._raw = stream, stream.get_extra_info("socket")

    def _connected(self, stream: Any) -> SyncBackendWire:
        self._adopt(stream)
        self._is_closed = False  # httpcore's `retries` connect again after a failed handshake.
        try:
            if self.is_cut:
                raise OSError("The connection was closed")
            if (sock := self._raw) is not None:
                self.options.apply(sock, tcp=sock.family in (socket.AF_INET, socket.AF_INET6))
        except OSError as error:
            self.close()
            raise self._httpcore.ConnectError(error) from error
        return self

    # httpcore's `NetworkBackend`. The caller's socket options are already in `self.options`.

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> SyncBackendWire:
        """There is no socket to shut down yet, so a connect with no timeout is made in turns.

        Each is longer than the last, or one that needs long, as through Tor, would never be made.
        """
        self._connect_timeout = timeout
        turn = lookup.FALLBACK_AFTER if timeout is None else timeout
        while True:
            started = clock.awake()
            try:
                stream = self._backend.connect_tcp(
                    host=host, port=port, timeout=turn, local_address=local_address
                )
            except self._httpcore.ConnectTimeout:
                if timeout is not None or self.is_cut or clock.awake() - started < turn / 2:
                    raise
                turn += lookup.FALLBACK_AFTER
            else:
                return self._connected(stream)

    def connect_unix_socket(
        self, path: str, timeout: float | None = None, socket_options: object = None
    ) -> SyncBackendWire:
        return self._connected(self._backend.connect_unix_socket(path=path, timeout=timeout))

    def sleep(self, seconds: float) -> None:
        """httpcore's pause between two attempts to connect."""
        if self.is_cut:
            raise self._httpcore.ConnectError("The connection was closed")
        sleep(seconds)

    # httpcore's `NetworkStream`.

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> SyncBackendWire:
        self._use("Connect", self._shake_hands, ssl_context, server_hostname, timeout)
        return self

    def _shake_hands(
        self, context: ssl.SSLContext, hostname: str | None, timeout: float | None
    ) -> None:
        # `wrap_socket` takes the descriptor from its socket, so a cut needs a duplicate meanwhile.
        with self._lock:
            raw = self._raw
            self._raw = duplicate = raw and _socket.socket(fileno=_socket.dup(raw.fileno()))
        try:
            self._adopt(self._stream.start_tls(context, server_hostname=hostname, timeout=timeout))
        except BaseException:
            self.close()
            raise
        finally:
            if duplicate:
                duplicate.close()

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._has_written:
            self._about_to_read()
        return self._heard(self._use("Read", self._read, max_bytes, self._timeout(timeout)))

    def _read(self, max_bytes: int, timeout: float | None) -> bytes:
        left = math.inf if timeout is None else timeout
        deadline = clock.awake() + left
        while True:
            # A shutdown cannot wake every wait, nor a stream that shows no socket.
            longest = min(SLICE if self._raw is not None else 0.1, max_block_seconds())
            try:
                return self._stream.read(max_bytes, timeout=min(left, longest))  # type: ignore[no-any-return]
            except self._httpcore.ReadTimeout as error:
                is_the_kernels = getattr(error.__cause__, "errno", None) is not None
                if left <= longest or self._is_closed or is_the_kernels:
                    raise
            left = max(0.001, deadline - clock.awake())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for piece in self._pieces(buffer):
            self._use("Write", self._stream.write, bytes(piece), self._timeout(timeout))

    def get_extra_info(self, info: str) -> object:
        if info != "is_readable":
            return self._stream.get_extra_info(info)
        with self._lock:
            return self._is_closed or self._stream.get_extra_info(info)
