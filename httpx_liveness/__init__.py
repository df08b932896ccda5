"""A hung call ends, and a healthy call is left alone.

The transports here are httpx's. Those for httpx2 are in `httpx_liveness.httpx2`.
"""

__version__ = "0.4.0"

__all__ = [
    "AsyncLivenessTransport",
    "CallAborted",
    "CallDeadlineExceeded",
    "CallStatus",
    "CircuitOpen",
    "ConnectionLost",
    "Event",
    "EventType",
    "Frame",
    "LivenessError",
    "LivenessTransport",
    "Outcome",
    "Phase",
    "ProviderUnreachable",
    "Scope",
    "Settings",
    "StreamStalled",
    "StreamTruncated",
    "TCPKeepalive",
    "abort_all",
    "calls",
    "find_error",
    "guard",
    "install",
    "scope",
    "status_of",
    "uninstall",
]

TYPE_CHECKING = False  # Importing it would cost more than all the rest of this file.
if TYPE_CHECKING:
    from ._errors import (
        CallAborted,
        CallDeadlineExceeded,
        CircuitOpen,
        ConnectionLost,
        LivenessError,
        ProviderUnreachable,
        StreamStalled,
        StreamTruncated,
        find_error,
    )
    from ._httpx import AsyncLivenessTransport, LivenessTransport
    from ._install.installation import guard, install, uninstall
    from ._network.keepalive import TCPKeepalive
    from ._policy.scope import Scope, scope
    from ._progress.readings import Frame
    from ._settings import Settings
    from ._status import CallStatus, Event, EventType, Outcome, Phase
    from ._transport.registry import abort_all, calls, status_of
else:
    # A program on httpx2 should not load httpx, one that only catches errors needs no core, and
    # `run` imports this into programs that may need none of it.
    _ON_FIRST_USE = {
        "_errors": (
            *("CallAborted", "CallDeadlineExceeded", "CircuitOpen", "ConnectionLost"),
            *("LivenessError", "ProviderUnreachable", "StreamStalled", "StreamTruncated"),
            "find_error",
        ),
        "_httpx": ("AsyncLivenessTransport", "LivenessTransport"),
        "_install.installation": ("guard", "install", "uninstall"),
        "_network.keepalive": ("TCPKeepalive",),
        "_progress.readings": ("Frame",),
        "_settings": ("Settings",),
        "_status": ("CallStatus", "Event", "EventType", "Outcome", "Phase"),
        "_policy.scope": ("Scope", "scope"),
        "_transport.registry": ("abort_all", "calls", "status_of"),
    }

    def __getattr__(name):
        import importlib

        for module, names in _ON_FIRST_USE.items():
            if name in names:
                value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals().setdefault(name, value)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
