"""What `install` puts on the classes of httpx or httpx2.

The methods are patched, not the classes swapped: SDKs import the classes by name, and their
transports may already exist.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._network import stock
from .._transport.base import TransportBase
from . import unguarded
from .patch import Method, Patch
from .selection import is_selected
from .shadow_transport import Policy, ShadowTransport, ShadowTransports, shadow_class

if TYPE_CHECKING:
    import httpx

_UNWATCHED = contextlib.nullcontext()


class Hooks:
    """One library's patches. Any thread may run them, and its maker alone removes them."""

    def __init__(self, library: ModuleType, policy: Callable[[], Policy | None]) -> None:
        """`policy` gives the one in force."""
        self._policy = policy
        self._stock_classes = (library.HTTPTransport, library.AsyncHTTPTransport)
        send_one = stock.sending_method(library)
        self._patches = [
            Patch(library.HTTPTransport, "handle_request", self._guard),
            Patch(library.AsyncHTTPTransport, "handle_async_request", self._guard_async),
            Patch(library.Client, send_one, self._watch),
            Patch(library.AsyncClient, send_one, self._watch_async),
        ]

    def remove(self) -> None:
        self._policy = lambda: None  # For any patch that has to stay.
        for patch in self._patches:
            patch.remove()

    # Transports.

    def _guard(self, send: Method) -> Method:
        kind = shadow_class(self._stock_classes[0], "handle_request", send)

        def handle_request(transport: object, request: httpx.Request) -> object:
            shadow = self._shadow(kind, transport, request)
            return (shadow.handle_request if shadow else _bound(send, transport))(request)

        return handle_request

    def _guard_async(self, send: Method) -> Method:
        kind = shadow_class(self._stock_classes[1], "handle_async_request", send)

        async def handle_async_request(transport: object, request: httpx.Request) -> object:
            shadow = self._shadow(kind, transport, request)
            return await (shadow.handle_async_request if shadow else _bound(send, transport))(
                request
            )

        return handle_async_request

    def _shadow(
        self, kind: type[ShadowTransport], transport: object, request: httpx.Request
    ) -> Any:
        """None if the request is to go its usual way."""
        unguarded.note_arrival()
        policy = self._policy()
        if policy is None or isinstance(transport, TransportBase):
            return None
        if not is_selected(request, policy.host_patterns):
            return None
        pool = stock.pool_of(transport)
        # Each time, since an allow-list can be put on a transport that is already in use.
        if part := "a transport with no pool" if pool is None else stock.custom_part(transport):
            unguarded.warn(request.url.host, part, "Guarding it would bypass that.")
            return None
        return stock.kept_on(pool, ShadowTransports).under(policy, kind, pool)

    # Clients, which alone know of the transports that we cannot guard.

    def _watch(self, send: Method) -> Method:
        def send_one(client: object, request: httpx.Request) -> object:
            with self._watching(client, request):
                return _bound(send, client)(request)

        return send_one

    def _watch_async(self, send: Method) -> Method:
        async def send_one(client: object, request: httpx.Request) -> object:
            with self._watching(client, request):
                return await _bound(send, client)(request)

        return send_one

    def _watching(
        self, client: object, request: httpx.Request
    ) -> contextlib.AbstractContextManager[None]:
        policy, transport = self._policy(), stock.transport_for(client, request.url)
        is_known = type(transport) in self._stock_classes or isinstance(transport, TransportBase)
        if policy is None or is_known or not is_selected(request, policy.host_patterns):
            return _UNWATCHED
        return unguarded.watch(request.url.host, transport)


def _bound(method: Any, instance: object) -> Any:
    """As an attribute of the class would be. A mock in a method's place gets no `self`."""
    return method.__get__(instance, type(instance)) if hasattr(method, "__get__") else method
