"""TLS in memory, for the sync wire and asyncio's.

OpenSSL never holds the descriptor, so it cannot write to a stale one. The kernel's errors reach
us as they are, whereas before Python 3.13 an `SSLSocket` turns a keepalive timeout into a clean
EOF. truststore's lock is not held while we wait. And TLS nests, as an HTTPS proxy needs.
"""

from __future__ import annotations

import contextlib
import ssl
import threading
from typing import Protocol

from .._runtime import clock

RECORD = 16 * 1024
_RECORDS_A_SEND = 16


class Channel(Protocol):
    """What TLS runs on: a socket, or more TLS."""

    def recv(self, size: int, timeout: float | None) -> bytes: ...

    def send(self, data: bytes | memoryview, timeout: float | None) -> None: ...

    def is_readable(self) -> bool: ...


class TLSChannel:
    """One thread may read while another writes, as they do on a WebSocket.

    A BIO never shrinks, so the connection keeps about `read_size` bytes for as long as it lives.
    A large size is worth that only where each read from below costs a system call.
    """

    def __init__(
        self,
        below: Channel,
        context: ssl.SSLContext,
        hostname: str | None,
        read_size: int = 4 * RECORD,
    ) -> None:
        self._below, self._read_size = below, read_size
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl_object = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        self._state_lock = threading.Lock()
        self._order_lock = threading.Lock()  # Records must leave in the order they were made.

    def handshake(self, timeout: float | None) -> None:
        started = clock.awake()
        while True:
            left = None if timeout is None else started + timeout - clock.awake()
            try:
                self.ssl_object.do_handshake()
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError:
                with contextlib.suppress(OSError):  # The alert tells the server why.
                    self.send(b"", 0)
                raise
            else:
                return self.send(b"", left)
            self.send(b"", left)
            self._fill(left)

    def _fill(self, timeout: float | None) -> None:
        data = self._below.recv(self._read_size, timeout)
        with self._state_lock:
            if data:
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def recv(self, size: int, timeout: float | None) -> bytes:
        if not (self._incoming.pending or self._incoming.eof or self.ssl_object.pending()):
            self._fill(timeout)
        while True:
            try:
                with self._state_lock:
                    return self.ssl_object.read(size)
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                # Many servers close without a TLS goodbye. HTTP's own framing finds a cut body.
                if isinstance(error, ssl.SSLEOFError) or "UNEXPECTED_EOF" in str(error):
                    return b""
                raise
            # TLS may owe the peer an answer. If a writer is at work, that takes it along.
            if self._outgoing.pending and not self._order_lock.locked():
                self.send(b"", timeout)
            self._fill(timeout)

    def send(self, data: bytes | memoryview, timeout: float | None) -> None:
        view = memoryview(data)
        with self._order_lock:
            while view or self._outgoing.pending:
                with self._state_lock:
                    records = [self._outgoing.read()]
                    # A record at a time, since a BIO never shrinks again.
                    with contextlib.suppress(ssl.SSLWantReadError):
                        while view and len(records) <= _RECORDS_A_SEND:
                            view = view[self.ssl_object.write(view[:RECORD]) :]
                            records.append(self._outgoing.read())
                self._below.send(b"".join(records), timeout)
                if view and len(records) == 1 and not self._outgoing.pending:  # Renegotiation.
                    self._fill(timeout)

    def is_readable(self) -> bool:
        return bool(self._incoming.pending) or self._below.is_readable()
