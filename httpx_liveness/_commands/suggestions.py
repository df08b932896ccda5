"""Limits that the healthy calls in a ledger would all have kept with room to spare."""

from __future__ import annotations

import math
import re
from collections import defaultdict

import httpx

from .groups import OTHERS, Group, Groups

FEWEST_CALLS = 50
MARGIN = 5
SHORTEST_LIMIT = 60
_RULE = f"# Each limit is {MARGIN} times the longest healthy wait, at least {SHORTEST_LIMIT} s."
_NOTHING = f"No settings to suggest: that takes {FEWEST_CALLS} healthy calls to one model."

Patterns = dict[str, dict[str, int]]


def suggest(found: Groups) -> dict[str, Patterns]:
    """The `models=` and `hosts=` of a transport, or of a file for `run --config`.

    A pattern applies to every call that it matches, so it is judged by all of them: a model's by
    its calls to every origin, and a host's by those to every port.
    """
    by_model, by_host = defaultdict(list), defaultdict(list)
    # A host's limits would fall on its new models too, and on subscriptions, which may rightly
    # be silent for hours.
    unfit_hosts = {""}
    for (origin, model), group in found.by_name.items():
        host = _host(origin or "")
        by_host[host].append(group)
        if model is not None or group.has_get:
            unfit_hosts.add(host)
        if model is not None and model not in found.partly_counted:
            by_model[model].append(group)
    hosts = {host: groups for host, groups in by_host.items() if host not in unfit_hosts}
    arguments = {
        "models": _patterns(by_model),
        "hosts": {} if OTHERS in found.by_name else _patterns(hosts),
    }
    return {name: patterns for name, patterns in arguments.items() if patterns}


def _host(origin: str) -> str:
    """As the transport will see it, which for an international name is not as it was sent."""
    try:
        return httpx.URL(origin).host
    except (httpx.InvalidURL, ValueError):
        return ""


def _patterns(groups_by_name: dict[str, list[Group]]) -> Patterns:
    return {
        re.sub(r"[*?[]", r"[\g<0>]", name): limits  # To fnmatch, `[*]` is a star.
        for name, groups in sorted(groups_by_name.items())
        if (limits := _limits(groups))
    }


def _limits(groups: list[Group]) -> dict[str, int]:
    limits = {}
    # Until the first output this limit also covers the wait after an opening frame. Lines of 0.1.0
    # do not show that wait, but they bring no `stall_timeout` either, so the default covers it.
    if sum(max(g.first_progress.count, g.first_output.count) for g in groups) >= FEWEST_CALLS:
        longest = max(max(g.first_progress.longest, g.first_output.longest) for g in groups)
        limits["first_progress_timeout"] = _limit(longest)
    if sum(group.longest_idle.count for group in groups) >= FEWEST_CALLS:
        limits["stall_timeout"] = _limit(max(group.longest_idle.longest for group in groups))
    return limits


def _limit(longest_wait: float) -> int:
    return max(SHORTEST_LIMIT, math.ceil(MARGIN * longest_wait))


def as_python(settings: dict[str, Patterns]) -> str:
    if not settings:
        return _NOTHING
    lines = [_RULE, "# `report --toml` gives these as a file for `run --config`."]
    lines.append("transport = LivenessTransport(")
    for argument, patterns in settings.items():
        entries = [f"        {pattern!r}: {limits}," for pattern, limits in patterns.items()]
        lines += [f"    {argument}={{", *entries, "    },"]
    return "\n".join([*lines, ")"])


def as_toml(settings: dict[str, Patterns]) -> str:
    """In ASCII, so that it survives any terminal and any redirection."""
    lines = [_RULE if settings else f"# {_NOTHING}"]
    for argument, patterns in settings.items():
        for pattern, limits in patterns.items():
            if re.search("[\ud800-\udfff]", pattern):
                lines += ["", f"# {pattern!a} is left out: TOML cannot spell half a character."]
                continue
            key = re.sub(r'[^ -~]|["\\]', _toml_escape, pattern)
            lines += ["", f'[{argument}."{key}"]']
            lines += [f"{name} = {limit}" for name, limit in limits.items()]
    return "\n".join(lines)


def _toml_escape(character: re.Match[str]) -> str:
    code = ord(character[0])
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
