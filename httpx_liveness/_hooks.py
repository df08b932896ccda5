"""The functions that users hand over, checked when they are handed over."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import Callable, Sequence

from ._status import Event

OnEvent = Callable[[Event], object] | Sequence[Callable[[Event], object]]

logger = logging.getLogger("httpx_liveness")


def check_hook(name: str, hook: object) -> None:
    if not callable(hook):
        raise TypeError(f"{name} must be callable, not {type(hook).__name__}")
    if inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__):
        raise TypeError(f"{name} must be a plain function: it runs outside any event loop")


class EventHook:
    """One function of `on_event`. Only the hooks' dispatcher calls it."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        check_hook("on_event", function)
        self.function = function
        self._has_raised = False

    def __call__(self, event: Event) -> None:
        try:
            self.function(event)
        except BaseException:
            if not self._has_raised:
                self._has_raised = True
                with contextlib.suppress(Exception):
                    logger.exception("on_event raised; further errors of it are not logged")


def event_hooks(on_event: OnEvent | None) -> tuple[EventHook, ...]:
    if on_event is None:
        return ()
    if isinstance(on_event, Sequence) and not isinstance(on_event, str):
        return tuple(map(EventHook, on_event))
    return (EventHook(on_event),)
