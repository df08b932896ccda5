"""Opening a connection on asyncio, in the order and with the errors of the stock transport.

The loop makes the socket and owns it throughout: uvloop before 0.22 closes one that it was
given twice, if the task is cancelled.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import socket

import anyio

from .asyncio_socket import AsyncioSocket

_HEAD_START = 0.25  # What one address gets before the next is tried beside it (RFC 8305).
_BACKLOG_POLL = 0.01


async def _addresses(host: str, port: int, family: int) -> list[str]:
    """The best IPv6 address, then the best IPv4 address, then the others."""
    with contextlib.suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    entries = await anyio.getaddrinfo(host, port, family=family, type=socket.SOCK_STREAM)
    found = [entry[4][0] for entry in entries]
    ipv6 = [address for address in found if ":" in address]
    ipv4 = [address for address in found if ":" not in address]
    return list(dict.fromkeys(ipv6[:1] + ipv4[:1] + found))


async def connect_tcp(host: str, port: int, local_address: str | None) -> AsyncioSocket:
    loop = asyncio.get_running_loop()
    family, source = socket.AF_UNSPEC, None
    if local_address:
        family, _, _, _, source = (await anyio.getaddrinfo(local_address, None))[0]
    addresses = await _addresses(host, port, family)
    opened: list[AsyncioSocket] = []
    failures: list[OSError] = []
    news = asyncio.Event()  # An attempt has ended, or the newest has had its head start.

    async def attempt(address: str) -> None:
        try:
            _, sock = await loop.create_connection(AsyncioSocket, address, port, local_addr=source)
            opened.append(sock)
        except OSError as error:
            failures.append(error)
        news.set()

    try:
        async with anyio.create_task_group() as race:
            started = 0
            while not opened and len(failures) < len(addresses):
                if started < len(addresses):
                    race.start_soon(attempt, addresses[started])
                    started += 1
                timer = loop.call_later(_HEAD_START, news.set)
                await news.wait()
                news.clear()
                timer.cancel()
            if started > len(opened) + len(failures):
                race.cancel_scope.cancel()
        if not opened:
            raise OSError("All connection attempts failed") from failures.pop()
        return opened.pop(0)
    finally:
        failures.clear()  # Their tracebacks refer to this frame, which would make a cycle.
        for loser in opened:
            loser.abort()


async def connect_unix(path: str) -> AsyncioSocket:
    loop = asyncio.get_running_loop()
    while True:
        # A full backlog can only be polled. uvloop reports one; asyncio takes it for success.
        with contextlib.suppress(BlockingIOError):
            transport, sock = await loop.create_unix_connection(AsyncioSocket, path)
            if transport.get_extra_info("peername") is not None:
                return sock
            sock.abort()
        await asyncio.sleep(_BACKLOG_POLL)
