"""All contact with the private parts of httpx, httpx2, httpcore and httpcore2.

A transport touches each of them while it is constructed, and `install` those of a client when it
patches it, so one that has moved fails there.
"""

from __future__ import annotations

import copy
import importlib
import logging
import re
import sys
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeVar

from .patched import has_patched_async_connect

if TYPE_CHECKING:
    import h11
    import httpcore
    import httpx

_Kept = TypeVar("_Kept")
_Value = TypeVar("_Value")

_SENDING_METHOD = "_send_single_request"
_SKIPPED_METHODS = frozenset(
    {"handle_request", "handle_async_request", "create_connection"}
    | {"connect_tcp", "connect_unix_socket"}
)


class URLPattern(Protocol):
    """httpx's matcher for the keys of `mounts=`."""

    def matches(self, url: httpx.URL, /) -> bool: ...

    def __lt__(self, other: URLPattern, /) -> bool:
        """Whether this one is the more specific."""


class Core(Protocol):
    """An httpcore connection or pool. Each has one of the two ways to handle a request."""

    def handle_request(self, request: httpcore.Request) -> httpcore.Response: ...

    async def handle_async_request(self, request: httpcore.Request) -> httpcore.Response: ...

    def is_available(self) -> bool: ...

    def has_expired(self) -> bool: ...


