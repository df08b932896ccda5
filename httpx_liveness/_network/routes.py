"""Which way a request goes: where, and only where, it would have gone without us.

`transport=` stops a client reading the proxy variables, so we read them in its place, but only
for a client that would have. A hedge or a probe to another origin goes as the client would send
it. httpx tells a transport nothing of its client, so that is looked for on the caller's stack.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from . import stock
from .stock import ClientView, Route, URLPattern

if TYPE_CHECKING:
    from types import ModuleType

    import httpx


class CallRoutes(Protocol):
    """The routes of one call's attempts and probes. Any thread may ask."""

    def for_url(self, url: httpx.URL) -> Route:
        """Raises `RuntimeError` if the client would send there in a way that we cannot."""


class Routes:
    """One transport's routes. By itself it answers as if there were no client.

    What the environment asks for is built on first use, so that a variable that is malformed
    troubles no client that ignores it.
    """

    def __init__(
        self,
        own: Route,
        library: ModuleType,
        make_stock: Callable[..., object],
        *,
        proxies: Mapping[str, str | None],
        follows_client: bool,
        make_default_context: Callable[[], object] | None,
    ) -> None:
        """
        Args:
            own: The route that the transport's arguments describe.
            proxies: What the proxy variables say, by the keys of `mounts=`.
            follows_client: Whether it is for the client to say if the environment is trusted.
            make_default_context: Given if `own` has its certificates from the environment.
        """
        self._own = own
        self._library = library
        self._make_stock = make_stock
        self._proxies = proxies if any(proxies.values()) else {}
        self._follows_client = follows_client
        self._make_default_context = make_default_context
        self._depends_on_client = follows_client and bool(self._proxies or make_default_context)

    def for_call(self, request: httpx.Request, *, may_leave_origin: bool) -> CallRoutes:
        """The routes of all of one call's attempts and probes. For the caller's thread or task."""
        client = stock.sending_client() if may_leave_origin or self._depends_on_client else None
        return self if client is None else _ClientRoutes(self, client, request.url)

    def for_url(self, url: httpx.URL) -> Route:
        match = self._from_variables(url)
        return match[1] if match else self._own

    def under(self, client: ClientView, url: httpx.URL) -> Route:
        """The route of a request that `client` sends through this transport."""
        if not self._follows_client:
            return self.for_url(url)
        # A stock transport that is mounted, or inside a wrapper, reads no proxy variable, and
        # has its certificates from the environment whatever the client says.
        mount, mounted = client.mount_for(url)
        if mounted is not None or _routes_of(client.default_transport) is not self:
            return self._own
        if not client.trust_env:
            return self._without_environment
        # The client would have sorted the variables in among its mounts of `None`.
        match = self._from_variables(url)
        return match[1] if match and (mount is None or match[0] < mount) else self._own

    def _from_variables(self, url: httpx.URL) -> tuple[URLPattern, Route] | None:
        for pattern, route in self._patterns:
            if pattern.matches(url):
                return pattern, route
        return None

    @cached_property
    def _patterns(self) -> list[tuple[URLPattern, Route]]:
        routes = {url: Route(self._make_stock(proxy=url)) for url in self._proxies.values() if url}
        patterns = stock.sorted_patterns(self._library, self._proxies)
        return [(pattern, routes[url] if url else self._own) for pattern, url in patterns]

    @cached_property
    def _without_environment(self) -> Route:
        make = self._make_default_context
        return Route(self._make_stock(verify=make())) if make else self._own


class _ClientRoutes:
    """The routes of a call that a known client has sent. It never changes."""

    def __init__(self, routes: Routes, client: ClientView, first_url: httpx.URL) -> None:
        self._routes = routes
        self._client = client
        self._first_url = first_url

    def for_url(self, url: httpx.URL) -> Route:
        client, first = self._client, self._first_url
        if (url.scheme, url.netloc) == (first.scheme, first.netloc):
            return self._routes.under(client, url)
        transport = client.transport_for(url)
        if transport is client.transport_for(first):
            return self._routes.under(client, url)
        if other := _routes_of(transport):
            route = other.under(client, url)
        elif stock.is_stock_transport(transport):
            route = Route(transport)
        else:
            raise RuntimeError(f"the client sends there through a {type(transport).__qualname__}")
        own = self.for_url(first)
        # Socket options can choose an interface, and a call's connections all have the same.
        has_own_options = route.socket_options and route.socket_options != own.socket_options
        if has_own_options or route.httpcore is not own.httpcore:
            raise RuntimeError("the client sends there through another kind of connection")
        return route


def _routes_of(transport: object) -> Routes | None:
    """None unless the transport is itself one of ours. A wrapper may pass attributes on."""
    routes = getattr(transport, "__dict__", {}).get("_routes")
    return routes if isinstance(routes, Routes) else None
