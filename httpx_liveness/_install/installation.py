"""`install` and `uninstall`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from .._hooks import OnEvent, event_hooks
from .._network.keepalive import TCPKeepalive
from .._policy.precedence import Precedence
from .._progress.readings import IsProgress
from .._reporting.ledger import chosen_ledger
from .._reporting.reporter import flush
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, sleep
from .._settings import Settings
from .._transport.base import check_arguments
from .._typing import Unpack
from .hooks import Hooks
from .imports import LIBRARIES, WATCHED, watcher
from .shadow_transport import Policy
from .unguarded import DspyNotice


class _Installation:
    """The process's policy and patches. Any thread may read the policy. The lock covers changes."""

    def __init__(self) -> None:
        self._policy: Policy | None = None
        self._hooks: dict[ModuleType, Hooks | DspyNotice] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()

    def begin(self, policy: Policy) -> None:
        with self._lock:
            self._policy = policy
            watcher.start(self._patch)
        for name in WATCHED:
            if sys.modules.get(name):
                self._patch(importlib.import_module(name))  # Waits, if a thread is importing it.

    def end(self) -> None:
        with self._lock:
            self._policy = None
            watcher.stop()
            while self._hooks:
                self._hooks.popitem()[1].remove()

    def _patch(self, module: ModuleType) -> None:
        with self._lock:
            if self._policy is None or module in self._hooks:
                return
            if module.__name__ in LIBRARIES:
                self._hooks[module] = Hooks(module, lambda: self._policy)
            else:
                self._hooks[module] = DspyNotice(module)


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
    Calling it again replaces them, for the calls that start afterwards.
    """
    Precedence(settings, hosts, models, {})  # Only for its checks.
    hooks = {"is_progress": is_progress, "probe": probe, "hedge": hedge}
    check_arguments(tcp_keepalive, **hooks)
    ledger = chosen_ledger(ledger)
    # Shadows are made later, when the caller may have changed its tables or its working directory.
    arguments = {
        "hosts": _copied(hosts),
        "models": _copied(models),
        "on_event": event_hooks(on_event),
        "ledger": ledger and os.path.abspath(ledger),
        "tcp_keepalive": tcp_keepalive,
    }
    _installation.begin(Policy({**arguments, **hooks, **settings}))


def _copied(table: Mapping[str, Settings] | None) -> dict[str, object]:
    return {pattern: dict(settings) for pattern, settings in (table or {}).items()}


def uninstall() -> None:
    """Undo `install`, and wait up to 2 s for pending events.

    Calls in flight stay guarded, and other libraries' patches stay in place.
    """
    _installation.end()
    for pause in flush():
        sleep(pause)
