"""`report`: how the calls in a ledger went, and the limits that they suggest."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._text import counted, printable
from .groups import MOST_GROUPS, OTHERS, Group, Groups, Name
from .histogram import Histogram
from .labels import Labels, has_wildcard
from .ledger_reader import read_forwards
from .output import NOTHING_TO_SHOW, SHOWN, duration, failure, table
from .suggestions import as_python, as_toml, suggest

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


def _read(path: str, since: float | None = None, label: str | None = None) -> Groups:
    """As for `status`, `label` is a pattern only if no call has that very label.

    A pipe can be read only once, so both meanings are counted side by side.
    """
    meanings = [(None if label is None else Labels(label), Groups())]
    if label and has_wildcard(label):
        meanings.append((Labels(label, is_pattern=True), Groups()))
    with open(path, "rb") as file, _progress_line(os.fstat(file.fileno()).st_size) as advance:
        for entry in read_forwards(file, advance):
            if entry and since is not None and entry.time < since:
                continue
            for labels, groups in meanings:
                if entry is None or labels is None or entry.call.label in labels:
                    groups.add(entry)
    return next((groups for _, groups in meanings if groups.by_name), Groups())


def _busiest_first(groups: Groups) -> list[tuple[Name, Group]]:
    return sorted(
        groups.by_name.items(), key=lambda item: (item[0] == OTHERS, -item[1].outcomes.total())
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
        "calls": group.tally.ended,
        "in_flight": group.tally.in_flight,
        "rescued": group.tally.rescued.total(),
        "rescued_from": dict((+group.tally.rescued).most_common()),
        "lost": group.tally.lost.total(),
        "extra_requests": group.tally.extra_requests,
        "requests_refused": group.tally.requests_refused,
        "stopped_at_length": group.tally.stopped_at_length,
        "answered_by_spare": group.tally.answered_by_spare,
        "served_as_spare": group.served_as_spare,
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
    if group.tally.ended or group.tally.in_flight:
        yield group.tally.describe("call")
    if group.served_as_spare:
        yield f"the spare for {counted(group.served_as_spare, 'call')} to another origin or model"
    outcomes = ", ".join(f"{calls:,} {name}" for name, calls in group.outcomes.most_common())
    yield f"outcomes here: {outcomes}" if outcomes else "no call has ended"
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


def _as_text(groups: Groups) -> str:
    parts = [_group_as_text(*item) for item in _busiest_first(groups)]
    if older := sum(group.from_0_1_0 for group in groups.by_name.values()):
        parts.append(
            f"Version 0.1.0 wrote {counted(older, 'call')}, without the time to first output or "
            "the longest idle time.\nIt counted a truncated answer as completed. Its calls count "
            "towards first_progress_timeout only."
        )
    if groups.skipped_lines:
        parts.append(
            f"Skipped {counted(groups.skipped_lines, 'line')}: torn, or of another format."
        )
    return "\n\n".join([*parts, as_python(suggest(groups))])


def _as_json(groups: Groups) -> str:
    listed = [_group_as_json(*item) for item in _busiest_first(groups)]
    return json.dumps(
        {"groups": listed, "settings": suggest(groups), "skipped_lines": groups.skipped_lines}
    )


_FORMS: dict[str, Callable[[Groups], str]] = {
    "text": _as_text,
    "json": _as_json,
    "toml": lambda groups: as_toml(suggest(groups)),
}


def _answer(path: str, form: str, since: float | None, label: str | None) -> tuple[int, str]:
    try:
        groups = _read(path, since, label)
    except OSError as error:
        return failure(path, error)
    if groups.by_name:
        return SHOWN, _FORMS[form](groups)
    if since is None and label is None:
        reason = ": no line is a call_finished event in the format of version 1"
    else:
        reason = " since that time" * (since is not None)
        reason += f" with the label {label}" * (label is not None)
    return NOTHING_TO_SHOW, printable(f"no ended calls in {path}{reason}")


def run(path: str, *, form: str, since: float | None = None, label: str | None = None) -> int:
    """`since` is in seconds since the epoch."""
    code, text = _answer(path, form, since, label)
    print(text, file=sys.stdout if code == SHOWN else sys.stderr, flush=True)
    return code
