"""Which of the settings that people gave apply to a call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._settings import Layer, from_environment
from . import ambient
from .tables import Tables


class Precedence:
    """The layers that a transport holds. They never change."""

    def __init__(
        self, settings: object, hosts: object, models: object, environ: Mapping[str, str]
    ) -> None:
        self._environment = from_environment(environ)
        self._own = Tables.checked(settings, hosts, models)
        self.base = self._environment | self._own.base

    def explicit(self, host: str, model: str | None, inner: Iterable[Layer]) -> Layer:
        """All that anybody set for a call. For the caller's thread or task.

        `inner` is the call's scopes, outermost first, and then its own.
        """
        merged = self._environment.copy()
        for arguments in ambient.in_force():
            merged |= arguments.tables.settings_for(host, model)
        merged |= self._own.settings_for(host, model)
        for layer in inner:
            merged |= layer
        return merged
