"""All contact with the private parts of httpx, httpx2, httpcore and httpcore2.

A transport touches each of them while it is constructed, so one that has moved fails there.
"""

from __future__ import annotations

import copy
import importlib
import sys
from types import ModuleType
from typing import Any


def _require(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        label = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__qualname__
        raise _moved(f"{label}.{name}") from None


def _moved(what: str) -> RuntimeError:
    return RuntimeError(
        f"httpx_liveness relies on {what}, which the installed version does not have. Upgrade "
        "httpx-liveness, or install versions of httpx, httpx2 and httpcore that it declares."
    )


def _private(library: ModuleType, module: str, name: str) -> Any:
    path = f"{library.__name__}.{module}"
    try:
        return _require(importlib.import_module(path), name)
    except ImportError:
        raise _moved(path) from None


def default_timeout(library: ModuleType) -> object:
    """The very float in the library's default `Timeout`. A caller's own 5.0 is another object."""
    return _private(library, "_config", "DEFAULT_TIMEOUT_CONFIG").read


def environment_proxies(library: ModuleType) -> list[tuple[Any, str | None]]:
    """As a stock client reads them: patterns with `matches(url)`, most specific first."""
    pattern = _private(library, "_utils", "URLPattern")
    proxies = _private(library, "_utils", "get_environment_proxies")()
    return sorted(((pattern(key), url) for key, url in proxies.items()), key=lambda pair: pair[0])


def replace_pool(transport: Any, pool: object) -> None:
    """The stock `handle_request`, which instrumentation patches, will send through `pool`."""
    _require(transport, "_pool")
    transport._pool = pool


class Route:
    """One way to reach origins: direct, or by one proxy.

    It is a stock transport's pool, kept only for its knowledge of how to make a connection.
    """

    def __init__(self, transport: object) -> None:
        self.pool = _require(transport, "_pool")
        self.backend = _require(self.pool, "_network_backend")
        _require(self.pool, "create_connection")
        packages = (kind.__module__.partition(".")[0] for kind in type(self.pool).__mro__)
        self.httpcore: Any = sys.modules[next(p for p in packages if p.startswith("httpcore"))]

    def connection(self, origin: object, backend: object) -> Any:
        """An httpcore connection, not yet open, that does all its I/O through `backend`."""
        factory = copy.copy(self.pool)
        factory._network_backend = backend
        return factory.create_connection(origin)
