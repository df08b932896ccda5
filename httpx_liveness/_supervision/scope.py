"""Scopes: settings and an abort for all the requests that are sent inside a `with` block."""

from __future__ import annotations

from contextvars import ContextVar

from .._settings import Layer, Settings, check, describe
from .._typing import Unpack
from .call import Call
from .supervisor import supervisor

entered: ContextVar[tuple[Scope, ...]] = ContextVar("httpx_liveness.scopes", default=())
"""Outermost first."""


class Scope:
    """Made by `scope()`. It can be entered again, and by several threads or tasks at once."""

    def __init__(self, settings: Settings) -> None:
        self._layer = check(settings)
        self._aborted = False
        self._reason: str | None = None

    def __repr__(self) -> str:
        return f"<Scope{describe(self._layer)}{', aborted' * self._aborted}>"

    @property
    def aborted(self) -> bool:
        return self._aborted

    def abort(self, reason: str | None = None) -> int:
        """End the scope's calls, and fail later ones before they send. Safe from any thread.

        Returns how many calls it ended.
        """
        # A new call is listed and then reads the flag, so one side always sees the other.
        if not self._aborted:
            self._reason, self._aborted = reason, True
        return supervisor.abort_all(self, reason)

    def __enter__(self) -> Scope:
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *exc_info: object) -> None:
        # Not by token: a generator can leave in another context, or out of order.
        scopes = entered.get()
        if self in scopes:
            index = len(scopes) - 1 - scopes[::-1].index(self)
            entered.set(scopes[:index] + scopes[index + 1 :])

    async def __aenter__(self) -> Scope:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()


def layers(scopes: tuple[Scope, ...]) -> list[Layer]:
    return [one._layer for one in scopes]


def apply_aborts(scopes: tuple[Scope, ...], call: Call) -> None:
    """For a call that has just been listed."""
    for one in scopes:
        if one._aborted:
            call.abort(one._reason)


def scope(**settings: Unpack[Settings]) -> Scope:
    """A context manager whose settings apply to each request sent inside it."""
    return Scope(settings)
