"""What `install` and `guard` ask of the calls that they cover, on whichever transport.

Their settings fill in what a transport leaves unset, and their listeners hear its calls. A call
looks them up as it starts, so it does not matter which came first, the transport or they.
"""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._hooks import EventHook, check_hook
from .._network.keepalive import TCPKeepalive
from .._settings import Layer

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping


@dataclass(frozen=True, eq=False)
class Arguments:
    """Those of one `install` or one `guard`, checked."""

    settings_for: Callable[[str, str | None], Layer]
    """By host and model."""
    host_patterns: tuple[str, ...]
    hooks: tuple[EventHook, ...]
    ledger: str | None
    for_transport: Mapping[str, Any]
    """The others that were given. Only the transport that guards a stock one takes them."""


def check_arguments(tcp_keepalive: object, **hooks: object) -> None:
    """Those of `Arguments.for_transport`, which a transport takes too."""
    for name, hook in hooks.items():
        if hook is not None:
            check_hook(name, hook)
    if not isinstance(tcp_keepalive, TCPKeepalive | bool | None):
        raise TypeError("tcp_keepalive must be a TCPKeepalive, or False")


installed: Arguments | None = None
"""`install` and `uninstall` write it."""

guarding: ContextVar[Arguments | None] = ContextVar("httpx_liveness.guarding", default=None)
"""Set while a client that was given to `guard` sends a request."""


def in_force() -> tuple[Arguments, ...]:
    """Outermost first. For the caller's thread or task."""
    program, client = installed, guarding.get()
    if client is None:
        return () if program is None else (program,)
    return (client,) if program is None else (program, client)
