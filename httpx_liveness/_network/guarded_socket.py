"""A blocking socket that any thread can close.

The descriptor rule: **no thread releases a descriptor that another may be using.** The kernel
gives a released number to the next `open()`, and the other thread's next write, a TLS alert for
one, lands in that file. So `close` only shuts the socket down, which wakes whoever is inside,
and the last thread to leave releases the number. One lock covers both steps, or a shutdown that
raced the release would hit an unrelated socket.
"""

from __future__ import annotations

import _socket
import contextlib
import errno
import math
import os
import queue
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from .._runtime import clock
from .._runtime.threads import Lock, max_sleep_seconds, start_thread
from .keepalive import TCPInfo, tcp_info
from .readiness import is_ready, waiter

_T = TypeVar("_T")
_Wrap = Callable[[socket.socket], socket.socket]

# On Windows a shutdown may not wake a wait, so waits end now and then to look.
_SHUTDOWN_WAKES = sys.platform != "win32"
SLICE = math.inf if _SHUTDOWN_WAKES else 0.1
_CONNECT_SLICE = 0.1  # Only Linux can shut down a socket that is still connecting.
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def shut_down(sock: socket.socket, *, reset: bool) -> None:
    """With `reset`, an upload that is still queued is dropped instead of delivered."""
    with contextlib.suppress(OSError):
        if reset:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    with contextlib.suppress(OSError):
        # An `SSLSocket`'s own `shutdown` would drop TLS, and the owner would go on in plaintext.
        # gevent's would call into the hub, maybe another thread's. It keeps the real socket in
        # `_sock`. eventlet's plain socket is not a real one either, but only passes this on.
        real = getattr(sock, "_sock", sock)
        if isinstance(real, _socket.socket):
            _socket.socket.shutdown(real, socket.SHUT_RDWR)
        else:
            real.shutdown(socket.SHUT_RDWR)


def _raise_system_error(code: int) -> NoReturn:
    """In the words that a blocking call would use."""
    if sys.platform == "win32":  # Here `strerror` does not know the codes of sockets.
        import ctypes

        ctypes.pythonapi.PyErr_SetFromWindowsErr(code)
    raise OSError(code, os.strerror(code))


def _handshake(wrap: _Wrap, sock: socket.socket, timeout: float | None) -> socket.socket:
    """Closes `sock` if it fails."""
    try:
        sock.settimeout(timeout)
        sock = wrap(sock)
        sock.setblocking(False)
    except BaseException:
        sock.close()
        raise
    return sock


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else clock.awake() + timeout


