"""Settings as people give them: their checks, and their spelling as text.

A checked layer is a dict without unset keys, in which a limit that is off is `math.inf`.
"""

from __future__ import annotations

import math
import numbers
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict
from urllib.parse import urlsplit

Layer = dict[str, Any]


class Settings(TypedDict, total=False):
    """What a transport, a host, a model, a scope or one call can set.

    `None` is unset. `0` and `inf` switch a limit off.
    """

    stall_timeout: float | None
    first_progress_timeout: float | None
    first_output_timeout: float | None
    max_call_seconds: float | None
    connect_timeout: float | None
    drain_timeout: float | None
    repeat_limit: int | None
    require_complete: bool | None
    rescue_until: Literal["output", "text", "end", "off"] | None
    max_attempts: int | None
    outage_seconds: float | None
    hold_seconds: float | None
    reconnects: int | None
    hedge_after: float | Literal["auto"] | None
    hedge_budget: float | None
    breaker_threshold: int | None
    breaker_cooldown: float | None
    probe_interval: float | None
    probe_timeout: float | None
    probe_failures: int | None
    heartbeat_interval: float | None
    enforce: bool | None
    label: str | None
    spare: Mapping[str, str | None] | None
    """Only for an entry of `hosts`: a `base_url`, and perhaps an `api_key_env` and a `model`."""


SPARE_ENDPOINTS = ("/chat/completions", "/messages", "/responses")

_NAMES = tuple(Settings.__annotations__)
_SPARE_KEYS = ("base_url", "api_key_env", "model")
_SWITCHES = ("require_complete", "enforce")
_OFF = ("off", "none")
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", *_OFF), False),
}
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PREFIX = "HTTPX_LIVENESS_"
_VARIABLES = {_PREFIX + name.upper(): name for name in (*_NAMES, "ledger") if name != "spare"}
_COUNTS = ("repeat_limit", "reconnects", "breaker_threshold", "probe_failures")
_RELEASE_POINTS = ("output", "text", "end", "off")
_SECONDS = "a time such as 30, 30s, 2m or 1.5h, or off"
_WANTED = {
    **dict.fromkeys(_SWITCHES, "true or false"),
    **dict.fromkeys(_COUNTS, "an integer, 0 or more, or off"),
    "hedge_after": f"auto, or {_SECONDS}",
    "hedge_budget": "a share of the calls, from 0 to 1",
    "max_attempts": "an integer, 1 or more",
    "rescue_until": "output, text, end or off",
}


def checked(name: str, value: object, where: str) -> float | str:
    if name == "label":
        if not isinstance(value, str):
            raise TypeError(f"{where} must be a string, not {type(value).__name__}")
        return value
    if name == "hedge_after" and isinstance(value, str):
        if value != "auto":
            raise ValueError(f'{where} must be a number or "auto", not {value!r}')
        return value
    if name == "rescue_until":
        if not isinstance(value, str) or value not in _RELEASE_POINTS:
            kind = ValueError if isinstance(value, str) else TypeError
            raise kind(f'{where} must be "output", "text", "end" or "off", not {value!r}')
        return value
    if name in _SWITCHES:
        if not isinstance(value, bool):
            raise TypeError(f"{where} must be True or False, not {type(value).__name__}")
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{where} must be a number, not {type(value).__name__}")
    number = float(value)
    if name == "max_attempts":
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{where} must be an integer, not {number!r}")
        if number < 1:
            raise ValueError(f"{where} must be 1 or more, not {number:g}")
        return int(value)
    if name == "hedge_budget" and not 0 <= number <= 1:
        raise ValueError(f"{where} must be {_WANTED[name]}, not {number:g}")
    if not number >= 0:
        raise ValueError(f"{where} must be 0 or more, not {number:g}")
    # An allowance is not a limit: off is none, and `inf` would read as endless.
    is_limit = name not in ("reconnects", "hedge_budget", "outage_seconds")
    if is_limit and number in (0, math.inf):
        return math.inf
    if name in _COUNTS and not isinstance(value, numbers.Integral):
        raise TypeError(f"{where} must be an integer, not {number!r}")
    return number


class Spare:
    """The checked `spare` setting: another provider for the calls to one host. Never changed."""

    def __init__(self, given: object, where: str) -> None:
        """No error quotes a value that may be a key, since people paste keys in the wrong place."""
        if not isinstance(given, Mapping):
            raise TypeError(f"{where} must be a table with a base_url, not {type(given).__name__}")
        for name, value in given.items():
            if name not in _SPARE_KEYS:
                known = ", ".join(_SPARE_KEYS)
                raise TypeError(f"unknown key {name} of {where}; its keys are {known}")
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise TypeError(f"{name} of {where} must be a string that is not empty")
        values = {name: value.strip() for name, value in given.items() if value is not None}
        self.base_url = _base_url(values.get("base_url", ""), f"base_url of {where}")
        self.model: str | None = values.get("model")
        variable = values.get("api_key_env")
        self.api_key = _key_in(variable, f"api_key_env of {where}") if variable else None

    def __repr__(self) -> str:
        """Without the key, and without the URL's query, which may hold another."""
        return f"<Spare at {self.base_url.partition('?')[0]}, model={self.model!r}>"


