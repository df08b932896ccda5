"""One connection on an asyncio loop, as a socket that never blocks.

It has the shape of a `tls.Channel`, so the sync side's TLS runs on top of it, and nests. Where
that side would wait, `recv` raises `BlockingIOError`, and the wire awaits a `change`.

The loop reads all the time, which saves two system calls a token over asking for each read.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, cast

from .._runtime.threads import Lock
from .async_wire import borrowed, disowned
from .guarded_socket import shut_down
from .keepalive import TCPInfo, tcp_info
from .readiness import is_ready

_READ_SIZE = 256 * 1024
"""Reading pauses once more than this is held, so twice as much is the most."""


class _Scratch(threading.local):
    """Where a thread's loop reads to. asyncio would allocate as much anew for each token."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_SIZE))


_scratch = _Scratch()


class AsyncioSocket(asyncio.BufferedProtocol):
    """Belongs to the loop's thread, except where a method says otherwise.

    A loop calls `connection_lost` just before it releases the descriptor. `_lock` covers that
    notice, and all that other threads do to the descriptor.
    """

    transport: asyncio.Transport
    raw: Any

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = Lock()
        self._held = bytearray()
        self._waiters: list[asyncio.Future[bool]] = []
        self._reading_paused = False
        self._writing_paused = False
        self._at_eof = False
        self._error: Exception | None = None
        self._is_connected = False

    @property
    def is_open(self) -> bool:
        """Whether the descriptor is still ours. uvloop, as it closes, gives no notice."""
        return self._is_connected and self.raw.fileno() >= 0

    # What the loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(0)  # A write is over once the kernel has it all.
        self.raw = transport.get_extra_info("socket")
        self._is_connected = True

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.view  # Looked up each time, since a loop can move to another thread.

    def buffer_updated(self, nbytes: int) -> None:
        self._held += _scratch.view[:nbytes]
        if len(self._held) > _READ_SIZE:
            self._reading_paused = True
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._at_eof = True
        self._wake()
        return True  # The server may still be reading.

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        with self._lock:
            self._is_connected = False
        self._error = exc or OSError(errno.EBADF, "The connection was closed")
        if sys.platform == "win32":
            # The proactor would shut the socket down first, and log an error if it was reset.
            self._close_for_the_transport()
        elif isinstance(exc, ConnectionError):
            # A server that refuses an upload answers and resets, and a write may find out first.
            with contextlib.suppress(OSError), borrowed(self.raw) as sock:
                sock.setblocking(False)
                self._held += sock.recv(_READ_SIZE // 4)
        self._wake()

    # Reading and writing.

    def recv(self, size: int, timeout: float | None = None) -> bytes:
        held = self._held
        if len(held) > size:
            data = bytes(memoryview(held)[:size])
            del held[:size]
        elif held:
            data = bytes(held)
            held.clear()
            if self._reading_paused:
                self._reading_paused = False
                self.transport.resume_reading()
        elif self._at_eof:
            data = b""
        else:
            raise self._error or BlockingIOError
        return data

    def send(self, data: bytes | memoryview, timeout: float | None = None) -> None:
        """The loop takes all of it. `is_flushed` tells what became of it."""
        if not self.transport.is_closing():
            self.transport.write(data)

    def is_flushed(self) -> bool:
        if self._error:
            raise self._error
        return not (self._writing_paused or self.transport.is_closing())

    def is_readable(self) -> bool:
        """Any thread. It asks the kernel too, since the loop may not have had a turn."""
        with self._lock:
            if self._held or self._at_eof or not self.is_open:
                return True
            return is_ready(self.raw, writing=False)

    def tcp_info(self) -> TCPInfo | None:
        """Any thread."""
        with self._lock:
            return tcp_info(self.raw) if self.is_open else None

    async def change(self, deadline: float | None) -> None:
        """Wait until a read or a write is worth another try, or raise `TimeoutError`."""
        waiter, timer = self._new_waiter(deadline)
        try:
            if not await waiter:
                raise TimeoutError
        finally:
            self._forget(waiter, timer)

    def call_on_change(self, callback: Callable[[], None], deadline: float | None) -> None:
        """The same without a task. `callback` is called either way."""
        waiter, timer = self._new_waiter(deadline)
        waiter.add_done_callback(lambda _: self._forget(waiter, timer))
        waiter.add_done_callback(lambda _: callback())

    def _new_waiter(
        self, deadline: float | None
    ) -> tuple[asyncio.Future[bool], asyncio.TimerHandle | None]:
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        timer = None if deadline is None else self._loop.call_at(deadline, _resolve, waiter, False)
        return waiter, timer

    def _forget(self, waiter: asyncio.Future[bool], timer: asyncio.TimerHandle | None) -> None:
        self._waiters.remove(waiter)
        if timer:
            timer.cancel()

    def _wake(self) -> None:
        for waiter in self._waiters:
            _resolve(waiter, True)

    # Ending.

    def shut_down(self, *, reset: bool = False) -> None:
        """Any thread."""
        with self._lock:
            if self.is_open:
                with borrowed(self.raw) as sock:
                    shut_down(sock, reset=reset)

    def abort(self) -> None:
        """The loop releases the descriptor on its next turn."""
        self._held.clear()
        self._at_eof = False
        if self.is_open and not self.transport.is_closing():
            self.transport.abort()

    def release(self, *, reset: bool = False) -> None:
        """Any thread, once the loop is closed."""
        with self._lock:
            if self.is_open and getattr(self.transport, "_sock", None):
                self.shut_down(reset=reset)
                self._close_for_the_transport()
                self.transport._sock = None  # type: ignore[attr-defined]  # Or its finalizer warns.
            self._is_connected = False

    def _close_for_the_transport(self) -> None:
        """asyncio has no public way to. uvloop's transports have no `_sock`, and need no help."""
        if sock := getattr(self.transport, "_sock", None):
            sock.close()

    def disown(self) -> None:
        """In a forked child, which may go on running the loop, and would read the parent's bytes.

        Telling the loop to stop would edit the epoll set that the parent shares. So the number
        stays, and leads nowhere.
        """
        disowned.append(self)
        if self.is_open:
            with open(os.devnull, "rb", buffering=0) as nowhere:
                os.dup2(nowhere.fileno(), self.raw.fileno(), inheritable=False)
        self._lock = Lock()
        self._is_connected = False


def _resolve(waiter: asyncio.Future[bool], in_time: bool) -> None:
    if not waiter.done():
        waiter.set_result(in_time)
