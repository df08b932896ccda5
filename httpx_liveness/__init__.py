"""A hung call ends, and a healthy call is left alone.

The transports here are httpx's. Those for httpx2 are in `httpx_liveness.httpx2`.
"""

import importlib
from typing import TYPE_CHECKING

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
from ._network.keepalive import TCPKeepalive
from ._progress.rules import Frame
from ._settings import Settings
from ._status import CallStatus, Event, EventType, Outcome, Phase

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
    "scope",
    "status_of",
]

if TYPE_CHECKING:
    from ._httpx import AsyncLivenessTransport, LivenessTransport
    from ._supervision.scope import Scope, scope
    from ._transport.directory import abort_all, calls, status_of
else:
    # A program on httpx2 should not load httpx, and one that only catches errors needs no core.
    _ON_FIRST_USE = {
        "AsyncLivenessTransport": "._httpx",
        "LivenessTransport": "._httpx",
        "Scope": "._supervision.scope",
        "scope": "._supervision.scope",
        "abort_all": "._transport.directory",
        "calls": "._transport.directory",
        "status_of": "._transport.directory",
    }

    def __getattr__(name):
        if name in _ON_FIRST_USE:
            return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
