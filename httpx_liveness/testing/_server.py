"""A small threaded HTTP/1.1 server whose handler writes whatever it likes, when it likes."""

from __future__ import annotations

import contextlib
import itertools
import math
import selectors
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.client import responses
from typing import Any, TypeVar

import h11

from .._network.guarded_socket import shut_down
from .._runtime.clock import awake

_Server = TypeVar("_Server", bound="Server")
_BACKLOG = 4096
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@dataclass
class SeenRequest:
    """A request, as the server received it."""

    method: str
    target: str
    """The path and the query."""
    headers: dict[str, str]
    """By lower-case name."""
    connection: int
    """Requests that shared a connection share this number."""
    body: bytes = b""
    disconnected: threading.Event = field(default_factory=threading.Event)
    """Set once the request's connection has gone."""


class Peer:
    """One request, and the connection to answer it on. Raises `OSError` once that has gone."""

    def __init__(self, sock: socket.socket, connection: int, gone: threading.Event) -> None:
        self.sock = sock
        self._parser = h11.Connection(h11.SERVER)
        self._chunked = False
        self._body_is_read = False
        head = self._next_event()
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.request = SeenRequest(
            head.method.decode(), head.target.decode(), headers, connection, disconnected=gone
        )

    def _next_event(self) -> Any:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(self._receive())
        return event

    def _receive(self) -> bytes:
        if not (data := self.sock.recv(65536)):
            raise ConnectionResetError
        return data

    def read_body(self) -> bytes:
        if not self._body_is_read:
            parts = []
            while isinstance(event := self._next_event(), h11.Data):
                parts.append(event.data)
            self.request.body, self._body_is_read = b"".join(parts), True
        return self.request.body

    def start(
        self, content_type: str | None, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        """The body is chunked, unless `headers` give a length or say `Connection: close`."""
        self.read_body()
        fields = {"Content-Type": content_type, **(headers or {})}
        self._chunked = "Content-Length" not in fields and fields.get("Connection") != "close"
        if self._chunked:
            fields["Transfer-Encoding"] = "chunked"
        lines = [f"HTTP/1.1 {status} {responses.get(status, '')}"]
        lines += [f"{name}: {value}" for name, value in fields.items() if value is not None]
        self.sock.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def send(self, data: bytes) -> None:
        if data and self.request.method != "HEAD":
            self.sock.sendall(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def finish(self) -> None:
        if self._chunked and self.request.method != "HEAD":
            self.sock.sendall(b"0\r\n\r\n")

    def respond(self, content_type: str, body: bytes, status: int = 200) -> None:
        self.start(content_type, status, {"Content-Length": str(len(body))})
        self.send(body)

    def pause(self, seconds: float | None = None) -> None:
        """Wait, for ever by default, but notice at once if the client goes."""
        self.read_body()
        with _Selector() as selector:
            selector.register(self.sock, selectors.EVENT_READ)
            if selector.select(seconds):
                raise ConnectionResetError

    def hang_up(self) -> None:
        raise ConnectionResetError


class Server:
    """Serves on loopback inside a `with` block, and stops after `lifetime` seconds regardless."""

    def __init__(
        self,
        handle: Callable[[Peer], object],
        *,
        lifetime: float = 30.0,
        tls: ssl.SSLContext | None = None,
        listener: socket.socket | None = None,
    ) -> None:
        self._handle = handle
        self._lifetime = lifetime
        self._tls = tls
        self._listener = listener
        self._lock = threading.Lock()
        self._open: dict[threading.Thread, socket.socket] = {}
        self._down_until = -math.inf
        self._is_down = threading.Event()
        self.stopped = threading.Event()
        self.url = ""

    def __enter__(self: _Server) -> _Server:
        listener = self._listener or socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        self._address, self._family = listener.getsockname(), listener.family
        scheme = "https" if self._tls else "http"
        if isinstance(self._address, tuple):
            host, port = self._address[:2]
            self.url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        else:
            self.url = f"{scheme}://localhost"
        self._acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self.stopped.is_set():
            self.stopped.set()
            self._wake_acceptor()
        self._acceptor.join()

    def go_down(self, seconds: float) -> None:
        """Drop every connection, and refuse new ones for `seconds`. Returns once it is down."""
        if not seconds >= 0:
            raise ValueError(f"an outage lasts 0 seconds or more, unlike {seconds!r}")
        if not self.url:
            raise RuntimeError("the provider is not running: use it in a `with` block")
        self._down_until = awake() + seconds
        self._wake_acceptor()
        while self._is_down_due() and not self._is_down.wait(0.01):
            pass

    def _is_down_due(self) -> bool:
        return awake() < self._down_until and not self.stopped.is_set()

    def _wake_acceptor(self) -> None:
        with contextlib.suppress(OSError), socket.socket(self._family) as knock:
            knock.settimeout(0.2)
            knock.connect(self._address)

    def _accept(self, listener: socket.socket) -> None:
        deadline = awake() + self._lifetime
        numbers = itertools.count(1)
        try:
            while not self.stopped.is_set() and (left := deadline - awake()) > 0:
                if self._is_down_due():
                    listener = self._stay_down(listener, deadline)
                    continue
                listener.settimeout(min(left, 0.5))
                with contextlib.suppress(OSError):
                    self._start_connection(listener.accept()[0], next(numbers))
        finally:
            listener.close()
            self.stopped.set()
            threads = self._drop_connections()
        deadline = awake() + 5
        for thread in threads:
            thread.join(max(0, deadline - awake()))

    def _stay_down(self, listener: socket.socket, deadline: float) -> socket.socket:
        """Gives a new listener, since a socket cannot stop listening."""
        listener.close()
        # Binding at once keeps the port from being handed to another server meanwhile.
        listener = socket.socket(self._family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(self._address)
        self._drop_connections()
        self._is_down.set()
        while self._is_down_due() and awake() < deadline:
            self.stopped.wait(0.01)
        self._is_down.clear()
        listener.listen(_BACKLOG)
        return listener

    def _drop_connections(self) -> list[threading.Thread]:
        with self._lock:
            for sock in self._open.values():
                shut_down(sock, reset=False)
            return list(self._open)

    def _start_connection(self, sock: socket.socket, number: int) -> None:
        sock.settimeout(None)
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        thread = threading.Thread(target=self._serve, args=(sock, number), daemon=True)
        with self._lock:
            self._open[thread] = sock
        thread.start()

    def _serve(self, sock: socket.socket, number: int) -> None:
        gone = threading.Event()
        try:
            with contextlib.suppress(OSError, h11.RemoteProtocolError):
                if isinstance(sock, ssl.SSLSocket):
                    sock.do_handshake()
                while True:
                    self._handle(Peer(sock, number, gone))
        finally:
            with self._lock:
                del self._open[threading.current_thread()]
                shut_down(sock, reset=False)
                sock.close()
            gone.set()
