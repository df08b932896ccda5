"""`install`, `uninstall` and `guard`."""

from __future__ import annotations

import importlib
import json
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
from .._policy.tables import Tables
from .._progress.readings import IsProgress
from .._reporting.ledger import chosen_ledger
from .._reporting.reporter import flush
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, sleep
from .._settings import Layer, Settings, from_environment
from .._typing import Unpack
from . import unguarded
from .hooks import GUARD_ARGUMENTS, Hooks
from .imports import LIBRARIES, WATCHED, from_run, watcher
from .patch import Change
from .switches import CHUNK_TIMERS, SWITCHES


class _Client(Protocol):
    """A client of either library, without importing one."""

    @property
    def trust_env(self) -> bool: ...

    @property
    def event_hooks(self) -> object: ...


ClientT = TypeVar("ClientT", bound=_Client)


class _Given:
    """The arguments of one call of `install` or `guard`, checked.

    They depend on neither the caller's tables nor its directory, which may change.
    """

    def __init__(
        self, tables: Tables, on_event: OnEvent | None, ledger: object, **for_transport: Any
    ) -> None:
        check_arguments(**for_transport)
        self._tables = tables
        self._hooks = None if on_event is None else event_hooks(on_event)
        self._names_ledger = ledger is not None
        self._ledger = os.path.abspath(path) if (path := chosen_ledger(ledger)) else None
        self._for_transport = {k: value for k, value in for_transport.items() if value is not None}

    def over(self, earlier: Arguments | None) -> Arguments:
        """What was not named here stays as it is in `earlier`."""
        if earlier is None:
            hooks = self._hooks or ()
            return Arguments(self._tables, hooks, self._ledger, self._for_transport, first=None)
        return Arguments(
            tables=earlier.tables.updated(self._tables),
            hooks=earlier.hooks if self._hooks is None else self._hooks,
            ledger=self._ledger if self._names_ledger else earlier.ledger or self._ledger,
            for_transport={**earlier.for_transport, **self._for_transport},
            first=earlier.first or earlier,
        )


def _given_by_run(text: str) -> _Given:
    settings = json.loads(text)
    hosts, models = settings.pop("hosts", {}), settings.pop("models", {})
    ledger, keepalive = settings.pop("ledger", None), settings.pop("tcp_keepalive", None)
    # Agents keep keys from the commands that they start. Such a child is still guarded.
    for host, entry in hosts.items():
        variable = entry.get("spare", {}).get("api_key_env", "").strip()
        if variable and not os.environ.get(variable, "").strip():
            del entry["spare"]
            unguarded.warn_of_lost_spare(host, variable)
    return _Given(Tables.checked(settings, hosts, models), None, ledger, tcp_keepalive=keepalive)


def _holds_all_answers(tables: Tables, from_variables: Layer) -> bool:
    default = from_variables | tables.base
    layers = [default, *(default | layer for _, layer in tables.hosts + tables.models)]
    return all(one.get("rescue_until") == "end" and one.get("enforce", True) for one in layers)


class _Installation:
    """What has been changed in the process's libraries. The lock covers it all."""

    def __init__(self) -> None:
        self._changes: dict[ModuleType, list[Change]] = {}
        self._holds_all_answers = False
        self._with_guarded_clients: set[ModuleType] = set()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()

    def begin(self, given: _Given) -> None:
        # These two may warn, and so run the program's code, which must not find the lock taken.
        from_variables = from_environment(os.environ)
        by_run = [_given_by_run(text) for text in from_run]
        with self._lock:
            earlier = ambient.installed
            if from_run:  # Unless another thread has taken them meanwhile.
                earlier = by_run[0].over(earlier)
                from_run.clear()
            ambient.installed = arguments = given.over(earlier)
            watcher.start(self._on_import)
            self._holds_all_answers = _holds_all_answers(arguments.tables, from_variables)
            for module in [one for one in self._changes if one.__name__ in CHUNK_TIMERS]:
                _remove(self._changes.pop(module))  # They are made again below, if still wanted.
        for name in WATCHED:
            # The watcher reports one that it is loading, once that is whole. For any other that
            # some thread is still importing, `import_module` waits.
            if sys.modules.get(name) and not watcher.is_loading(name):
                self._on_import(importlib.import_module(name))

    def end(self) -> None:
        with self._lock:
            ambient.installed = None
            watcher.stop()
            from_run.clear()
            for module in self._changes.keys() - self._with_guarded_clients:
                _remove(self._changes.pop(module))

    def guard(self, client: object, library: ModuleType, given: _Given) -> None:
        """The library stays patched for good, since the client may outlive any `uninstall`."""
        with self._lock:
            self._with_guarded_clients.add(library)
            self._change(library)
            setattr(client, GUARD_ARGUMENTS, given.over(getattr(client, GUARD_ARGUMENTS, None)))

    def _on_import(self, module: ModuleType) -> None:
        with self._lock:
            if ambient.installed is not None:
                self._change(module)

    def _change(self, module: ModuleType) -> None:
        is_wanted = self._holds_all_answers or module.__name__ not in CHUNK_TIMERS
        if is_wanted and module not in self._changes:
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
    hear its calls. Calling it again, or under `run`, changes only what it names, for later calls.
    """
    tables = Tables.checked(settings, hosts, models)
    functions = {"is_progress": is_progress, "probe": probe, "hedge": hedge}
    _installation.begin(_Given(tables, on_event, ledger, tcp_keepalive=tcp_keepalive, **functions))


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
    unset, those of `install` fill in. Calling it again changes only what it names.
    """
    for library in filter(None, map(sys.modules.get, LIBRARIES)):
        if isinstance(client, (library.Client, library.AsyncClient)):
            break
    else:
        raise TypeError(f"guard takes an httpx or httpx2 client, not {type(client).__qualname__}")
    functions = {"is_progress": is_progress, "probe": probe, "hedge": hedge}
    tables = Tables.checked(settings, hosts, models)
    given = _Given(tables, on_event, ledger, tcp_keepalive=tcp_keepalive, **functions)
    _installation.guard(client, library, given)
    return client
