"""Changes to other libraries. Other packages make them too, so each must undo only its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

Method = Callable[..., Any]


class Change(Protocol):
    def remove(self) -> None: ...


class Assignment:
    """A new value for an attribute. One that somebody else has given it since is left alone."""

    def __init__(self, owner: object, name: str, value: object) -> None:
        self._owner, self._name, self._value = owner, name, value
        self._previous = vars(owner)[name]
        setattr(owner, name, value)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self._value:
            setattr(self._owner, self._name, self._previous)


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

    @classmethod
    def if_present(
        cls, module: ModuleType, class_name: str, name: str, wrap: Callable[[Method], Method]
    ) -> list[Change]:
        """Empty if this version of the module has no such method."""
        owner = getattr(module, class_name, object)
        return [cls(owner, name, wrap)] if name in vars(owner) else []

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
