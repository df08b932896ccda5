"""Which of the settings that people gave apply to a call."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from .._settings import Layer, check, from_environment
from . import ambient

Patterns = list[tuple[str, Layer]]

# A scheme or a path, a port after a name, or an IPv6 address in brackets.
_MORE_THAN_A_HOST = re.compile(r"/|^[^:]*:\d+$|^[^:]*\.[^:]*:|^\[[^]]*:")


def _patterns(table: object, where: str) -> Patterns:
    if table is None:
        return []
    if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
        raise TypeError(f"{where} must map patterns to settings")
    return [
        (key, check(value, f"{where}[{key!r}]", is_for_a_host=where == "hosts"))
        for key, value in table.items()
    ]


def _host_pattern(pattern: str) -> str:
    if _MORE_THAN_A_HOST.search(pattern):
        raise ValueError(
            f"{pattern!r} in hosts would never match: a pattern is for the host alone, as in "
            "'*.example.com' or '::1', with no scheme, port or path"
        )
    return pattern.lower()


def _first_match(patterns: Patterns, name: str) -> Layer:
    return next((layer for pattern, layer in patterns if fnmatchcase(name, pattern)), {})


def _merge(base: Layer, hosts: Patterns, models: Patterns, host: str, model: str | None) -> Layer:
    return base | _first_match(hosts, host) | ({} if model is None else _first_match(models, model))


class Tables:
    """The settings, `hosts` and `models` of one transport, `install` or `guard`. Never changed."""

    def __init__(self, settings: object, hosts: object, models: object) -> None:
        self.base = check(settings)
        self.hosts = [(_host_pattern(key), layer) for key, layer in _patterns(hosts, "hosts")]
        self.models = _patterns(models, "models")
        merge = functools.partial(_merge, self.base, self.hosts, self.models)
        self.settings_for = functools.lru_cache(maxsize=64)(merge)
        """By host and model. The layer is shared, and must not be changed."""


class Precedence:
    """The layers that a transport holds. They never change."""

    def __init__(
        self, settings: object, hosts: object, models: object, environ: Mapping[str, str]
    ) -> None:
        self._environment = from_environment(environ)
        self._own = Tables(settings, hosts, models)
        self.base = self._environment | self._own.base

    def explicit(self, host: str, model: str | None, inner: Iterable[Layer]) -> Layer:
        """All that anybody set for a call. For the caller's thread or task.

        `inner` is the call's scopes, outermost first, and then its own.
        """
        merged = self._environment.copy()
        for arguments in ambient.in_force():
            merged |= arguments.settings_for(host, model)
        merged |= self._own.settings_for(host, model)
        for layer in inner:
            merged |= layer
        return merged
