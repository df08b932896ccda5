"""Scopes: settings and an abort for all the requests that are sent inside a `with` block."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from math import inf
from typing import ParamSpec, TypeVar, cast

from .._core.call import Call
from .._hooks import EventHook, OnEvent, event_hooks
from .._runtime import clock
from .._settings import Layer, Settings, check, checked, describe
from .._status import CallStatus
from .._typing import Unpack
from .._watchdog.monitor import Total
from .._watchdog.supervisor import supervisor

P = ParamSpec("P")
Result = TypeVar("Result")

entered: ContextVar[tuple[Scope, ...]] = ContextVar("httpx_liveness.scopes", default=())
"""Outermost first."""


class Scope:
    """Made by `scope()`. It can be entered again, and by several threads or tasks at once."""

    def __init__(
        self,
        settings: Settings,
        on_event: OnEvent | None = None,
        total_seconds: float | None = None,
    ) -> None:
        self._layer = check(settings)
        self._hooks = event_hooks(on_event)
        name = "total_seconds"
        self._total = inf if total_seconds is None else float(checked(name, total_seconds, name))
        self._first_entry = inf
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

    def calls(self) -> list[CallStatus]:
        """The calls in flight that were sent in it, on any transport, oldest first."""
        return supervisor.statuses(self)

    def wrap(self, function: Callable[P, Result]) -> Callable[P, Result]:
        """`function`, run in this scope and in those that are around it now.

        A thread pool does not copy the context, so its work is in no scope otherwise.
        """
        scopes = dict.fromkeys((*entered.get(), self))

        @contextmanager
        def inside() -> Iterator[None]:
            with ExitStack() as stack:
                for one in scopes:
                    stack.enter_context(one)
                yield

        def run(*args: P.args, **kwargs: P.kwargs) -> Result:
            with inside():
                return function(*args, **kwargs)

        async def run_async(*args: P.args, **kwargs: P.kwargs) -> object:
            with inside():
                return await cast("Awaitable[object]", function(*args, **kwargs))

        wrapper = run_async if inspect.iscoroutinefunction(function) else run
        return cast("Callable[P, Result]", functools.wraps(function)(wrapper))

    def __enter__(self) -> Scope:
        self._first_entry = min(self._first_entry, clock.with_sleep())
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


def hooks(scopes: tuple[Scope, ...]) -> tuple[EventHook, ...]:
    return tuple(hook for one in dict.fromkeys(scopes) for hook in one._hooks)


def nearest_total(scopes: tuple[Scope, ...]) -> Total | None:
    totals = (Total(one._first_entry + one._total, one._total) for one in scopes)
    return min((total for total in totals if total.seconds < inf), default=None)


def apply_aborts(scopes: tuple[Scope, ...], call: Call) -> None:
    """For a call that has just been listed."""
    for one in scopes:
        if one._aborted:
            call.abort(one._reason)


def scope(
    *,
    on_event: OnEvent | None = None,
    total_seconds: float | None = None,
    **settings: Unpack[Settings],
) -> Scope:
    """A context manager whose settings apply to each request sent inside it.

    Args:
        on_event: Receives the events of its calls, beside their transports' own hooks.
        total_seconds: One budget for all its calls, counted from when it is first entered.
        settings: See `Settings`.
    """
    return Scope(settings, on_event, total_seconds)
