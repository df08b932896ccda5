"""A sync name lookup that can be abandoned."""

from __future__ import annotations

import ipaddress
import socket
import threading
from typing import Any

from .._process import start_thread

Address = tuple[int, Any]
"""A family and a socket address."""

FALLBACK_AFTER = 5.0
"""What each address but the last gets, as it does from a stock client. Otherwise a dead one, as
on broken IPv6, would use up the whole `connect_timeout`."""


def resolve(host: str, port: int, timeout: float | None, done: threading.Event) -> list[Address]:
    """`getaddrinfo` heeds no timeout, so it runs aside. Setting `done` abandons it."""
    try:
        literal = ipaddress.ip_address(host)
    except ValueError:
        pass
    else:
        if "%" not in host:
            return [(socket.AF_INET if literal.version == 4 else socket.AF_INET6, (host, port))]

    found: list[Address] = []
    failures: list[Exception] = []

    def look_up() -> None:
        try:
            entries = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
            found.extend([(entry[0], entry[4]) for entry in entries])
        except Exception as error:
            failures.append(error)
        done.set()

    if not start_thread("lookup", look_up):
        look_up()
    if not done.wait(None if timeout is None else min(timeout, threading.TIMEOUT_MAX)):
        raise TimeoutError("timed out")
    if failures:
        raise failures.pop()
    if not found:
        raise OSError("The name lookup gave no address")
    return found
