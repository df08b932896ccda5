"""Tells the user, once for each cause, that a model call has gone unguarded."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from .._policy import ambient
from .._text import printable
from .imports import LITELLM

logger = logging.getLogger("httpx_liveness")

_SWITCHES = {
    "litellm": "Set DISABLE_AIOHTTP_TRANSPORT=True.",
    "openai": "Leave out http_client=DefaultAioHttpClient().",
    "anthropic": "Leave out http_client=DefaultAioHttpClient().",
}
_GENERAL_ADVICE = "Give the client a stock transport, or none."
_IN_PROCESS = frozenset({"MockTransport", "ASGITransport", "WSGITransport"})

_warned: dict[str, object] = {}
_arrivals: ContextVar[list[None] | None] = ContextVar("httpx_liveness.arrivals", default=None)


def _warn_once(cause: str, message: str) -> None:
    mine = object()
    if _warned.setdefault(cause, mine) is mine:
        logger.warning("%s", printable(message))


def warn(host: str, cause: str, advice: str) -> None:
    _warn_once(cause, f"a call to {host} is not guarded, since it goes through {cause}. {advice}")


def warn_of_unsupported(library: str, error: Exception) -> None:
    _warn_once(library, f"calls through {library} are not guarded: {error}")


def warn_of_lost_spare(host: str, variable: str) -> None:
    _warn_once(variable, f"this process has no spare for {host}, since {variable} is not set in it")


def has_warned() -> bool:
    return bool(_warned)


def is_accounted_for(library: str) -> bool:
    """Whether a call through this library, in this thread or task, needs no warning of its own."""
    return library in _warned or _arrivals.get() is not None


def note_arrival() -> None:
    """A request has reached a stock transport, or something else that will account for it."""
    if (arrivals := _arrivals.get()) is not None:
        arrivals.append(None)


@contextlib.contextmanager
def accounted_for() -> Iterator[list[None]]:
    """Around a request of which the caller will give any warning. Yields a list of its arrivals."""
    arrivals: list[None] = []
    outer = _arrivals.get()
    _arrivals.set(arrivals)
    try:
        yield arrivals
    finally:
        _arrivals.set(outer)  # `reset` fails when the collector closes a coroutine.


@contextlib.contextmanager
def watch(host: str, transport: object) -> Iterator[None]:
    """Around a request that a client gives to some other transport than a stock one.

    Most of those wrap a stock one, which shows only once they have answered. One on aiohttp is
    known not to, and is reported first, since the call may hang. litellm's is the exception under
    `install`, which moves its requests to httpx.
    """
    kind = type(transport)
    names = [base.__name__ for base in kind.__mro__]
    cause = f"{kind.__module__}.{kind.__qualname__}"
    advice = _SWITCHES.get(cause.partition(".")[0], _GENERAL_ADVICE)
    may_move = kind.__module__ == LITELLM and ambient.installed is not None
    if not may_move and any("aiohttp" in name.lower() for name in names):
        warn(host, cause, advice)
    with accounted_for() as arrivals:
        yield
    if arrivals:
        note_arrival()  # A transport may send through a client of its own.
    elif _IN_PROCESS.isdisjoint(names):
        warn(host, cause, advice)
