"""Tells the user, once for each cause, that a model call has gone unguarded."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType

from .._text import printable
from .imports import DSPY_CLIENTS
from .patch import Method, Patch

logger = logging.getLogger("httpx_liveness")

_SWITCHES = {
    "litellm": "Set DISABLE_AIOHTTP_TRANSPORT=True, or litellm.disable_aiohttp_transport = True.",
    "openai": "Leave out http_client=DefaultAioHttpClient().",
    "anthropic": "Leave out http_client=DefaultAioHttpClient().",
}
_GENERAL_ADVICE = "Give the client a stock transport, or none."
_IN_PROCESS = frozenset({"MockTransport", "ASGITransport", "WSGITransport"})

_warned: dict[str, object] = {}
_arrivals: ContextVar[list[None] | None] = ContextVar("httpx_liveness.arrivals", default=None)


def warn(host: str, cause: str, advice: str) -> None:
    mine = object()
    if _warned.setdefault(cause, mine) is mine:
        message = f"a call to {host} is not guarded, since it goes through {cause}. {advice}"
        logger.warning("%s", printable(message))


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


class DspyNotice:
    """dspy has an HTTP client of its own, whose calls httpx never sees. This only reports them."""

    def __init__(self, module: ModuleType) -> None:
        client = getattr(module, DSPY_CLIENTS.get(module.__name__, ""), object)
        # It is private to dspy, and may move. That must cost no more than the warning.
        self._patch = Patch(client, "stream", self._report) if "stream" in vars(client) else None

    def remove(self) -> None:
        if self._patch:
            self._patch.remove()

    @staticmethod
    def _report(send: Method) -> Method:
        def stream(*args: object, **kwargs: object) -> object:
            warn("a model", "dspy's own HTTP client", 'Pass engine="litellm" to dspy.LM.')
            return send(*args, **kwargs)

        return stream
