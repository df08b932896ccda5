"""Tells the user, once for each cause, that a model call has gone unguarded."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from .._text import printable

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


def warn_of_moved_switch(library: str, switch: str) -> None:
    _warn_once(
        switch,
        f"async calls through {library} may not be guarded, since this version of it has no "
        f"{switch}, by which we put them on httpx. Upgrade httpx-liveness.",
    )


def warn_of_lost_spare(host: str, variable: str) -> None:
    _warn_once(variable, f"this process has no spare for {host}, since {variable} is not set in it")


def note_arrival() -> None:
    """A request has reached a stock transport."""
    if (arrivals := _arrivals.get()) is not None:
        arrivals.append(None)


@contextlib.contextmanager
def watch(host: str, transport: object) -> Iterator[None]:
    """Around a request that a client gives to some other transport than a stock one.

    Most of those wrap a stock one, which shows only once they have answered. aiohttp is known
    not to, and is reported first, since the call may hang.
    """
    kind = type(transport)
    names = [base.__name__ for base in kind.__mro__]
    cause = f"{kind.__module__}.{kind.__qualname__}"
    if any("aiohttp" in name.lower() for name in names):
        warn(host, cause, _SWITCHES.get(cause.partition(".")[0], _GENERAL_ADVICE))
    arrivals: list[None] = []
    outer = _arrivals.get()
    _arrivals.set(arrivals)
    try:
        yield
    finally:
        _arrivals.set(outer)  # `reset` fails when the collector closes a coroutine.
    if arrivals:
        note_arrival()  # A transport may send through a client of its own.
    elif _IN_PROCESS.isdisjoint(names):
        warn(host, cause, _GENERAL_ADVICE)