class GuardedSocket:
    """Raises `OSError`, and for its own timeouts a `TimeoutError` without an errno.

    One thread may read while another writes. Any thread, or a signal handler, may call `close`,
    `starved_at` and `tcp_info`. If an interrupt cuts any method short, `close` finishes the job.

    `_lock` covers `raw`, closing, and joining `_users`. It is a native lock even under gevent or
    eventlet, so nothing may wait or switch greenlets while it is held.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.raw = sock
        self.unblocked_at = -math.inf
        """When a write that had to wait could last go on."""
        self._lock = Lock()
        self._users: set[object] = set()
        self._closed = False
        self._is_shut_down = False
        self._waiters = (waiter(sock, writing=False), waiter(sock, writing=True))
        self._wait: list[bool] | None = None
        """During a wait, whether it is to write. `starved_at` needs a new object for each."""
        self._decrypted: Callable[[], int] | None = None
        """For an `SSLSocket`, how many bytes it holds that the kernel no longer shows."""

    def _use(self, operation: Callable[..., _T], *arguments: object) -> _T:
        """Run `operation` with the descriptor kept from release."""
        user = object()
        try:
            with self._lock:
                self._users.add(user)
            self._check_open()
            return operation(*arguments)
        finally:
            # First, and not in a helper: an interrupt can land on entering any Python function.
            self._users.discard(user)
            if self._closed:
                self.close()

    def _inspect(self, question: Callable[[socket.socket], _T], if_closed: _T) -> _T:
        with self._lock:  # Against `replace`. It does not keep out a signal handler's `close`.
            try:
                return self._use(question, self.raw)
            except OSError:
                return if_closed

    def _check_open(self) -> None:
        if self._closed:
            raise OSError(errno.EBADF, "The connection was closed")

    def close(self, *, reset: bool = False) -> None:
        with self._lock:
            self._closed = True
            if not self._is_shut_down:
                shut_down(self.raw, reset=reset)
                self._is_shut_down = True
            if not self._users:
                self.raw.close()

    def disown(self) -> None:
        """In a forked child, where a shutdown would end the parent's stream too."""
        self._lock = Lock()
        self._closed = self._is_shut_down = True
        self.raw.close()

    def _await(self, writing: bool, deadline: float | None, step: float) -> None:
        try:
            self._wait = [writing]
            while True:
                self._check_open()
                left = math.inf if deadline is None else deadline - clock.awake()
                if self._waiters[writing](max(0, min(left, step, max_sleep_seconds())) * 1000):
                    return
                if left <= 0:
                    raise TimeoutError("timed out")
        finally:
            self._wait = None

    def connect(self, address: Any, timeout: float | None) -> None:
        self._use(self._connect, address, _deadline(timeout))

    def _connect(self, address: Any, deadline: float | None) -> None:
        try:
            self.raw.connect(address)
        except BlockingIOError:
            if self.raw.family not in (socket.AF_INET, socket.AF_INET6):
                raise  # A Unix socket's backlog is full, and nothing is in progress.
            self._await(True, deadline, _CONNECT_SLICE)
            if code := self.raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                _raise_system_error(code)
        self._check_open()  # A shutdown that came before connect() was lost.

    def recv(self, size: int, timeout: float | None) -> bytes:
        return self._use(self._recv, size, _deadline(timeout))

    def _recv(self, size: int, deadline: float | None) -> bytes:
        while True:
            if not (self._decrypted and self._decrypted()):
                self._await(False, deadline, SLICE)
            try:
                return self.raw.recv(size)
            except _WOULD_BLOCK:
                continue

    def send(self, data: bytes | memoryview, timeout: float | None) -> None:
        self._use(self._send, memoryview(data), timeout)

    def _send(self, view: memoryview, timeout: float | None) -> None:
        while view:
            try:
                sent = self.raw.send(view)
            except _WOULD_BLOCK:
                sent = 0  # Which is how gevent's `SSLSocket` says it.
            view = view[sent:]
            if not sent:
                self._await(True, _deadline(timeout), SLICE)
                self.unblocked_at = clock.awake()

    def replace(self, wrap: _Wrap, timeout: float | None) -> None:
        """Run a blocking handshake that takes a descriptor over into a new socket object."""
        self._use(self._replace, wrap, timeout)

    def _replace(self, wrap: _Wrap, timeout: float | None) -> None:
        # The handshake gets a duplicate, so that `close` still has a socket to shut down.
        handshake = partial(_handshake, wrap, self.raw.dup(), timeout)
        spare = handshake() if _SHUTDOWN_WAKES else self._run_on_a_thread(handshake)
        try:
            waiters = (waiter(spare, writing=False), waiter(spare, writing=True))
            decrypted = getattr(spare, "pending", None)
            with self._lock:
                self.raw, spare = spare, self.raw
                self._waiters, self._decrypted = waiters, decrypted
        finally:
            spare.close()

    def _run_on_a_thread(self, handshake: Callable[[], socket.socket]) -> socket.socket:
        """It cannot be sliced, so it runs on a thread that `close` abandons."""
        outcomes: queue.SimpleQueue[socket.socket | Exception] = queue.SimpleQueue()

        def run() -> None:
            try:
                outcomes.put(handshake())
            except Exception as error:
                outcomes.put(error)

        if not start_thread("handshake", run):
            run()
        while True:
            self._check_open()
            with contextlib.suppress(queue.Empty):
                outcome = outcomes.get(timeout=SLICE)
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome

    def is_readable(self) -> bool:
        return self._inspect(lambda sock: is_ready(sock, writing=False), if_closed=True)

    def starved_at(self) -> float:
        """Now, if a thread waits here and the kernel has nothing for it. Otherwise `-inf`.

        A reader stops waiting before it takes any bytes, so it cannot have some in hand.
        """
        now, wait = clock.awake(), self._wait
        if wait is None or self._inspect(lambda sock: is_ready(sock, wait[0]), if_closed=True):
            return -math.inf
        return now if self._wait is wait else -math.inf

    def tcp_info(self) -> TCPInfo | None:
        return self._inspect(tcp_info, if_closed=None)
