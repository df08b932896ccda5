"""Limits that the healthy calls in a ledger would all have kept with room to spare."""

from __future__ import annotations

import math
import re
from collections import defaultdict

import httpx

from .tally import OTHERS, Group, Tally

FEWEST_CALLS = 50
MARGIN = 5
SHORTEST_LIMIT = 60

Patterns = dict[str, dict[str, int]]


def suggest(tally: Tally) -> dict[str, Patterns]:
    """The `models=` and `hosts=` of a transport.

    A pattern applies to every call that it matches, so it is judged by all of them: a model's by
    its calls to every origin, and a host's by those to every port.
    """
    by_model, by_host = defaultdict(list), defaultdict(list)
    # A host's limits would fall on its new models too, and on subscriptions, which may rightly
    # be silent for hours.
    unfit_hosts = {""}
    for (origin, model), group in tally.groups.items():
        host = _host(origin or "")
        by_host[host].append(group)
        if model is not None or group.has_get:
            unfit_hosts.add(host)
        if model is not None and model not in tally.partly_counted:
            by_model[model].append(group)
    hosts = {host: groups for host, groups in by_host.items() if host not in unfit_hosts}
    arguments = {
        "models": _patterns(by_model),
        "hosts": {} if OTHERS in tally.groups else _patterns(hosts),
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
