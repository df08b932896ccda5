"""A blocking socket that any thread can close.

The descriptor rule: **no thread releases a descriptor that another may be using.** The kernel
gives a released number to the next `open()`, and the other thread's next write, a TLS alert for
one, lands in that file. So `close` only shuts the socket down, which wakes whoever is inside,
and the last thread to leave releases the number. One lock covers both steps, or a shutdown that
raced the release would hit an unrelated socket.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import select
import socket
import ssl
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import _clock
from .keepalive import TCPInfo, tcp_info

# On Windows a shutdown may not wake a wait, so waits end now and then to look. Elsewhere the
# slice only keeps the timeout within what poll() accepts.
_SLICE = 0.1 if sys.platform == "win32" else 86400.0
_CONNECT_SLICE = 0.1  # Only Linux can shut down a socket that is still connecting.
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def shut_down(sock: socket.socket, *, reset: bool) -> None:
    """With `reset`, an upload that is still queued is dropped instead of delivered."""
    with contextlib.suppress(OSError):
        if reset:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    with contextlib.suppress(OSError):
        # `SSLSocket.shutdown` would drop TLS, and the owner would go on in plaintext.
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def _is_ready(sock: socket.socket, writing: bool, timeout: float) -> bool:
    if hasattr(select, "poll"):
        poller = select.poll()
        poller.register(sock, select.POLLOUT if writing else select.POLLIN)
        return bool(poller.poll(timeout * 1000))
    return any(select.select([] if writing else [sock], [sock] if writing else [], [sock], timeout))


class GuardedSocket:
    """Raises `OSError`, and for its own timeouts a `TimeoutError` without an errno."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.raw = sock
        self._lock = threading.RLock()
        self.unblocked_at = -math.inf
        """When a write that had to wait could last go on."""
        self._users = 0
        self._closed = False
        self._wait: list[bool] | None = None
        """During a wait, whether it is to write. `starved_at` needs a new object for each."""
        self._await_bytes: Callable[[], object] | None = None
        if hasattr(select, "poll"):
            poller = select.poll()
            poller.register(sock, select.POLLIN)
            self._await_bytes = poller.poll

    def _enter(self) -> None:
        with self._lock:
            if self._closed:
                self._check_open()
            self._users += 1

    def _leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._closed and not self._users:
                self.raw.close()

    def _check_open(self) -> None:
        if self._closed:
            raise OSError(errno.EBADF, "The connection was closed")

    def close(self, *, reset: bool = False) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                shut_down(self.raw, reset=reset)
                if not self._users:
                    self.raw.close()

    def disown(self) -> None:
        """In a forked child, where a shutdown would end the parent's stream too."""
        self._lock = threading.RLock()
        self._closed = True
        self.raw.close()

    def _await(self, writing: bool, timeout: float | None, step: float = _SLICE) -> None:
        left = math.inf if timeout is None else timeout
        self._wait = [writing]
        try:
            while not _is_ready(self.raw, writing, max(0, min(left, step))):
                self._check_open()
                if (left := left - step) <= 0:
                    raise TimeoutError("timed out")
        finally:
            self._wait = None

    def connect(self, address: Any, timeout: float | None) -> None:
        self._enter()
        try:
            try:
                self.raw.connect(address)
            except BlockingIOError as error:
                if self.raw.family not in (socket.AF_INET, socket.AF_INET6):
                    raise  # A Unix socket's backlog is full, and nothing is in progress.
                self._check_open()  # A shutdown that came before connect() was lost.
                self._await(True, timeout, _CONNECT_SLICE)
                if code := self.raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code)) from error
        finally:
            self._leave()

    def recv(self, size: int, timeout: float | None) -> bytes:
        self._enter()
        try:
            while True:
                if timeout is None and self._await_bytes:
                    # Each token of a stream comes this way, and finds every cache cold.
                    self._wait = [False]
                    self._await_bytes()
                    self._wait = None
                elif not (isinstance(self.raw, ssl.SSLSocket) and self.raw.pending()):
                    self._await(False, timeout)
                try:
                    return self.raw.recv(size)
                except _WOULD_BLOCK:
                    self._check_open()
        finally:
            self._leave()

    def send(self, data: bytes | memoryview, timeout: float | None) -> None:
        self._enter()
        try:
            view = memoryview(data)
            while view:
                try:
                    view = view[self.raw.send(view) :]
                except _WOULD_BLOCK:
                    self._await(True, timeout)
                    self.unblocked_at = _clock.awake()
        finally:
            self._leave()

    def replace(
        self, wrap: Callable[[socket.socket], socket.socket], timeout: float | None
    ) -> None:
        """Run a blocking handshake that takes the descriptor over into a new socket object."""
        self._enter()
        try:
            with self._lock:  # Meanwhile a duplicate is what `close` shuts down.
                original, self.raw = self.raw, self.raw.dup()
                self._await_bytes = None
            try:
                original.settimeout(timeout)
                original = wrap(original)
                original.setblocking(False)
            finally:
                with self._lock:
                    self.raw.close()
                    self.raw = original
        finally:
            self._leave()

    def is_readable(self) -> bool:
        with self._lock:
            return self._closed or _is_ready(self.raw, False, 0)

    def starved_at(self) -> float:
        """Now, if a thread waits here and the kernel has nothing for it. Otherwise `-inf`.

        A reader stops waiting before it takes any bytes, so it cannot have some in hand.
        """
        now, wait = _clock.awake(), self._wait
        with self._lock:
            if wait is None or self._closed or _is_ready(self.raw, wait[0], 0):
                return -math.inf
        return now if self._wait is wait else -math.inf

    def tcp_info(self) -> TCPInfo | None:
        with self._lock:
            return None if self._closed else tcp_info(self.raw)
