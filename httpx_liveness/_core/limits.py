"""The limits of one call: what somebody set, and the defaults for the rest. Off is `math.inf`."""

from __future__ import annotations

import functools
import ipaddress
from math import inf
from typing import Literal

from .._settings import Layer

_LOCAL_SUFFIXES = (".localhost", ".local", ".lan", ".internal", ".home.arpa")
# Not `is_private`: it takes in 198.18/15, which VPN clients hand out for public names.
_LOCAL_NETWORKS = [
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/32", "127.0.0.0/8", "169.254.0.0/16", "100.64.0.0/10"),
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"),
        *("::/127", "fc00::/7", "fe80::/10"),
    )
]


@functools.lru_cache(maxsize=256)
def is_local(host: str) -> bool:
    """Whether a URL's host looks like this machine or its network. Nothing is looked up."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        name = host.lower().removesuffix(".")
        return "." not in name or name.endswith(_LOCAL_SUFFIXES)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _LOCAL_NETWORKS)


class Limits:
    """Only the call's owner changes them, once, when the headers arrive."""

    def __init__(
        self,
        explicit: Layer,
        *,
        local: bool = False,
        wants_stream: bool = True,
        is_subscription: bool = False,
        is_resumed: bool = False,
        is_replayable: bool = True,
        client_connect: bool = False,
        client_read: float | None = None,
    ) -> None:
        """`is_subscription` covers downloads too. The last two tell of timeouts that the client
        brings and that somebody chose."""
        get = explicit.get
        self._explicit = explicit
        self._is_subscription = is_subscription
        self.stall: float = get("stall_timeout", 1800.0 if local else 600.0)
        self.first_progress: float = get("first_progress_timeout") or self.stall
        self.first_output: float = get("first_output_timeout", inf)
        self.connect: float = get("connect_timeout", inf if client_connect else 30.0)
        self.drain: float = get("drain_timeout", 2.0)
        self.repeat_limit: float = get("repeat_limit", 256)
        self.require_complete: bool = get("require_complete", False)
        self.reconnects: float = get("reconnects", 0) if is_replayable else 0
        self.hedge_budget: float = get("hedge_budget", 0.1)
        may_hedge = is_replayable and self.hedge_budget
        self.hedge_after: float | Literal["auto"] = get("hedge_after", inf) if may_hedge else inf
        self.breaker_threshold: float = get("breaker_threshold", inf)
        self.breaker_cooldown: float = get("breaker_cooldown", 60.0)
        self.probe_interval: float = get("probe_interval", inf if local else 300.0)
        self.probe_timeout: float = get("probe_timeout", 30.0)
        self.probe_failures: float = get("probe_failures", 3)
        self.heartbeat_interval: float = get("heartbeat_interval", 120.0)
        self.enforce: bool = get("enforce", True)
        self.label: str | None = get("label")
        # Background jobs, whose streams are the ones that get resumed, run for hours.
        self.ceiling: float = get("max_call_seconds") or (
            inf if local or is_resumed else self._default_ceiling(client_read)
        )
        if not wants_stream and self.ceiling < inf:
            # A live gateway may be silent until a long completion is done.
            self.first_progress = self._explicit_first_progress(inf)

    def _default_ceiling(self, client_read: float | None) -> float:
        """Long enough never to pre-empt a limit on waiting."""
        waits = (self.stall, self.first_progress, self.first_output, client_read or 0.0)
        longest = max(map(_finite, waits))
        return max(1800.0, longest + _finite(self._explicit.get("connect_timeout", 30.0)))

    def _explicit_first_progress(self, default: float) -> float:
        stall: float = self._explicit.get("stall_timeout", default)
        return float(self._explicit.get("first_progress_timeout", stall))

    def before_output(self, *, has_progressed: bool) -> tuple[str, float]:
        """The stall limit for a call that has been sent and has had no output, and its setting.

        An opening frame comes at once, and says nothing of how long the model will think.
        """
        name = "first_progress_timeout"
        if name in self._explicit and (not has_progressed or self.first_progress > self.stall):
            return name, self.first_progress
        return "stall_timeout", self.stall if has_progressed else self.first_progress

    @property
    def share_until_heartbeat(self) -> float:
        """How much of a stall limit may pass without a `call_waiting`."""
        return 1.0 if "heartbeat_interval" in self._explicit else 0.5

    def headers_arrived(self, *, announce_sse: bool) -> None:
        """A download or a subscription is not a model call: lift its defaults."""
        if not self._is_subscription:
            return
        self.ceiling = self._explicit.get("max_call_seconds", inf)
        if announce_sse:
            self.stall = self._explicit.get("stall_timeout", inf)
        if announce_sse or self.ceiling == inf:
            self.first_progress = self._explicit_first_progress(self.stall)


def _finite(limit: float) -> float:
    return limit if limit < inf else 0.0
