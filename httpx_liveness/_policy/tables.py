"""Settings by host and by model."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from .._settings import Layer, check

Patterns = list[tuple[str, Layer]]

# A scheme or a path, a port after a name, or an IPv6 address in brackets.
_MORE_THAN_A_HOST = re.compile(r"/|^[^:]*:\d+$|^[^:]*\.[^:]*:|^\[[^]]*:")


class Tables:
    """The settings, `hosts` and `models` of one transport, `install` or `guard`. Never changed."""

    def __init__(self, base: Layer, hosts: Patterns, models: Patterns) -> None:
        self.base, self.hosts, self.models = base, hosts, models
        select = functools.partial(_select, base, hosts, models)
        self.settings_for = functools.lru_cache(maxsize=64)(select)
        """By host and model. The layer is shared, and must not be changed."""

    @classmethod
    def checked(cls, settings: object, hosts: object, models: object) -> Tables:
        """From the arguments as a user gave them."""
        by_host = [(_host_pattern(key), layer) for key, layer in _patterns(hosts, "hosts")]
        return cls(check(settings), by_host, _patterns(models, "models"))

    def updated(self, later: Tables) -> Tables:
        """These tables, with only those settings changed that `later` names."""
        hosts, models = _updated(self.hosts, later.hosts), _updated(self.models, later.models)
        return Tables(self.base | later.base, hosts, models)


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


def _select(base: Layer, hosts: Patterns, models: Patterns, host: str, model: str | None) -> Layer:
    return base | _first_match(hosts, host) | ({} if model is None else _first_match(models, model))


def _updated(earlier: Patterns, later: Patterns) -> Patterns:
    """Only the first match counts, so an earlier `*` would hide a new pattern that came after it.

    The new one therefore goes in front of the pattern that covers it, and inherits its settings.
    """
    result, known = list(earlier), dict(earlier)
    for pattern, layer in later:
        names = [name for name, _ in result]
        wider = next((name for name in names if name in known and _covers(name, pattern)), None)
        if pattern in known:
            result[names.index(pattern)] = (pattern, known[pattern] | layer)
        elif wider is not None:
            result.insert(names.index(wider), (pattern, known[wider] | layer))
        else:
            result.append((pattern, layer))
    return result


def _covers(wider: str, pattern: str) -> bool:
    """A `*` stands for text of any length, so each is made too long for any `?` to match it."""
    return fnmatchcase(pattern.replace("*", "*" * (len(wider) + 1)), wider)
