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


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def resolve(
    host: str, port: int, timeout: float | None, done: Mailbox[bool]
) -> list[tuple[int, Address]]:
    """`getaddrinfo` heeds no timeout, so it runs on a thread. A post to `done` abandons it.

    Returns the family of each address with it.
    """
    found: list[tuple[int, Address]] = []
    failures: list[Exception] = []

    def look_up() -> None:
        try:
            entries = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
            found.extend([(entry[0], entry[4]) for entry in entries])
        except Exception as error:
            failures.append(error)
        done.put(True)

    # An address needs no thread, but an allow-list in `getaddrinfo` must still be shown it.
    # Tracers and patched resolvers read the caller's context variables.
    in_context = partial(contextvars.copy_context().run, look_up)
    if _is_address(host) or not start_thread("lookup", in_context):
        look_up()
    if not done.get(timeout):
        raise TimeoutError("timed out")
    if failures:
        raise failures.pop()
    if not found:
        raise OSError("The name lookup gave no address")
    return found
