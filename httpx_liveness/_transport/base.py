"""What the sync and the async transport have in common: their arguments and public methods."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Generic, cast

from .._hooks import OnEvent, event_hooks
from .._network import stock
from .._network.keepalive import SocketOption, SocketOptions, TCPKeepalive
from .._network.pool import Pool
from .._network.routes import Routes
from .._network.stock import Route
from .._policy.ambient import check_arguments
from .._policy.breaker import Breaker
from .._policy.precedence import Precedence
from .._progress.readings import IsProgress
from .._reporting.ledger import Ledger, chosen_ledger
from .._reporting.reporter import Reporter
from .._settings import Settings, describe
from .._status import CallStatus
from .._typing import URL, Cert, PoolLimits, Proxy, RequestT, ResponseT, Unpack
from .._watchdog.supervisor import supervisor
from .library import library_of
from .prober import Prober
from .retries import Chains
from .state import TransportState

if TYPE_CHECKING:
    from .hedge_request import MakeHedge
    from .prober import MakeProbe

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


class TransportBase(Generic[RequestT, ResponseT]):
    """Goes before a stock transport in a class's bases. Its public methods suit any thread."""

    _pool_class: ClassVar[type[Pool]]
    _stock_name: ClassVar[str]
    _keeps_timeouts: ClassVar[bool] = False
    """Whether even the stock timeouts of a client stay as they are."""

    def __init__(
        self,
        verify: ssl.SSLContext | str | bool = True,
        cert: Cert | None = None,
        trust_env: bool | None = None,
        http1: bool = True,
        http2: bool = False,
        limits: PoolLimits | None = None,
        proxy: str | URL | Proxy | None = None,
        uds: str | None = None,
        local_address: str | None = None,
        retries: int = 0,
        socket_options: Iterable[SocketOption] | None = None,
        *,
        hosts: Mapping[str, Settings] | None = None,
        models: Mapping[str, Settings] | None = None,
        tcp_keepalive: TCPKeepalive | bool | None = None,
        is_progress: IsProgress | None = None,
        probe: Callable[[RequestT], RequestT] | None = None,
        hedge: Callable[[RequestT], RequestT | None] | None = None,
        on_event: OnEvent | None = None,
        ledger: str | os.PathLike[str] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """The arguments up to `socket_options` are the stock transport's.

        Args:
            trust_env: Whether the proxy and certificate variables apply. By default they do if
                the client that sends a request would have used them.
            limits: Defaults to the SDKs' 1000 connections, 100 of them kept alive.
            hosts: Settings by fnmatch pattern on the URL's host. The first match wins.
            models: The same, on the top-level "model" of a JSON body.
            tcp_keepalive: Other timings than `TCPKeepalive()`, or False for none.
            is_progress: Overrides the verdict on a frame, or returns None to leave it.
            probe: Makes the probe for a silent request, in place of `HEAD /`.
            hedge: Makes the request that a hedge sends, or returns None for no hedge.
            on_event: Receives every `Event`, on a thread of ours. A function, or a list.
            ledger: A file to append the events to, for `python -m httpx_liveness status`. By
                default it is the one that `HTTPX_LIVENESS_LEDGER` names, if any.
            settings: See `Settings`.
        """
        if hasattr(verify, "handle_request") or hasattr(verify, "handle_async_request"):
            raise TypeError(
                f"{type(self).__name__} does not wrap another transport. Give it that one's "
                "arguments, or call httpx_liveness.guard(client) on the client that has it."
            )
        precedence = Precedence(settings, hosts, models, os.environ)
        check_arguments(tcp_keepalive, is_progress=is_progress, probe=probe, hedge=hedge)
        hooks, ledger = event_hooks(on_event), chosen_ledger(ledger)
        if tcp_keepalive is None or tcp_keepalive is True:
            tcp_keepalive = TCPKeepalive()

        library = library_of(self)
        module = library.module
        limits = limits or library.Limits(max_connections=1000, max_keepalive_connections=100)
        follows_client, trust_env = trust_env is None, trust_env is None or trust_env
        make_context = partial(module.create_ssl_context, verify=verify, cert=cert)
        socket_options = list(socket_options or ())
        arguments: dict[str, object] = {
            # Loading certificates takes tens of milliseconds, so all routes share one context.
            "verify": make_context(trust_env=trust_env),
            "trust_env": trust_env,
            "http1": http1,
            "http2": http2,
            "limits": limits,
            "proxy": proxy,
            "uds": uds,
            "local_address": local_address,
            "retries": retries,
            "socket_options": socket_options,
        }
        super().__init__(**arguments)
        reads_proxies = trust_env and proxy is None and uds is None
        reads_certificates = verify is True and any(map(os.environ.get, _CERTIFICATE_VARIABLES))
        default_context = partial(make_context, trust_env=False)
        options = SocketOptions(tcp_keepalive or None, socket_options)
        self._routes = routes = Routes(
            Route(self),
            module,
            partial(getattr(module, self._stock_name), **arguments),
            proxies=stock.environment_proxies(module) if reads_proxies else {},
            follows_client=follows_client,
            make_default_context=default_context if reads_certificates else None,
        )
        self._state = TransportState(
            library=library,
            precedence=precedence,
            is_unix=uds is not None,
            keeps_timeouts=self._keeps_timeouts,
            is_progress=is_progress,
            make_hedge=cast("MakeHedge | None", hedge),
            options=options,
            pool=self._pool_class(limits, options),
            routes=routes,
            prober=Prober(library, options, cast("MakeProbe | None", probe)),
            reporter=Reporter(hooks, None if ledger is None else Ledger(ledger)),
            breaker=Breaker(),
            chains=Chains(),
        )
        stock.replace_pool(self, self._state.pool)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "_pool" and "_state" in vars(self):
            stock.refuse("another _pool")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        state, in_flight = self._state, len(supervisor.calls(self._state))
        settings = describe(state.precedence.base)
        return f"<{type(self).__name__} for {state.library.name}{settings}, {in_flight} in flight>"

    def calls(self) -> list[CallStatus]:
        """The calls in flight, oldest first."""
        return supervisor.statuses(self._state)

    def status(self) -> CallStatus | None:
        """The newest call, active or ended. None before the first."""
        newest = self._state.newest
        return None if newest is None else newest.status()

    def abort(self, call_id: str, reason: str | None = None) -> bool:
        """End one call, from any thread. False if it had already ended."""
        call = supervisor.find(self._state, call_id)
        return call is not None and call.abort(reason)

    def abort_all(self, reason: str | None = None) -> int:
        """End every call in flight, from any thread. Returns how many it ended."""
        return supervisor.abort_all(self._state, reason)

    def _end_calls(self) -> None:
        for call in reversed(supervisor.calls(self._state)):
            call.close("its transport was closed")
        self._state.prober.close()

    def _flush(self) -> Iterator[float]:
        """The pauses for which `close` waits, so that pending events are delivered."""
        return self._state.reporter.flush()