def _base_url(text: str, where: str) -> str:
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text or "#" in text:
        raise ValueError(f"{where} must be a URL such as https://spare.example.com/v1")
    if "@" in url.netloc:
        raise ValueError(f"{where} must have no user or password; name a key in api_key_env")
    for endpoint in filter(url.path.rstrip("/").lower().endswith, SPARE_ENDPOINTS):
        raise ValueError(f"{where} must not end in {endpoint}, which is appended to it")
    return text


def _key_in(variable: str, where: str) -> str:
    key = os.environ.get(variable, "").strip()
    is_surely_a_name = re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable)
    shown = f"the variable {variable}" if is_surely_a_name else "an environment variable"
    if not key:
        raise ValueError(f"{where} names {shown}, which is not set")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"{where} names {shown}, whose value cannot be sent in a header")
    return key


def _check_together(layer: Layer, where: str) -> None:
    if layer.get("max_attempts", math.inf) <= layer.get("reconnects", 0):
        raise ValueError(
            f"max_attempts={layer['max_attempts']} leaves no room for "
            f"reconnects={layer['reconnects']:g}{where and ' in '}{where}: it counts the first "
            "attempt too, so it must be the larger"
        )


def check(settings: object, where: str = "", *, is_for_a_host: bool = False) -> Layer:
    """A layer from `settings`. An error names the setting, and `where` it was given."""
    if not isinstance(settings, Mapping):
        raise TypeError(f"{where} must be a mapping of settings, not {type(settings).__name__}")
    layer: Layer = {}
    for name, value in settings.items():
        place = f"{name} in {where}" if where else name
        if name not in _NAMES:
            raise TypeError(f"unknown setting {place}; the settings are {', '.join(_NAMES)}")
        if value is None:
            continue
        if name != "spare":
            layer[name] = checked(name, value, place)
        elif is_for_a_host:
            layer[name] = Spare(value, place)
        else:
            raise TypeError(
                f"{place} belongs in an entry of hosts: anywhere else, the spare would get "
                "the prompts for every provider"
            )
    _check_together(layer, where)
    return layer


def describe(layer: Layer) -> str:
    """For a `repr`, with a space before each setting."""
    shown = {name: f"{v:g}" if isinstance(v, float) else repr(v) for name, v in layer.items()}
    return "".join(f" {name}={value}" for name, value in shown.items())


def parse_seconds(text: str) -> float:
    """A number, with or without a unit. Raises `ValueError`."""
    with_unit = re.fullmatch(rf"(.*[\d.])\s*({'|'.join(_UNITS)})", text.strip().lower())
    return float(with_unit[1]) * _UNITS[with_unit[2]] if with_unit else float(text)


def _value(name: str, word: str) -> object:
    if name in _SWITCHES:
        return _SWITCH_WORDS[word]
    if name == "rescue_until":
        return "off" if word in _OFF else word
    if name == "hedge_after" and word == "auto":
        return word
    if word in _OFF:
        return 0
    if name in (*_COUNTS, "max_attempts"):
        return math.inf if word == "inf" else int(word)
    return float(word) if name == "hedge_budget" else parse_seconds(word)


def parse(name: str, text: str) -> object:
    """A setting's value from a flag, a variable or a file. A `ValueError` says what is wanted."""
    if name == "label":
        return text
    try:
        value = _value(name, text.strip().lower())
        checked(name, value, name)
    except (LookupError, TypeError, ValueError, OverflowError):
        raise ValueError(f"it must be {_WANTED.get(name, _SECONDS)}, not {text!r}") from None
    return value


def parse_ledger(text: str) -> str | None:
    """A ledger's path from a flag, a variable or a file. None for `off` and the like."""
    switch = _SWITCH_WORDS.get(text.strip().lower())
    if switch:
        raise ValueError(f"it must be a path or off, not {text!r}")
    return text if switch is None and text.strip() else None


def closest(name: str, known: Iterable[str]) -> str:
    """For the end of a message about an unknown name."""
    import difflib  # Late, since few programs will need it.

    return "".join(
        f"; did you mean {match}?" for match in difflib.get_close_matches(name, known, 1)
    )


def from_environment(environ: Mapping[str, str]) -> Layer:
    """A value that is wrong, or a variable that is unknown, warns once and is ignored."""
    layer = {}
    for variable in environ:
        if not variable.upper().startswith(_PREFIX) or variable.startswith(f"{_PREFIX}RUN"):
            continue  # The latter are how `run` speaks to the processes that it starts.
        name, text = _VARIABLES.get(variable), environ.get(variable, "").strip()
        try:
            if variable.upper() == f"{_PREFIX}SPARE":
                raise ValueError("it belongs in an entry of hosts, in a file or in code")
            if name is None:
                raise ValueError(f"there is no such setting{closest(variable.upper(), _VARIABLES)}")
            if name == "ledger":
                parse_ledger(text)
            elif text:
                layer[name] = checked(name, parse(name, text), variable)
        except ValueError as error:
            _warn_once(f"ignoring {variable}: {error}")
    try:
        _check_together(layer, "the environment")
    except ValueError as error:
        del layer["max_attempts"]
        _warn_once(f"ignoring HTTPX_LIVENESS_MAX_ATTEMPTS: {error}")
    return layer


_warned: set[str] = set()


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, stacklevel=5)
