"""Finding a peer that vanished: TCP keepalive, and what the kernel knows of a connection."""

from __future__ import annotations

import contextlib
import errno
import math
import socket
import struct
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

SocketOption = tuple[Any, ...]

# TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT, from <netinet/tcp.h> and <ws2ipdef.h>. Python
# does not export them on every build. macOS calls the first TCP_KEEPALIVE.
_OPTION_NAMES = {"darwin": (0x10, 0x101, 0x102), "win32": (3, 17, 16)}
_DARWIN_RXT_CONNDROPTIME = 0x80

# A kernel that gives a peer up reports a timeout, or the last ICMP error that it saw.
_GIVEN_UP = frozenset(
    {errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.ENETRESET}
)
# Windows also says that it aborted the connection: WSAECONNABORTED. Overlapped I/O, and so
# asyncio, has codes of its own: ERROR_SEM_TIMEOUT and ERROR_CONNECTION_ABORTED.
_GIVEN_UP_ON_WINDOWS = frozenset({10053, 121, 1236})


@dataclass(frozen=True)
class TCPKeepalive:
    """After `idle` quiet seconds, probe every `interval` seconds, and give up after `count`."""

    idle: int = 60
    interval: int = 15
    count: int = 4

    def __post_init__(self) -> None:
        for name, most in (("idle", 32767), ("interval", 32767), ("count", 127)):  # Linux's.
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int):
                raise TypeError(f"TCPKeepalive {name} must be an integer, not {value!r}")
            if not 1 <= value <= most:
                raise ValueError(f"TCPKeepalive {name} must be from 1 to {most}, not {value}")


class SocketOptions:
    """Ours, then the caller's, which therefore win."""

    def __init__(
        self,
        keepalive: TCPKeepalive | None,
        callers: Iterable[SocketOption],
        platform: str = sys.platform,
    ) -> None:
        self._callers = list(callers)
        self._ours: list[SocketOption] = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        self.budget = math.inf
        """How long a peer may acknowledge nothing before it counts as gone."""
        chosen = {option[:2]: option[2] for option in self._callers if isinstance(option[2], int)}
        if keepalive is None or not chosen.get((socket.SOL_SOCKET, socket.SO_KEEPALIVE), 1):
            return
        names = _OPTION_NAMES.get(platform) or tuple(
            getattr(socket, f"TCP_KEEP{name}", None) for name in ("IDLE", "INTVL", "CNT")
        )
        values = (keepalive.idle, keepalive.interval, keepalive.count)
        options = [(socket.IPPROTO_TCP, *pair) for pair in zip(names, values, strict=True)]
        idle, interval, count = (chosen.get(option[:2], option[2]) for option in options)
        self.budget = idle + interval * count
        self._ours.append((socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1))
        self._ours += [option for option in options if option[1] is not None]
        if platform == "darwin":  # Keepalive is silent while data is unacknowledged.
            self._ours.append((socket.IPPROTO_TCP, _DARWIN_RXT_CONNDROPTIME, self.budget))

    def apply(self, sock: Any, *, tcp: bool) -> None:
        for option in self._ours if tcp else ():
            with contextlib.suppress(OSError):  # Windows before 10 (1709) lacks some.
                sock.setsockopt(*option)
        for option in self._callers:
            sock.setsockopt(*option)


def system_error(error: BaseException) -> OSError | None:
    """The operating system's error behind a library's."""
    cause: BaseException | None = error
    while cause is not None and not (isinstance(cause, OSError) and cause.errno is not None):
        cause = cause.__cause__
    return cause


def peer_given_up(error: BaseException, *, writing: bool = False) -> bool:
    if (cause := system_error(error)) is None:
        return False
    # Windows says the same to a write when the server has closed, and then again to the read.
    is_aborted = not writing and getattr(cause, "winerror", None) in _GIVEN_UP_ON_WINDOWS
    return is_aborted or cause.errno in _GIVEN_UP


class TCPInfo(NamedTuple):
    """What the kernel knows of a connection. Times are seconds."""

    closed: bool
    unanswered: bool
    """The kernel has had to resend data or probes. A live peer with a full window answers those."""
    backlog: bool
    """Some of what we wrote has not left yet."""
    since_sent: float
    since_heard: float


# Of Linux's `struct tcp_info`: state, retransmits, probes, snd_mss, last_data_sent,
# last_data_recv, last_ack_recv and notsent_bytes.
_TCP_INFO = struct.Struct("=BxBB12xI24xI4xII84xI")
_TCP_CLOSE = 7


def parse_tcp_info(raw: bytes) -> TCPInfo | None:
    """None unless the kernel fills in all that we read: a zero would mean "just now"."""
    if len(raw) < _TCP_INFO.size:
        return None
    state, retransmits, probes, segment_size, sent_ms, *heard_ms, unsent = _TCP_INFO.unpack(raw)
    if not segment_size:  # Never so on Linux. gVisor leaves this at zero, and the times too.
        return None
    closed = state == _TCP_CLOSE
    # While the connection lives, one probe may simply be on its way.
    unanswered = retransmits > 0 or probes > (0 if closed else 1)
    return TCPInfo(closed, unanswered, unsent > 0, sent_ms / 1000, min(heard_ms) / 1000)


def tcp_info(sock: Any) -> TCPInfo | None:
    """None on other kernels than Linux, and for a Unix or a closed socket."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            raw = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            return parse_tcp_info(raw)
    return None
