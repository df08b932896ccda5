"""A stock transport's shadow: a transport of ours that connects exactly as that one does."""

from __future__ import annotations

import dataclasses
import ssl
import weakref
from collections.abc import Iterator
from typing import Any

from .._network import stock
from .._policy.ambient import Arguments
from .._policy.breaker import Breaker
from .._reporting import reporter
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock
from .._transport.async_ import AsyncTransport
from .._transport.base import TransportBase
from .._transport.library import library_of
from .._transport.sync import SyncTransport
from .patch import Method

_SHADOWS_KEPT = 4

_breakers: weakref.WeakKeyDictionary[Arguments, Breaker] = weakref.WeakKeyDictionary()
"""One for all the shadows of an `install`, since many programs make a client for each call. A later
`install` keeps it."""


class ShadowTransport(TransportBase[Any, Any]):
    """Guards the selected requests of one stock transport, while the same arguments are in force.

    It has no settings or listeners of its own. Those reach it as they reach any transport.
    """

    _keeps_timeouts = True

    def __init__(
        self, pool: object, in_force: tuple[Arguments, ...], older: ShadowTransport | None
    ) -> None:
        """It takes over the connections of `older`, and so its keepalive."""
        self.in_force = in_force
        self.stock_pool = pool
        arguments = stock.pool_arguments(pool, library_of(self).module)
        for each in in_force:
            arguments |= each.for_transport
        self._keepalive: object = older._keepalive if older else arguments.get("tcp_keepalive")
        arguments["tcp_keepalive"] = self._keepalive
        # The pool has its own context and proxy. This context goes unused, and is quick to make.
        super().__init__(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), trust_env=False, **arguments)
        connections = (older or self)._state.pool
        # Our connections carry one call each, where httpcore's HTTP/2 carries a hundred.
        connections.http2_factor = 100
        self._state = dataclasses.replace(
            self._state,
            pool=connections,
            reporter=reporter.Reporter((), None),
            breaker=_breakers.setdefault(in_force[0].first or in_force[0], self._state.breaker),
        )
        stock.replace_pool(self, connections)

    @classmethod
    def of(cls, pool: object, in_force: tuple[Arguments, ...]) -> ShadowTransport:
        """The shadow of the stock transport that has `pool`, which is made if there is none."""
        return stock.kept_on(pool, ShadowTransports).under(in_force, cls, pool)

    def _flush(self) -> Iterator[float]:
        """Many programs close a client after each call, and a stock one waits for nothing."""
        return super()._flush() if reporter.has_flushed_at_exit else iter(())


def shadow_class(stock_class: type, method_name: str, send: Method) -> type[ShadowTransport]:
    """Its shadows send through `send`, so that no patch above ours sees a request twice."""

    def borrow_pool(self: ShadowTransport, **unused: object) -> None:
        stock.lend_pool(self.stock_pool, self)

    lender = type("Lender", (stock_class,), {"__init__": borrow_pool, method_name: send})
    shell = SyncTransport if method_name == "handle_request" else AsyncTransport
    return type("ShadowTransport", (ShadowTransport, shell, lender), {})


class ShadowTransports:
    """The shadows of one stock pool: the newest few, and older ones that may still have calls.

    Any thread may use it. The lock covers changes to the list, which is replaced whole.
    """

    def __init__(self) -> None:
        self._all: list[Any] = []
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()

    def under(
        self, in_force: tuple[Arguments, ...], kind: type[ShadowTransport], pool: object
    ) -> ShadowTransport:
        while True:
            known: list[ShadowTransport] = self._all
            for shadow in reversed(known):
                if shadow.in_force == in_force:
                    return shadow
            # Clients that were guarded differently may share a transport, and take turns.
            newest = known[-_SHADOWS_KEPT:]
            kept = [shadow for shadow in known if shadow in newest or shadow.calls()]
            renewed = [*kept, kind(pool, in_force, known[-1] if known else None)]
            with self._lock:
                if self._all is known:  # Otherwise another thread was quicker.
                    self._all = renewed
                    if not known:
                        self._close_with(pool)

    def _close_with(self, pool: Any) -> None:
        """Have `pool` close its shadows. It is put on the instance, to outlive `uninstall`."""

        def close() -> None:
            type(pool).close(pool)
            for shadow in self._all:
                shadow.close()

        async def aclose() -> None:
            await type(pool).aclose(pool)
            for shadow in self._all:
                await shadow.aclose()

        if hasattr(pool, "aclose"):
            pool.aclose = aclose
        else:
            pool.close = close