def _require(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        label = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__qualname__
        raise _moved(f"{label}.{name}") from None


class Unsupported(RuntimeError):
    """The installed version of a library is one that we cannot work with."""


def _moved(what: str) -> Unsupported:
    return Unsupported(
        f"httpx_liveness relies on {what}, which the installed version does not have. Upgrade "
        "httpx-liveness, or install versions of httpx, httpx2 and httpcore that it declares."
    )


def check_version(library: ModuleType) -> None:
    """`run` brings us into environments that no installer has checked."""
    version = getattr(library, "__version__", "")
    if library.__name__ == "httpx" and re.match(r"0\.(1?\d|2[0-6])\.", version):
        raise Unsupported(f"httpx_liveness needs httpx 0.27 or later, and this is {version}.")


def _private(library: ModuleType, module: str, name: str) -> Any:
    path = f"{library.__name__}.{module}"
    try:
        return _require(importlib.import_module(path), name)
    except ImportError:
        raise _moved(path) from None


def default_timeout(library: ModuleType) -> object:
    """The very float in the library's default `Timeout`. A caller's own 5.0 is another object."""
    return _private(library, "_config", "DEFAULT_TIMEOUT_CONFIG").read


def environment_proxies(library: ModuleType) -> dict[str, str | None]:
    """As a stock client reads them, by the keys of `mounts=`."""
    _private(library, "_utils", "URLPattern")  # For `sorted_patterns`, which comes later.
    return dict(_private(library, "_utils", "get_environment_proxies")())


def sorted_patterns(
    library: ModuleType, table: Mapping[str, _Value]
) -> list[tuple[URLPattern, _Value]]:
    """Most specific first."""
    pattern = _private(library, "_utils", "URLPattern")
    return sorted(((pattern(key), value) for key, value in table.items()), key=lambda pair: pair[0])


class ClientView(NamedTuple):
    """How a client chooses a transport. It does not keep the client alive."""

    trust_env: bool
    default_transport: object
    mounts: Mapping[URLPattern, object]

    def mount_for(self, url: httpx.URL) -> tuple[URLPattern | None, object]:
        """The first pattern that matches, and its transport. Either may be None."""
        for pattern, transport in self.mounts.items():
            if pattern.matches(url):
                return pattern, transport
        return None, None

    def transport_for(self, url: httpx.URL) -> object:
        mounted = self.mount_for(url)[1]
        return self.default_transport if mounted is None else mounted


def sending_client() -> ClientView | None:
    """The innermost client that is sending a request on this stack, if there is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_sending = frame.f_code.co_name == _SENDING_METHOD
        if is_sending and frame.f_globals.get("__name__") in ("httpx._client", "httpx2._client"):
            client = frame.f_locals["self"]
            transport, mounts = _require(client, "_transport"), _require(client, "_mounts")
            return ClientView(client.trust_env, transport, mounts)
        frame = frame.f_back
    return None


def is_stock_transport(transport: object) -> bool:
    """Of the very class, and unpatched, since anything else may sign or check what it sends."""
    is_stock = type(transport).__name__ in ("HTTPTransport", "AsyncHTTPTransport")
    is_stock = is_stock and _package(transport) in ("httpx", "httpx2")
    return is_stock and _SKIPPED_METHODS.isdisjoint(vars(transport))


def sending_method(library: ModuleType) -> str:
    """The name of the method by which a client gives each request to a transport."""
    name = _SENDING_METHOD
    for client in (library.Client, library.AsyncClient):
        if not (hasattr(client, name) and hasattr(client, "_transport_for_url")):
            raise _moved(f"{client.__name__}.{name} and ._transport_for_url")
    return name


def transport_for(client: object, url: httpx.URL) -> object:
    return _require(client, "_transport_for_url")(url)


def mounts_of(client: object) -> dict[object, object]:
    """The client's own dict of transports by pattern, and no copy."""
    mounts: dict[object, object] = _require(client, "_mounts")
    return mounts


def pool_of(transport: object) -> object:
    """None for a subclass that never made one."""
    return getattr(transport, "_pool", None)


def lend_pool(pool: object, borrower: object) -> None:
    """In place of the stock constructor, which would make another."""
    vars(borrower)["_pool"] = pool


def pool_arguments(pool: object, library: ModuleType) -> dict[str, Any]:
    """Those arguments of a stock transport that its pool does not apply to a connection."""
    limits = library.Limits(
        max_connections=_require(pool, "_max_connections"),
        max_keepalive_connections=_require(pool, "_max_keepalive_connections"),
        keepalive_expiry=_require(pool, "_keepalive_expiry"),
    )
    options = _require(pool, "_socket_options")
    return {"limits": limits, "uds": _require(pool, "_uds"), "socket_options": options}


def kept_on(pool: object, make: Callable[[], _Kept]) -> _Kept:
    """The one object that lives as long as `pool`. Of threads that race, all get the same."""
    fields, name = vars(pool), "_httpx_liveness"
    kept: _Kept = fields.get(name) or fields.setdefault(name, make())
    return kept


def parser_of(response: httpcore.Response) -> h11.Connection | None:
    """None on HTTP/2. This alone is not required, since it only saves time."""
    return getattr(getattr(response.stream, "_connection", None), "_h11_state", None)


def replace_pool(transport: object, pool: StandIn) -> None:
    """The stock `handle_request`, which instrumentation patches, will send through `pool`."""
    _require(transport, "_pool")
    vars(transport)["_pool"] = pool


def refuse(what: str) -> NoReturn:
    """People build address allow-lists from these parts, so none may be skipped in silence."""
    raise RuntimeError(
        f"httpx_liveness makes its own connections, and so cannot honour {what}. Pass the "
        "transport's public arguments instead. To restrict addresses, use proxy=."
    )


class StandIn:
    """Takes the place of httpcore's pool, and refuses the private settings of that one."""

    _STOCK_SETTINGS = frozenset(
        {"_network_backend", "_ssl_context", "_proxy", "_proxy_url", "_uds", "_local_address"}
        | {"_max_connections", "_max_keepalive_connections", "_keepalive_expiry"}
        | {"_http1", "_http2", "_retries", "_socket_options"}
    )

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._STOCK_SETTINGS:
            refuse(f"_pool.{name}")
        super().__setattr__(name, value)


def _package(instance: object) -> str:
    return type(instance).__module__.partition(".")[0]


def custom_part(transport: object) -> str | None:
    """What somebody has put in the place of httpcore's own way to connect, if anything."""
    pool = _require(transport, "_pool")
    if not _package(pool).startswith("httpcore"):
        return f"a _pool of the class {type(pool).__qualname__}"
    backend = _require(pool, "_network_backend")
    backends = (backend, getattr(backend, "_backend", backend))  # The async one holds another.
    for one in backends:
        if _package(one) != _package(pool) or "Mock" in type(one).__name__:
            return f"the network backend {type(one).__qualname__}"
    patched = _SKIPPED_METHODS.intersection([*vars(pool), *vars(backend), *vars(backends[1])])
    return f"a pool with a {min(patched)} of its own" if patched else None


class Route:
    """One way to reach origins: direct, or by one proxy. It never changes.

    It is a stock transport's pool, kept only for its knowledge of how to make a connection.
    """

    def __init__(self, transport: object) -> None:
        if part := custom_part(transport):
            refuse(part)
        self.pool: Core = _require(transport, "_pool")
        self.backend = _require(self.pool, "_network_backend")
        """httpcore's own, for the wires that go through it. An async call's probe has none."""
        self.socket_options = _require(self.pool, "_socket_options")
        _require(self.pool, "create_connection")
        self.httpcore = sys.modules[_package(self.pool)]
        self.http11_logger = logging.getLogger(f"{self.httpcore.__name__}.http11")

    def connection(self, origin: httpcore.Origin, backend: object) -> Core:
        """An httpcore connection, not yet open, that does all its I/O through `backend`."""
        factory: Any = copy.copy(self.pool)
        factory._network_backend = backend
        connection: Core = factory.create_connection(origin)
        return connection

    def for_probes(self) -> Route:
        """The same way for sync connections, which are tried only once.

        httpcore generates its sync pools from the async ones, so they have the same fields.
        """
        name = type(self.pool).__name__.removeprefix("Async")
        route, pool = copy.copy(self), object.__new__(_require(self.httpcore, name))
        if name != type(self.pool).__name__:
            if has_patched_async_connect(self.httpcore):
                raise RuntimeError("a probe is sync, and would pass the program's patch by")
            route.backend = None  # A patch of sync connecting says nothing of this call's way.
        vars(pool).update(vars(self.pool), _retries=0)
        route.pool = pool
        return route
