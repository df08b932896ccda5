"""The limits of one call: what somebody set, and the defaults for the rest. Off is `math.inf`."""

from __future__ import annotations

import functools
import ipaddress
from math import inf

from .._request.info import RequestInfo
from .._settings import Layer

_STALL, _LOCAL_STALL, _CEILING = 600.0, 1800.0, 1800.0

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
    """Only the call's owner changes them, once, when the headers go to the caller."""

    def __init__(
        self,
        explicit: Layer,
        info: RequestInfo,
        *,
        local: bool = False,
        client_connect: bool = False,
        client_read: float | None = None,
        lifts_read: bool = False,
    ) -> None:
        """`client_connect` and `client_read` tell of the client's timeouts that somebody chose.
        `lifts_read` is whether it had a stock read timeout, which we have taken away."""
        get = explicit.get
        self._explicit = explicit
        self._lifts_read = lifts_read
        self._is_subscription = info.is_subscription
        default_stall = max(_LOCAL_STALL if local else _STALL, client_read or 0.0)
        self.stall: float = get("stall_timeout", default_stall)
        self.silence = inf
        """The longest wait for any byte at all, where keep-alives are enough."""
        self.read_timeout = inf
        """A stock read timeout that was lifted for a hold, and that we keep once that is over."""
        self.first_progress: float = get("first_progress_timeout") or self.stall
        self.first_output: float = get("first_output_timeout", inf)
        self.connect: float = get("connect_timeout", inf if client_connect else 30.0)
        self.drain: float = get("drain_timeout", 2.0)
        self.drains = self.drain < inf
        self.repeat_limit: float = get("repeat_limit", 256)
        self.require_complete: bool = get("require_complete", True) and get("enforce", True)
        self.breaker_threshold: float = get("breaker_threshold", inf)
        self.breaker_cooldown: float = get("breaker_cooldown", 60.0)
        # A server with one worker cannot answer a probe while it works on the call. A provider of
        # models or streams has many, unless it is on this network.
        is_probed = (info.is_model_call or info.wants_stream) and not local
        self.probe_interval: float = get("probe_interval", 300.0 if is_probed else inf)
        self.probe_timeout: float = get("probe_timeout", 30.0)
        self.probe_failures: float = get("probe_failures", 3)
        self.heartbeat_interval: float = get("heartbeat_interval", 120.0)
        self.share_until_heartbeat = 1.0 if "heartbeat_interval" in explicit else 0.5
        """How much of a stall limit may pass without a `call_waiting`."""
        self.enforce: bool = get("enforce", True)
        self.label: str | None = get("label")
        self.ceiling: float = get("max_call_seconds") or (
            inf if local or info.is_long_running else self._default_ceiling(client_read)
        )
        if not info.wants_stream and self.ceiling < inf:
            # A live gateway may be silent until a long completion is done.
            self.first_progress = self._explicit_first_progress(inf)

    def _default_ceiling(self, client_read: float | None) -> float:
        """Long enough never to pre-empt a limit on waiting."""
        waits = (self.stall, self.first_progress, self.first_output, client_read or 0.0)
        longest = max(map(_finite, waits))
        return max(_CEILING, longest + _finite(self._explicit.get("connect_timeout", 30.0)))

    def _explicit_first_progress(self, default: float) -> float:
        stall: float = self._explicit.get("stall_timeout", default)
        return float(self._explicit.get("first_progress_timeout", stall))

    def is_explicit(self, setting: str) -> bool:
        return setting in self._explicit

    def while_thinking(self, *, has_progressed: bool) -> tuple[str, float]:
        """The stall limit while a model may be thinking, and the setting that it comes from.

        It may be before its first output, since an opening frame comes at once, and again inside
        a tool call, whose arguments some providers send only once they are whole.
        """
        name = "first_progress_timeout"
        if name in self._explicit and (not has_progressed or self.first_progress > self.stall):
            return name, self.first_progress
        return "stall_timeout", self.stall if has_progressed else self.first_progress

    def headers_arrived(self, *, announce_sse: bool) -> None:
        """A download or a subscription may rightly go on for ever, so lift its defaults."""
        if not self._is_subscription:
            return
        self.ceiling = self._explicit.get("max_call_seconds", inf)
        if announce_sse and "stall_timeout" not in self._explicit:
            # It may have no news for days. But the read timeout that we lifted would have ended
            # a connection that is wholly silent, so something else must.
            self.silence = self.stall if self._lifts_read else inf
            self.stall = inf
        if announce_sse or self.ceiling == inf:
            self.first_progress = self._explicit_first_progress(self.stall)


def _finite(limit: float) -> float:
    return limit if limit < inf else 0.0
