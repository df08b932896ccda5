"""Which way a request goes. `transport=` stops httpx reading the proxy variables, so we must."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .stock import Route, URLPattern

if TYPE_CHECKING:
    import httpx


class Routes:
    """The direct route, and one for each proxy in the environment. It never changes."""

    def __init__(
        self,
        direct: Route,
        make_stock: Callable[..., object],
        proxies: list[tuple[URLPattern, str | None]],
    ) -> None:
        self._direct = direct
        by_proxy = {url: Route(make_stock(proxy=url)) for _, url in proxies if url}
        self._patterns = [(pattern, by_proxy[url] if url else direct) for pattern, url in proxies]

    def for_url(self, url: httpx.URL) -> Route:
        for pattern, route in self._patterns:
            if pattern.matches(url):
                return route
        return self._direct

    def for_call(self, request: httpx.Request) -> Routes:
        """The routes of all of one call's attempts and probes. For the caller's thread or task."""
        return self
