"""Which of the settings that people gave apply to a call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from .._settings import Layer, check, from_environment


def _patterns(table: object, where: str) -> list[tuple[str, Layer]]:
    if table is None:
        return []
    if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
        raise TypeError(f"{where} must map patterns to settings")
    return [(key, check(value, f"{where}[{key!r}]")) for key, value in table.items()]


def _first_match(patterns: list[tuple[str, Layer]], name: str) -> Layer:
    return next((layer for pattern, layer in patterns if fnmatchcase(name, pattern)), {})


class Precedence:
    """The layers that a transport holds. They never change."""

    def __init__(
        self, settings: object, hosts: object, models: object, environ: Mapping[str, str]
    ) -> None:
        self.base = from_environment(environ) | check(settings)
        self._hosts = [(pattern.lower(), layer) for pattern, layer in _patterns(hosts, "hosts")]
        self._models = _patterns(models, "models")

    def explicit(self, host: str, model: str | None, inner: Iterable[Layer]) -> Layer:
        """All that anybody set for a call. `inner` is its scopes, outermost first, then its own."""
        merged = self.base.copy()
        if self._hosts:
            merged |= _first_match(self._hosts, host)
        if self._models and model is not None:
            merged |= _first_match(self._models, model)
        for layer in inner:
            merged |= layer
        return merged
