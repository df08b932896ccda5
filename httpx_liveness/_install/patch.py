"""Replaces a method that others replace too, so that each of us can undo our own part."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


class Patch:
    """Ours around one method of a class. Its maker keeps other threads away.

    OpenTelemetry and ddtrace patch with wrapt's proxies, and can only remove one that is
    outermost. So ours goes beneath those, which also makes the order of patching immaterial.
    """

    def __init__(self, owner: type, name: str, wrap: Callable[[Method], Method]) -> None:
        """`wrap` makes our method from the one that it replaces."""
        self._owner, self._name = owner, name
        holder, attribute, self._previous = self._innermost()
        self._ours = functools.wraps(self._previous)(wrap(self._previous))
        setattr(holder, attribute, self._ours)

    def remove(self) -> None:
        """If a plain function has since been wrapped around ours, both stay."""
        holder, attribute, method = self._innermost()
        if method is self._ours:
            setattr(holder, attribute, self._previous)

    def _innermost(self) -> tuple[object, str, Method]:
        """The method beneath any proxies, and the object and the attribute that hold it."""
        holder: object = self._owner
        attribute, method = self._name, vars(self._owner)[self._name]
        # A proxy claims the class of what it wraps.
        while type(method) is not method.__class__ and hasattr(method, "__wrapped__"):
            holder, attribute, method = method, "__wrapped__", method.__wrapped__
        return holder, attribute, method
