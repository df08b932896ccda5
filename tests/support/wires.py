"""An async wire by itself, with no pool or call around it."""

import importlib
import sys

import anyio
import httpcore
import pytest

from httpx_liveness._network.keepalive import SocketOptions
from httpx_liveness._network.pools import new_async_wire
from httpx_liveness._runtime.loops import running_loop

from .clients import require_trio

LOOPS = ["asyncio", "uvloop", "trio"]


def run(loop, main):
    if loop == "uvloop":
        return pytest.importorskip("uvloop").run(main())
    if loop == "trio" and sys.platform == "win32":
        require_trio()
    return anyio.run(main, backend=loop)


def stock_backend(library=httpcore):
    return importlib.import_module(f"{library.__name__}._backends.auto").AutoBackend()


def new_wire(library=httpcore):
    return new_async_wire(library, SocketOptions(None, ()), stock_backend(library), running_loop())


async def connected(port):
    return await new_wire().connect_tcp("127.0.0.1", port)
