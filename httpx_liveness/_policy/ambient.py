"""What surrounds a call, on whichever transport: an `install`, a `guard`, or litellm's Router.

The settings of the first two fill in what a transport leaves unset, and their listeners hear its
calls. A call looks them up as it starts, so they also reach a transport that was made earlier.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._hooks import EventHook, check_hook
from .._network.keepalive import TCPKeepalive
from .tables import Tables

if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import FrameType


@dataclass(frozen=True, eq=False)
class Arguments:
    """Those of `install`, or of `guard` for one client, checked and merged over all its calls."""

    tables: Tables
    hooks: tuple[EventHook, ...]
    ledger: str | None
    for_transport: Mapping[str, Any]
    """The others that were given. Only the transport that guards a stock one takes them."""
    first: Arguments | None
    """Those of the first call, if these are a later one's."""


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


_ROUTER = "litellm.router_rust.core"


def has_somewhere_better() -> bool:
    """Whether a litellm Router is making this call, and would go elsewhere if it were refused.

    For the caller's thread or task. The Router tells a transport nothing, so its attempt is looked
    for on the stack.
    """
    frame: FrameType | None = sys._getframe(1) if _ROUTER in sys.modules else None
    while frame is not None:
        is_attempt = frame.f_code.co_name in ("attempt", "attempt_sync")
        if is_attempt and frame.f_globals.get("__name__") == _ROUTER:
            try:
                return _can_reroute(frame.f_locals["self"], frame.f_locals["step"]["model"])
            except Exception:  # These are litellm's private parts. Most Routers have a fallback.
                return True
        frame = frame.f_back
    return False


def _can_reroute(driver: Any, group: str) -> bool:
    """`group` is the model that is being tried: the one that was asked for, or a fallback of it."""
    router, request = driver._core, driver._request
    if len(router.registry().deployments(group) or ()) > 1:
        return True
    rules = sys.modules["litellm.router_utils.fallback_event_handlers"]
    if rules.fallbacks_disabled_for_request(request):
        return False
    fallbacks = request.get("fallbacks", router.settings().fallbacks) or []
    if not rules.check_non_standard_fallback_format(fallbacks):  # They are listed by model.
        fallbacks = rules.get_fallback_model_group(fallbacks, request["model"])[0] or []
    names = [one.get("model") if isinstance(one, dict) else one for one in fallbacks]
    return bool(names) and names[-1] != group
