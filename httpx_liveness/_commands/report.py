"""`report`: how the calls in a ledger went, and the limits that they suggest."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._text import printable
from .histogram import Histogram
from .ledger_reader import read_forwards
from .output import NOTHING_TO_SHOW, SHOWN, counted, duration, failure, table
from .suggestions import FEWEST_CALLS, MARGIN, SHORTEST_LIMIT, Patterns, suggest
from .tally import MOST_GROUPS, OTHERS, Group, Name, Tally

_REDRAW_SECONDS = 0.2
_PROGRESS_WIDTH = 40
_LACKED_BY_0_1_0 = ("first_output_seconds", "longest_idle_seconds")


@contextlib.contextmanager
def _progress_line(size: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the bytes read so far. A pipe has no `size`."""
    is_terminal, due = sys.stderr.isatty(), 0.0

    def draw(text: str) -> None:
        if is_terminal:
            print(f"\r{text:{_PROGRESS_WIDTH}}\r", end="", file=sys.stderr, flush=True)

    def advance(done: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REDRAW_SECONDS
            share = f", {min(1, done / size):.0%}" if size else ""
            draw(f"reading: {done / 1e6:,.0f} MB{share}")

    try:
        yield advance
    finally:
        draw("")


def _read(path: str) -> Tally:
    tally = Tally()
    with open(path, "rb") as file, _progress_line(os.fstat(file.fileno()).st_size) as advance:
        for entry in read_forwards(file, Tally.EVENTS, advance):
            tally.add(entry)
    return tally


def _busiest_first(tally: Tally) -> list[tuple[Name, Group]]:
    return sorted(
        tally.groups.items(), key=lambda item: (item[0] == OTHERS, -item[1].outcomes.total())
    )


def _figures(times: Histogram) -> dict[str, float]:
    median, p95 = (float(f"{times.percentile(percent):.4g}") for percent in (50, 95))
    longest = times.longest
    return {
        "calls": times.count,
        "median": min(median, longest),
        "p95": min(p95, longest),
        "max": longest,
    }


def _group_as_json(name: Name, group: Group) -> dict[str, Any]:
    times = {
        "first_progress_seconds": group.first_progress,
        "first_output_seconds": group.first_output,
        "longest_idle_seconds": group.longest_idle,
    }
    return {
        **name._asdict(),
        "calls": group.outcomes.total(),
        "outcomes": dict(group.outcomes.most_common()),
        "http_errors": group.http_errors,
        "hedges_sent": group.hedges_sent,
        "hedges_won": group.hedges_won,
        "limits_exceeded": {
            setting: {"calls": calls, "succeeded": group.exceeded_but_succeeded[setting]}
            for setting, calls in group.exceeded.most_common()
        },
        **{key: _figures(found) if found.count else None for key, found in times.items()},
        "calls_from_0_1_0": group.from_0_1_0,
        "lacking": list(_LACKED_BY_0_1_0) if group.from_0_1_0 else [],
    }


def _facts(group: Group) -> Iterator[str]:
    outcomes = ", ".join(f"{calls:,} {name}" for name, calls in group.outcomes.most_common())
    yield f"{counted(group.outcomes.total(), 'call')}: {outcomes or 'none has ended'}"
    if group.http_errors:
        yield f"{group.http_errors:,} with a status of 400 or more"
    if group.hedges_sent:
        yield f"{counted(group.hedges_sent, 'hedge')} sent, {group.hedges_won:,} won"
    for setting, calls in group.exceeded.most_common():
        limit = "another limit" if setting == "other" else setting
        succeeded = group.exceeded_but_succeeded[setting]
        yield f"{limit} would have ended {counted(calls, 'call')}, of which {succeeded:,} succeeded"
    times = {"first progress": group.first_progress} if group.from_0_1_0 else {}
    times |= {"first output": group.first_output, "longest idle": group.longest_idle}
    rows = [
        [
            title,
            f"{found.count:,}",
            *map(duration, [found.percentile(50), found.percentile(95), found.longest]),
        ]
        for title, found in times.items()
        if found.count
    ]
    if rows:
        yield from table([["healthy calls", "count", "median", "p95", "max"], *rows])


def _group_as_text(name: Name, group: Group) -> str:
    model = "no model" if name.model is None else f"model {name.model}"
    others = f"other origins and models (past the first {MOST_GROUPS:,}, or with overlong names)"
    title = others if name == OTHERS else f"{name.origin}, {model}"
    return "\n  ".join([printable(title), *_facts(group)])


def _settings_as_text(settings: dict[str, Patterns]) -> str:
    if not settings:
        return f"No settings to suggest: that takes {FEWEST_CALLS} healthy calls to one model."
    lines = [
        f"# Each limit is {MARGIN} times the longest healthy wait, at least {SHORTEST_LIMIT} s.",
        "transport = LivenessTransport(",
    ]
    for argument, patterns in settings.items():
        entries = [f"        {pattern!r}: {limits}," for pattern, limits in patterns.items()]
        lines += [f"    {argument}={{", *entries, "    },"]
    return "\n".join([*lines, ")"])


def _as_text(tally: Tally) -> str:
    parts = [_group_as_text(*item) for item in _busiest_first(tally)]
    if older := sum(group.from_0_1_0 for group in tally.groups.values()):
        parts.append(
            f"Version 0.1.0 wrote {counted(older, 'call')}, without the time to first output or "
            "the longest idle time.\nIt counted a truncated answer as completed. Its calls count "
            "towards first_progress_timeout only."
        )
    if tally.skipped_lines:
        parts.append(f"Skipped {counted(tally.skipped_lines, 'line')}: torn, or of another format.")
    return "\n\n".join([*parts, _settings_as_text(suggest(tally))])


def _as_json(tally: Tally) -> str:
    groups = [_group_as_json(*item) for item in _busiest_first(tally)]
    return json.dumps(
        {"groups": groups, "settings": suggest(tally), "skipped_lines": tally.skipped_lines}
    )


def _answer(path: str, as_json: bool) -> tuple[int, str]:
    try:
        tally = _read(path)
    except OSError as error:
        return failure(path, error)
    if not tally.groups:
        reason = "no line is a call_finished event in the format of version 1"
        return NOTHING_TO_SHOW, printable(f"no ended calls in {path}: {reason}")
    return SHOWN, _as_json(tally) if as_json else _as_text(tally)


def run(path: str, *, as_json: bool) -> int:
    code, text = _answer(path, as_json)
    print(text, file=sys.stdout if code == SHOWN else sys.stderr, flush=True)
    return code
