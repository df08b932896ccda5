"""Finding calls without their transport."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from .._status import CallStatus
from .._supervision.call import Call
from .._supervision.supervisor import supervisor

CALL = "httpx_liveness.call"
"""The response extension that leads to its call."""
EVERY_TRANSPORT = object()
"""The group of all calls but probes."""


class Response(Protocol):
    """Either library's `Response`."""

    @property
    def extensions(self) -> Mapping[str, object]: ...


def calls() -> list[CallStatus]:
    """The calls in flight on every transport in the process, oldest first."""
    return supervisor.statuses(EVERY_TRANSPORT)


def abort_all(reason: str | None = None) -> int:
    """End every call in flight in the process, from any thread. Returns how many it ended."""
    return supervisor.abort_all(EVERY_TRANSPORT, reason)


def status_of(response: Response) -> CallStatus | None:
    """The status of the call that gave this response. None if that call was not guarded."""
    call = response.extensions.get(CALL)
    return call.fresh_status() if isinstance(call, Call) else None
