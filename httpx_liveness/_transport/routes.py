"""Which way a request goes. `transport=` stops httpx reading the proxy variables, so we must."""

from __future__ import annotations

from typing import Any

from .._network.stock import Route


class Routes:
    def __init__(
        self,
        direct: Route,
        stock_class: Any,
        arguments: dict[str, Any],
        proxies: list[tuple[Any, str | None]],
    ) -> None:
        self._direct = direct
        by_proxy = {
            url: Route(stock_class(**{**arguments, "proxy": url})) for _, url in proxies if url
        }
        self._patterns = [(pattern, by_proxy[url] if url else direct) for pattern, url in proxies]

    def for_url(self, url: Any) -> Route:
        for pattern, route in self._patterns:
            if pattern.matches(url):
                return route
        return self._direct
