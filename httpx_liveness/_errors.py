"""The errors.

The public classes belong to neither httpx nor httpx2, so one `except` serves both. What is
raised is a subclass that is also the calling library's error.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, ClassVar

from ._status import CallStatus, Outcome

if TYPE_CHECKING:
    import httpx


class LivenessError(Exception):
    """A call that httpx_liveness ended or refused."""

    outcome: ClassVar[Outcome]
    call: CallStatus
    """The call as it ended."""
    _stock_name: ClassVar[str]

    if TYPE_CHECKING:
        request: httpx.Request
        """The caller's `Request`. The calling library's error provides it, so under httpx2 it
        is that library's, which has the same shape."""


class StreamStalled(LivenessError):
    """No progress within `stall_timeout` or `first_progress_timeout`. Also a `ReadTimeout`."""

    outcome = "stalled"
    _stock_name = "ReadTimeout"


class CallDeadlineExceeded(LivenessError):
    """The call outlasted `max_call_seconds`. Also a `ReadTimeout`."""

    outcome = "deadline_exceeded"
    _stock_name = "ReadTimeout"


class ConnectionLost(LivenessError):
    """The peer stopped acknowledging packets. Also a `ReadError`."""

    outcome = "connection_lost"
    _stock_name = "ReadError"


class ProviderUnreachable(LivenessError):
    """The call was silent, and `probe_failures` probes got no response. Also a `ReadError`."""

    outcome = "provider_unreachable"
    _stock_name = "ReadError"


class StreamTruncated(LivenessError):
    """A model's answer ended cleanly halfway. Also a `RemoteProtocolError`."""

    outcome = "truncated"
    _stock_name = "RemoteProtocolError"


class CircuitOpen(LivenessError):
    """The request was not sent, because the calls before it stalled. Also a `ConnectError`."""

    outcome = "circuit_open"
    _stock_name = "ConnectError"


class CallAborted(LivenessError):
    """Somebody aborted the call, or closed it under its reader. Also a `RequestError`."""

    outcome = "aborted"
    _stock_name = "RequestError"


_BY_OUTCOME = {kind.outcome: kind for kind in LivenessError.__subclasses__()}


@functools.cache
def _bound_class(outcome: Outcome, library: str) -> type[LivenessError]:
    kind = _BY_OUTCOME[outcome]
    stock = getattr(importlib.import_module(library), kind._stock_name)

    def reduce(self: LivenessError) -> tuple[object, ...]:
        # The request stays behind: its headers hold the key.
        return make_error, (outcome, library, str(self), self.call)

    members = {"__module__": __package__, "__doc__": kind.__doc__, "__reduce__": reduce}
    return type(kind.__name__, (kind, stock), members)


def error_class(outcome: Outcome, library: str) -> type[LivenessError] | None:
    """What is raised for an outcome. None if that is no error of ours."""
    return _bound_class(outcome, library) if outcome in _BY_OUTCOME else None


def make_error(outcome: Outcome, library: str, message: str, call: CallStatus) -> LivenessError:
    error = _bound_class(outcome, library)(message)
    error.call = call
    return error


def find_error(exc: BaseException | None) -> LivenessError | None:
    """Our error inside an SDK's wrappers (causes, contexts and groups), or None."""
    pending: list[object] = [exc]
    seen = set()
    while pending:
        error = pending.pop()
        if isinstance(error, LivenessError):
            return error
        if isinstance(error, BaseException) and id(error) not in seen:
            seen.add(id(error))
            members = getattr(error, "exceptions", None)
            group = members if isinstance(members, tuple | list) else ()
            pending += [error.__context__, *reversed(group), error.__cause__]
    return None
