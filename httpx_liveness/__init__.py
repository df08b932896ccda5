"""A hung call ends, and a healthy call is left alone.

The transports here are httpx's. Those for httpx2 are in `httpx_liveness.httpx2`.
"""

from typing import TYPE_CHECKING

from ._errors import (
    CallAborted,
    CallDeadlineExceeded,
    CircuitOpen,
    ConnectionLost,
    LivenessError,
    ProviderUnreachable,
    StreamStalled,
    find_error,
)
from ._network.keepalive import TCPKeepalive
from ._progress.rules import Frame
from ._settings import Settings
from ._status import CallStatus, Event
from ._supervision.scope import Scope, scope

__all__ = [
    "AsyncLivenessTransport",
    "CallAborted",
    "CallDeadlineExceeded",
    "CallStatus",
    "CircuitOpen",
    "ConnectionLost",
    "Event",
    "Frame",
    "LivenessError",
    "LivenessTransport",
    "ProviderUnreachable",
    "Scope",
    "Settings",
    "StreamStalled",
    "TCPKeepalive",
    "find_error",
    "scope",
]

if TYPE_CHECKING:
    from ._httpx import AsyncLivenessTransport, LivenessTransport
else:

    def __getattr__(name):
        # Not at import: a program on httpx2 should not load httpx, and may yet alias it.
        if name in ("LivenessTransport", "AsyncLivenessTransport"):
            from . import _httpx

            return getattr(_httpx, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
