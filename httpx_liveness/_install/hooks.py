"""What `install` and `guard` put on the classes of httpx or httpx2.

The methods are patched, not the classes swapped: SDKs import the classes by name, and their
transports may already exist.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._network import stock
from .._policy import ambient
from .._policy.ambient import Arguments
from . import unguarded
from .patch import Method, Patch

if TYPE_CHECKING:
    import httpx

    from .shadow_transport import ShadowTransport

    ShadowClass = Callable[[], type[ShadowTransport]]

GUARD_ARGUMENTS = "_httpx_liveness"
"""The attribute in which a client that was given to `guard` has the arguments."""
STANDS_IN = object()
"""That attribute's value on a client of ours, which takes over the request of the client above."""

_UNWATCHED = contextlib.nullcontext()


class Hooks:
    """One library's patches. Any thread may run them, and its maker alone removes them."""

    def __init__(self, library: ModuleType) -> None:
        self._name = library.__name__
        self._is_removed = False
        self._stock_classes = (library.HTTPTransport, library.AsyncHTTPTransport)
        send_one = stock.sending_method(library)
        self._patches = [
            Patch(library.HTTPTransport, "handle_request", self._guard),
            Patch(library.AsyncHTTPTransport, "handle_async_request", self._guard_async),
            Patch(library.Client, send_one, self._watch),
            Patch(library.AsyncClient, send_one, self._watch_async),
        ]

    def remove(self) -> None:
        self._is_removed = True  # For any patch that has to stay.
        for patch in self._patches:
            patch.remove()

    # Transports.

    def _guard(self, send: Method) -> Method:
        kind = _on_first_use(self._stock_classes[0], "handle_request", send)

        def handle_request(transport: object, request: httpx.Request) -> object:
            shadow = self._shadow(kind, transport, request)
            handle = shadow.handle_request if shadow else _bound(send, transport)
            return handle(request)

        return handle_request

    def _guard_async(self, send: Method) -> Method:
        kind = _on_first_use(self._stock_classes[1], "handle_async_request", send)

        async def handle_async_request(transport: object, request: httpx.Request) -> object:
            shadow = self._shadow(kind, transport, request)
            handle = shadow.handle_async_request if shadow else _bound(send, transport)
            return await handle(request)

        return handle_async_request

    def _shadow(self, kind: ShadowClass, transport: object, request: httpx.Request) -> Any:
        """None if the request is to go its usual way."""
        unguarded.note_arrival()
        in_force = ambient.in_force()
        if _is_ours(transport) or not self._covers(request, in_force):
            return None
        pool = stock.pool_of(transport)
        try:
            # This is asked for each request, since a transport in use can be given an allow-list.
            if part := "a transport with no pool" if pool is None else stock.custom_part(transport):
                unguarded.warn(request.url.host, part, "Guarding it would bypass that.")
                return None
            return kind().of(pool, in_force)
        except stock.Unsupported as error:
            unguarded.warn_of_unsupported(self._name, error)
            return None

    def _covers(self, request: httpx.Request, in_force: tuple[Arguments, ...]) -> bool:
        if self._is_removed or not in_force:
            return False
        from .selection import is_selected  # Late, so that it does not slow a program's start.

        return is_selected(request, in_force)

    # Clients. Only here can we see that `guard` was called, or that a transport is not a stock one.

    def _watch(self, send: Method) -> Method:
        def send_one(client: object, request: httpx.Request) -> object:
            with self._sending(client), self._watching(client, request):
                return _bound(send, client)(request)

        return send_one

    def _watch_async(self, send: Method) -> Method:
        async def send_one(client: object, request: httpx.Request) -> object:
            with self._sending(client), self._watching(client, request):
                return await _bound(send, client)(request)

        return send_one

    def _sending(self, client: object) -> contextlib.AbstractContextManager[None]:
        """A transport may send through a client of its own, which `guard` was not given."""
        arguments = getattr(client, GUARD_ARGUMENTS, None)
        if arguments is STANDS_IN or arguments is ambient.guarding.get():
            return _UNWATCHED
        return _guarding(arguments)

    def _watching(
        self, client: object, request: httpx.Request
    ) -> contextlib.AbstractContextManager[None]:
        transport = stock.transport_for(client, request.url)
        is_known = type(transport) in self._stock_classes or _is_ours(transport)
        if is_known or not self._covers(request, ambient.in_force()):
            return _UNWATCHED
        return unguarded.watch(request.url.host, transport)


def _on_first_use(stock_class: type, method_name: str, send: Method) -> ShadowClass:
    """A program that makes no model call should not pay for importing the transports."""

    @functools.cache
    def make() -> type[ShadowTransport]:
        from .shadow_transport import shadow_class

        return shadow_class(stock_class, method_name, send)

    return make


def _is_ours(transport: object) -> bool:
    return isinstance(stock.pool_of(transport), stock.StandIn)


@contextlib.contextmanager
def _guarding(arguments: Arguments | None) -> Iterator[None]:
    outer = ambient.guarding.get()
    ambient.guarding.set(arguments)
    is_collected = False
    try:
        yield
    except GeneratorExit:
        is_collected = True
        raise
    finally:
        if not is_collected:  # The collector closes a coroutine in somebody else's context.
            ambient.guarding.set(outer)


def _bound(method: Any, instance: object) -> Any:
    """As an attribute of the class would be. A mock in a method's place gets no `self`."""
    return method.__get__(instance, type(instance)) if hasattr(method, "__get__") else method
