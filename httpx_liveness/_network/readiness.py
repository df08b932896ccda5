"""Waiting for a socket as the socket itself would: a green one lets other greenlets run."""

from __future__ import annotations

import importlib
import select
import socket
from collections.abc import Callable
from types import ModuleType

from .._runtime.unpatched import unpatched

Waiter = Callable[[float], object]
"""Waits for at most so many milliseconds, and returns something true if the socket is ready."""

_NATIVE = unpatched(select)
_GREEN = {"gevent": "gevent.select", "eventlet": "eventlet.green.select"}


def _waiter(module: ModuleType, sock: socket.socket, writing: bool) -> Waiter:
    if hasattr(module, "poll"):  # Windows and eventlet have none.
        poller = module.poll()
        poller.register(sock, module.POLLOUT if writing else module.POLLIN)
        wait: Waiter = poller.poll
        return wait
    lists = ([], [sock], [sock]) if writing else ([sock], [], [sock])
    return lambda milliseconds: any(module.select(*lists, milliseconds / 1000))


def is_ready(sock: socket.socket, writing: bool) -> bool:
    """Asks the kernel, so it suits any thread and never switches greenlets."""
    return bool(_waiter(_NATIVE, sock, writing)(0))


def waiter(sock: socket.socket, writing: bool) -> Waiter:
    """For one thread at a time."""
    for kind in type(sock).__mro__:
        if name := _GREEN.get(kind.__module__.partition(".")[0]):
            green = importlib.import_module(name)
            # gevent ties a poller to the thread that made it, so each wait makes its own.
            return lambda milliseconds: _waiter(green, sock, writing)(milliseconds)
    return _waiter(_NATIVE, sock, writing)
