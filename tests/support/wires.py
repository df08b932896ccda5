"""An async wire by itself, with no pool or call around it."""

import anyio
import httpcore
import pytest
from httpcore._backends.auto import AutoBackend

from httpx_liveness._network.async_wire import AsyncWire
from httpx_liveness._network.keepalive import SocketOptions
from httpx_liveness._network.loops import running_loop

LOOPS = ["asyncio", "uvloop", "trio"]


def run(loop, main):
    if loop == "uvloop":
        return pytest.importorskip("uvloop").run(main())
    return anyio.run(main, backend=loop)


def new_wire():
    return AsyncWire(httpcore, SocketOptions(None, ()), AutoBackend(), running_loop())


async def connected(port):
    return await new_wire().connect_tcp("127.0.0.1", port)
