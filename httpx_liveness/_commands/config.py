"""Reads the file of `run --config`: TOML whose keys are the arguments of `install`."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Mapping
from typing import Any

from .._settings import Settings, check, closest, parse, parse_ledger
from .hosts import split_host

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SETTINGS = tuple(Settings.__annotations__)
_KEYS = (*_SETTINGS, "ledger", "tcp_keepalive", "models", "hosts")


def read(path: str) -> dict[str, Any]:
    """The arguments. Any mistake is a `ValueError` that names the file, and the key or line."""
    try:
        with open(path, "rb") as file:
            data = file.read()
        # Windows PowerShell saves `report --toml > FILE` as UTF-16.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return _arguments(tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig")))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not {error.encoding.upper()}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _arguments(document: dict[str, Any]) -> dict[str, Any]:
    _refuse_unknown(document, _KEYS, "")
    arguments = _settings({key: document[key] for key in _SETTINGS if key in document}, "")
    if "ledger" in document:
        arguments["ledger"] = _typed(document["ledger"], str, "ledger", "a path in quotes")
        try:
            parse_ledger(arguments["ledger"])
        except ValueError as error:
            raise ValueError(f"ledger: {error}") from None
    if "tcp_keepalive" in document:
        keepalive = document["tcp_keepalive"]
        arguments["tcp_keepalive"] = _typed(keepalive, bool, "tcp_keepalive", "true or false")
    for key in ("models", "hosts"):
        tables = _typed(document.get(key, {}), dict, key, f'tables such as [{key}."name"]')
        arguments[key] = {
            pattern: _settings(table, f'[{key}."{pattern}"]', is_for_a_host=key == "hosts")
            for pattern, table in tables.items()
        }
    for pattern in arguments["hosts"]:
        if split_host(pattern)[0] != pattern or "," in pattern:
            raise ValueError(
                f'[hosts."{pattern}"] must name one host, with no scheme, port or path'
            )
    return arguments


def _settings(table: object, where: str, *, is_for_a_host: bool = False) -> dict[str, Any]:
    """As a caller of `install` would give them."""
    place = f" in {where}" if where else ""
    settings = _typed(table, dict, where, "a table of settings")
    _refuse_unknown(settings, _SETTINGS, place)
    for name, value in settings.items():
        if isinstance(value, str) and name != "spare":
            try:
                settings[name] = parse(name, value)
            except ValueError as error:
                raise ValueError(f"{name}{place}: {error}") from None
    check(settings, where, is_for_a_host=is_for_a_host)
    return dict(settings)


def _refuse_unknown(table: Mapping[str, object], known: tuple[str, ...], place: str) -> None:
    for key, value in table.items():
        if key in known:
            continue
        if place and isinstance(value, dict):  # As from [models.gpt-4.1].
            hint = "; a name with a dot needs quotes"
        elif key in _KEYS:
            hint = "; it belongs above the first table"
        else:
            hint = closest(key, known)
        raise ValueError(f"unknown key {key}{place}{hint}")


def _typed(value: object, kind: type, key: str, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{key} must be {wanted}, not {value!r}")
    return value
