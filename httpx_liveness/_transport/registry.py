"""Finding calls without their transport."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from .._core.call import Call
from .._status import CallStatus
from .._watchdog.supervisor import supervisor

EVERY_TRANSPORT = object()
"""The group of all calls but probes."""


class Response(Protocol):
    """Either library's `Response`."""

    @property
    def extensions(self) -> Mapping[str, object]: ...


class Extensions(dict[str, object]):
    """A response's extensions, just as the stock transport gave them, that also know its call."""

    def __init__(self, extensions: Mapping[str, object], call: Call) -> None:
        super().__init__(extensions)
        self.call = call

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def calls() -> list[CallStatus]:
    """The calls in flight on every transport in the process, oldest first."""
    return supervisor.statuses(EVERY_TRANSPORT)


def abort_all(reason: str | None = None) -> int:
    """End every call in flight in the process, from any thread. Returns how many it ended."""
    return supervisor.abort_all(EVERY_TRANSPORT, reason)


def status_of(response: Response) -> CallStatus | None:
    """The status of the call that gave this response. None if that call was not guarded."""
    extensions = response.extensions
    return extensions.call.status() if isinstance(extensions, Extensions) else None
