"""What the two async wires share.

The descriptor rule of `guarded_socket.py`, for a socket that belongs to an event loop: only the
loop's thread releases the descriptor, and it first marks the socket as closed, under a lock. Any
other thread takes that lock and only shuts the socket down, so the server sees the call go even if
the loop is busy or stopped. Once the loop is closed nobody can be using the descriptor, and a cut
from any thread releases it.

uvloop's `close()` is the one gap. It releases descriptors without notice, so an abort from another
thread at that very instant could shut down an unrelated socket.
"""

from __future__ import annotations

import contextlib
import math
import socket
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, Protocol

from .._runtime import clock
from .._runtime.loops import Loop, Work
from .keepalive import SocketOptions
from .wire import Wire

disowned: list[object] = []
"""What a forked child must not finalize, which would edit the epoll set that the parent shares."""


class SocketLike(Protocol):
    """Each kind of loop has its own stand-in for a socket, and uvloop's does very little."""

    @property
    def family(self) -> int: ...

    def fileno(self) -> int: ...


class _Borrowed(socket.SocketType):  # Not `socket.socket`, which test suites replace.
    """A socket on a descriptor that is somebody else's."""

    def __del__(self) -> None:
        """In place of closing the descriptor, if an interrupt has come before `detach`."""


@contextlib.contextmanager
def borrowed(sock: SocketLike) -> Iterator[Any]:
    """A real socket on the same descriptor, which the caller must know to be open."""
    real = _Borrowed(sock.family, socket.SOCK_STREAM, 0, sock.fileno())
    try:
        yield real
    finally:
        real.detach()


class AsyncWire(Wire):
    """A wire on an event loop. Other threads may use only the methods that `Wire` declares."""

    def __init__(self, httpcore: ModuleType, options: SocketOptions, loop: Loop) -> None:
        super().__init__(httpcore, options)
        self.loop = loop
        self._turns_to_deliver = loop.turns_to_deliver
        self._reset = False
        self._begun = 0
        self._ended = 0  # While these two differ, a read or a write is under way.
        self._starved_at = -math.inf
        self._checking = False

    @abstractmethod
    async def aclose(self) -> None:
        """On the wire's own loop, release the descriptor before returning. On another, cut."""

    @property
    def is_stranded(self) -> bool:
        return self.loop.is_closed

    def spawn_reader(self, work: Work) -> None:
        """Have a task read what no call is waiting for. `end_reads_at` bounds it."""
        self.loop.spawn(work)

    def starved_at(self, wake: Callable[[], None]) -> float:
        if not self._checking and self._begun != self._ended:
            self._checking = True
            self.loop.call_soon(partial(self._check, None, self._turns_to_deliver, wake))
        return self._starved_at

    def _check(self, start: tuple[float, int] | None, turns: int, wake: Callable[[], None]) -> None:
        """On the loop: see whether one read or write outlasts enough turns to have been served."""
        since, begun = start = start or (clock.awake(), self._begun)
        waiting = begun == self._begun != self._ended and not self.is_cut
        if waiting and turns:
            self.loop.call_soon(partial(self._check, start, turns - 1, wake))
            return
        self._checking = False
        if waiting:
            self._starved_at = since
            wake()

    def _begin(self, error_name: str) -> None:
        if self.is_cut:
            raise getattr(self._httpcore, error_name)("The connection was closed")
        self._begun += 1

    async def _apply_options(self, sock: SocketLike, *, tcp: bool) -> None:
        try:
            self.options.apply(sock, tcp=tcp)
        except OSError as error:
            await self.aclose()
            raise self._httpcore.ConnectError(error) from error

    async def sleep(self, seconds: float) -> None:
        """httpcore's pause between two attempts to connect."""
        await self.loop.wait(self.loop.event(), seconds)
