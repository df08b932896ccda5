"""Mocking tools patch httpcore's `ConnectionPool`, which our pool stands in for.

A request that passed them by would go to the real network. So while the class is patched, each
request goes through a pool of that class, whose only connection is our own pool.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace

from .stock import Core

_POOLS = {"handle_request": "ConnectionPool", "handle_async_request": "AsyncConnectionPool"}


def patched_pool(httpcore: ModuleType, method: str, send: Callable[..., object]) -> Core | None:
    """None unless `method` is patched. Otherwise a pool in which its original leads to `send`."""
    pool_class = getattr(httpcore, _POOLS[method])
    function = getattr(pool_class, method)
    # Neither `functools.wraps` nor wrapt's proxies can pass for the original here.
    if type(function) is FunctionType and function.__globals__["__name__"].startswith("httpcore"):
        return None
    questions = ("is_closed", "has_expired", "is_idle", "is_available", "can_handle_request")
    connection = SimpleNamespace(**dict.fromkeys(questions, lambda *_: False), **{method: send})
    pool = pool_class()
    pool.create_connection = lambda origin: connection
    return pool  # type: ignore[no-any-return]
