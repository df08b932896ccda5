"""Finds the patches that a program has put on code that ours stands in for.

Address allow-lists, certificate pins, mocks and tracers all patch the way that httpcore connects.
A request that passed them by would go where it must not, so it goes through them instead.
"""

from __future__ import annotations

import _socket
import socket
import ssl
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

_POOLS = {"handle_request": "ConnectionPool", "handle_async_request": "AsyncConnectionPool"}
_BACKEND_METHODS = ("connect_tcp", "connect_unix_socket", "start_tls", "read", "write")
_SYNC_CLASSES = {"sync": ("SyncBackend", "SyncStream")}
_ASYNC_CLASSES = {
    "auto": ("AutoBackend",),
    "anyio": ("AnyIOBackend", "AnyIOStream"),
    "trio": ("TrioBackend", "TrioStream"),
}
# What gevent and eventlet add is only their way of waiting, which our sockets have too.
_SOCKET_MODULES = ("socket", "gevent", "eventlet")
_REAL_CONNECT = _socket.socket.connect
# truststore makes the same checks in memory as on a socket.
_SSL_MODULES = ("ssl", "gevent.ssl", "eventlet.green.ssl", "truststore._api")


def _is_from(function: object, *modules: str) -> bool:
    """Whether it was written in one of these modules or packages.

    `__module__` would not do, since `functools.wraps` and wrapt's proxies copy it.
    """
    if type(function) is not FunctionType:
        return False
    home = f"{function.__globals__.get('__name__')}."
    return any(home.startswith(f"{module}.") for module in modules)


def _has_patched_backend(httpcore: ModuleType, classes: Mapping[str, tuple[str, ...]]) -> bool:
    package = httpcore.__name__
    for name, class_names in classes.items():
        module = sys.modules.get(f"{package}._backends.{name}")  # Nobody has patched an absent one.
        for class_name in class_names:
            kind = getattr(module, class_name, object)
            methods = filter(None, (getattr(kind, method, None) for method in _BACKEND_METHODS))
            if not (isinstance(kind, type) and all(_is_from(one, package) for one in methods)):
                return True
    return False


def has_patched_sync_connect(httpcore: ModuleType) -> bool:
    # Our sockets do not block, so a patch of their `connect` would not get past the real one.
    connect = getattr(socket.socket, "connect", None)
    is_stock = connect is _REAL_CONNECT or _is_from(connect, *_SOCKET_MODULES)
    is_stock = is_stock and _is_from(socket.create_connection, *_SOCKET_MODULES)
    return not is_stock or _has_patched_backend(httpcore, _SYNC_CLASSES)


def has_patched_async_connect(httpcore: ModuleType) -> bool:
    functions: dict[str, list[object]] = {"anyio": [], "trio": []}
    if anyio := sys.modules.get("anyio"):
        functions["anyio"] += [anyio.connect_tcp, anyio.connect_unix]
    if tls := sys.modules.get("anyio.streams.tls"):
        functions["anyio"].append(getattr(tls.TLSStream.wrap, "__func__", None))
    if open_tcp_stream := getattr(sys.modules.get("trio"), "open_tcp_stream", None):
        functions["trio"].append(open_tcp_stream)
    is_stock = all(_is_from(one, package) for package in functions for one in functions[package])
    return not is_stock or _has_patched_backend(httpcore, _ASYNC_CLASSES)


def needs_a_socket(context: ssl.SSLContext) -> bool:
    """Whether `wrap_socket` may add something, such as a pin, that TLS in memory would skip."""
    socket_class = context.sslsocket_class
    if socket_class.__module__ not in _SSL_MODULES:
        return True
    # Every definition counts, since an override that is stock calls those beneath it.
    owners = (context, *type(context).__mro__, *socket_class.__mro__)
    definitions = (getattr(owner, "__dict__", {}) for owner in owners)
    return any(
        name in members and not _is_from(members[name], *_SSL_MODULES)
        for members in definitions
        for name in ("wrap_socket", "do_handshake")
    )


def patched_pool(httpcore: ModuleType, method: str, send: Callable[..., object]) -> Any:
    """None unless `method` of httpcore's pool class is patched, as mocking tools patch it.

    Otherwise a pool of that class, whose only connection leads to `send`.
    """
    pool_class = getattr(httpcore, _POOLS[method])
    function = getattr(pool_class, method)
    # Every request asks, so this is `_is_from` without its loop.
    if type(function) is FunctionType and function.__globals__["__name__"].startswith("httpcore"):
        return None
    questions = ("is_closed", "has_expired", "is_idle", "is_available", "can_handle_request")
    connection = SimpleNamespace(**dict.fromkeys(questions, lambda *_: False), **{method: send})
    pool = pool_class()
    pool.create_connection = lambda origin: connection
    return pool
