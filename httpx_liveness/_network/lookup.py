"""A sync name lookup that can be abandoned."""

from __future__ import annotations

import contextvars
import ipaddress
import socket
from functools import partial

from .._runtime.threads import Mailbox, start_thread

Address = tuple[object, ...] | str

FALLBACK_AFTER = 5.0
"""What each address but the last gets, as it does from a stock client. Otherwise a dead one, as
on broken IPv6, would use up the whole `connect_timeout`."""


def resolve(
    host: str, port: int, timeout: float | None, done: Mailbox[bool]
) -> list[tuple[int, Address]]:
    """`getaddrinfo` heeds no timeout, so it runs aside. A post to `done` abandons it.

    Returns the family of each address with it.
    """
    try:
        literal = ipaddress.ip_address(host)
    except ValueError:
        pass
    else:
        if "%" not in host and 0 <= port <= 65535:  # The resolver knows best about the rest.
            return [(socket.AF_INET if literal.version == 4 else socket.AF_INET6, (host, port))]

    found: list[tuple[int, Address]] = []
    failures: list[Exception] = []

    def look_up() -> None:
        try:
            entries = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
            found.extend([(entry[0], entry[4]) for entry in entries])
        except Exception as error:
            failures.append(error)
        done.put(True)

    # Tracers and patched resolvers read the caller's context variables.
    if not start_thread("lookup", partial(contextvars.copy_context().run, look_up)):
        look_up()
    if not done.get(timeout):
        raise TimeoutError("timed out")
    if failures:
        raise failures.pop()
    if not found:
        raise OSError("The name lookup gave no address")
    return found
