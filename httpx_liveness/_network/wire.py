"""A wire is the network under one httpcore connection: its backend and its stream in one.

It tells the call that holds it what moves, and any thread can cut it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Protocol

from .._runtime import clock
from .keepalive import SocketOptions, TCPInfo, peer_given_up

_WRITE_PIECE = 1024 * 1024  # An upload is seen to move each time that a piece has gone.
_LAST_CHUNK = b"0\r\n\r\n"
_MOST_LATE_READS = 8
"""A read with no time left still returns what has arrived, so under a flood none would time out."""
_HTTP2_DATA_AND_HEADERS = (b"\x00", b"\x01")


class Observer(Protocol):
    """Whoever has the wire for now: an attempt. It is told on its owner's thread."""

    @property
    def is_connecting(self) -> bool: ...

    def send_started(self) -> None: ...

    def upload_moved(self) -> None: ...

    def request_sent(self) -> None: ...

    def peer_vanished(self) -> None: ...


class Wire(ABC):
    """The owner of the attempt that has it does all the I/O, and so writes the counters.

    `cut`, `disown`, `starved_at` and `tcp_info` are for any thread.
    """

    def __init__(self, httpcore: ModuleType, options: SocketOptions) -> None:
        self.options = options
        self.observer: Observer | None = None
        self.is_http2 = False
        self.is_cut = False
        self.heard_at = 0.0
        self.bytes_read = 0
        self._httpcore = httpcore
        self._has_written = False
        self._connect_timeout: float | None = None
        self._reads_end_at: float | None = None
        self._late_reads = 0
        self._has_last_chunk = False
        self._head: bytes | None = None  # Empty until the first of two joined writes.

    def report_to(self, observer: Observer | None) -> None:
        self.observer = observer

    def note_protocol(self, *, http2: bool) -> None:
        self.is_http2 = http2

    def end_reads_at(self, time: float | None) -> None:
        """For a reader whose httpcore stream has already been given its timeout."""
        self._reads_end_at, self._late_reads = time, 0

    def join_next_two_writes(self) -> None:
        """A request's head and its body then take one system call, TLS record and packet."""
        self._head = b""

    @property
    def has_more_at_hand(self) -> bool:
        """Whether the body's next part, or its end, seems to have arrived."""
        return self._has_last_chunk or bool(self.get_extra_info("is_readable"))

    @abstractmethod
    def get_extra_info(self, info: str) -> object: ...

    @abstractmethod
    def cut(self, *, reset: bool = False) -> None:
        """End the connection for good, and wake its owner. Any thread; never blocks."""

    @abstractmethod
    def disown(self) -> None:
        """In a forked child: never touch the connection again."""

    @abstractmethod
    def starved_at(self, wake: Callable[[], None]) -> float:
        """The last time at which the owner is known to have waited with nothing left to read.

        If finding out takes a while, `wake` is called once there is a later answer.
        """

    @abstractmethod
    def tcp_info(self) -> TCPInfo | None: ...

    @property
    def is_stranded(self) -> bool:
        """Whether the event loop that it belongs to has been closed."""
        return False

    @property
    def unblocked_at(self) -> float:
        """When a write was last seen to move within a piece."""
        return -math.inf

    def _about_to_read(self) -> None:
        """HTTP/1.1 reads only once the request is out. HTTP/2 also reads to learn its window."""
        observer, self._has_written = self.observer, False
        if observer and not self.is_http2:
            observer.request_sent()

    def _heard(self, data: bytes) -> bytes:
        if not data and self.is_cut:  # On a close-delimited body, EOF would pass for the end.
            raise self._httpcore.ReadError("The connection was closed")
        self.heard_at = clock.awake()
        if self._reads_end_at is not None and self.heard_at >= self._reads_end_at:
            self._late_reads += 1
            if self._late_reads > _MOST_LATE_READS:
                raise self._httpcore.ReadTimeout("timed out")
        self.bytes_read += len(data)
        self._has_last_chunk = data.endswith(_LAST_CHUNK)
        return data

    def _pieces(self, buffer: bytes) -> Iterator[memoryview]:
        if self._head == b"":
            self._head = buffer
            return
        if self._head:
            buffer, self._head = self._head + buffer, None
        # HTTP/2 also writes answers to the server's pings, and those move nothing.
        observer, self._has_written = self.observer, True
        if self.is_http2 and buffer[3:4] not in _HTTP2_DATA_AND_HEADERS:
            observer = None
        for start in range(0, len(buffer), _WRITE_PIECE):
            if observer:
                observer.upload_moved()
            yield memoryview(buffer)[start : start + _WRITE_PIECE]

    @property
    def _in_handshake(self) -> bool:
        observer = self.observer
        return observer is not None and observer.is_connecting

    def _timeout(self, timeout: float | None) -> float | None:
        """A proxy's handshake is part of connecting, though httpcore gives it no such timeout."""
        if self._reads_end_at is not None:
            return max(0.0, self._reads_end_at - clock.awake())
        if timeout is None and self._connect_timeout is not None and self._in_handshake:
            return self._connect_timeout
        return timeout

    def _check_backend_error(self, error: Exception) -> None:
        """For a wire on httpcore's own stream, to which a proxy's handshake is mere reading."""
        if self._in_handshake and isinstance(error, self._httpcore.TimeoutException):
            raise self._httpcore.ConnectTimeout(*error.args) from error
        self._check_peer(error)

    def _check_peer(self, error: Exception) -> None:
        observer = self.observer
        # After a failed write, httpcore goes on to read the answer of a server that refused it.
        if (
            observer
            and not observer.is_connecting
            and peer_given_up(error, writing=self._has_written)
        ):
            observer.peer_vanished()
