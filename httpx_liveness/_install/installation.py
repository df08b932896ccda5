"""`install`, `uninstall` and `guard`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Protocol, TypeVar

from .._hooks import OnEvent, event_hooks
from .._network import stock
from .._network.keepalive import TCPKeepalive
from .._policy import ambient
from .._policy.ambient import Arguments, check_arguments
from .._policy.precedence import Tables
from .._progress.readings import IsProgress
from .._reporting.ledger import chosen_ledger
from .._reporting.reporter import flush
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, sleep
from .._settings import Settings, from_environment
from .._typing import Unpack
from . import unguarded
from .hooks import GUARD_ARGUMENTS, Hooks
from .imports import LIBRARIES, WATCHED, watcher
from .switches import SWITCHES, Change, lift_chunk_timers


class _Client(Protocol):
    """A client of either library, without importing one."""

    @property
    def trust_env(self) -> bool: ...

    @property
    def event_hooks(self) -> object: ...


ClientT = TypeVar("ClientT", bound=_Client)


class _Installation:
    """What has been changed in the process's libraries. The lock covers it all."""

    def __init__(self) -> None:
        self._changes: dict[ModuleType, list[Change]] = {}
        self._timers: list[Change] = []
        self._with_guarded_clients: set[ModuleType] = set()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()

    def begin(self, arguments: Arguments, *, holds_whole_answers: bool) -> None:
        with self._lock:
            ambient.installed = arguments
            watcher.start(self._on_import)
            _remove(self._timers)
            self._timers = lift_chunk_timers() if holds_whole_answers else []
        for name in WATCHED:
            # The watcher reports one that it is loading, once that is whole. For any other that
            # some thread is still importing, `import_module` waits.
            if sys.modules.get(name) and not watcher.is_loading(name):
                self._on_import(importlib.import_module(name))

    def end(self) -> None:
        with self._lock:
            ambient.installed = None
            watcher.stop()
            _remove(self._timers)
            for module in self._changes.keys() - self._with_guarded_clients:
                _remove(self._changes.pop(module))

    def keep_patched(self, library: ModuleType) -> None:
        """For good, since a guarded client may outlive any `uninstall`."""
        with self._lock:
            self._with_guarded_clients.add(library)
            self._change(library)

    def _on_import(self, module: ModuleType) -> None:
        with self._lock:
            if ambient.installed is not None:
                self._change(module)

    def _change(self, module: ModuleType) -> None:
        if module not in self._changes:
            self._changes[module] = SWITCHES.get(module.__name__, _patch_library)(module)


def _patch_library(library: ModuleType) -> list[Change]:
    try:
        stock.check_version(library)
        return [Hooks(library)]
    except stock.Unsupported as error:
        unguarded.warn_of_unsupported(library.__name__, error)
        return []


def _remove(changes: list[Change]) -> None:
    while changes:
        changes.pop().remove()


_installation = _Installation()


def _checked(
    tables: Tables, on_event: OnEvent | None, ledger: object, **for_transport: Any
) -> Arguments:
    """The result depends on neither the caller's tables nor its directory, which may change."""
    check_arguments(**for_transport)
    path = chosen_ledger(ledger)
    return Arguments(
        settings_for=tables.settings_for,
        host_patterns=tuple(pattern for pattern, _ in tables.hosts),
        hooks=event_hooks(on_event),
        ledger=os.path.abspath(path) if path else None,
        for_transport={name: value for name, value in for_transport.items() if value is not None},
    )


def install(
    *,
    hosts: Mapping[str, Settings] | None = None,
    models: Mapping[str, Settings] | None = None,
    tcp_keepalive: TCPKeepalive | bool | None = None,
    is_progress: IsProgress | None = None,
    probe: Callable[[Any], Any] | None = None,
    hedge: Callable[[Any], Any] | None = None,
    on_event: OnEvent | None = None,
    ledger: str | os.PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> None:
    """Guard the model calls of every stock httpx and httpx2 transport, made before or after.

    The arguments are a `LivenessTransport`'s, and any request to a host in `hosts` is guarded too.
    The settings also fill in what any `LivenessTransport` leaves unset, and `on_event` and `ledger`
    hear its calls. Calling it again replaces the arguments, for the calls that start afterwards.
    """
    tables = Tables(settings, hosts, models)
    functions = {"is_progress": is_progress, "probe": probe, "hedge": hedge}
    arguments = _checked(tables, on_event, ledger, tcp_keepalive=tcp_keepalive, **functions)
    layers = [from_environment(os.environ) | tables.base]
    layers += [layer for _, layer in tables.hosts + tables.models]
    holds = any(layer.get("rescue_until") == "end" for layer in layers)
    _installation.begin(arguments, holds_whole_answers=holds)


def uninstall() -> None:
    """Undo `install`, and wait up to 2 s for pending events.

    Calls in flight and the clients given to `guard` stay guarded, and other libraries' patches stay
    in place.
    """
    _installation.end()
    for pause in flush():
        sleep(pause)


def guard(
    client: ClientT,
    *,
    hosts: Mapping[str, Settings] | None = None,
    models: Mapping[str, Settings] | None = None,
    tcp_keepalive: TCPKeepalive | bool | None = None,
    is_progress: IsProgress | None = None,
    probe: Callable[[Any], Any] | None = None,
    hedge: Callable[[Any], Any] | None = None,
    on_event: OnEvent | None = None,
    ledger: str | os.PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> ClientT:
    """`install` for one httpx or httpx2 client, sync or async. Returns the client.

    It keeps its own TLS, proxies, mounts, pool limits and timeouts. What these arguments leave
    unset, those of `install` fill in. Calling it again replaces them.
    """
    for library in filter(None, map(sys.modules.get, LIBRARIES)):
        if isinstance(client, (library.Client, library.AsyncClient)):
            break
    else:
        raise TypeError(f"guard takes an httpx or httpx2 client, not {type(client).__qualname__}")
    functions = {"is_progress": is_progress, "probe": probe, "hedge": hedge}
    tables = Tables(settings, hosts, models)
    arguments = _checked(tables, on_event, ledger, tcp_keepalive=tcp_keepalive, **functions)
    _installation.keep_patched(library)
    setattr(client, GUARD_ARGUMENTS, arguments)
    return client
