"""Reads a ledger's lines, from its start or from its end."""

from __future__ import annotations

import codecs
import dataclasses
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO, NamedTuple

from .._reporting.ledger import VERSION
from .._status import CallStatus

_BLOCK = 256 * 1024
_LONGEST_LINE = 1024 * 1024

_LINE_START = re.compile(rb'\{\s*"v"\s*:')
_WAITING_EVENTS = (
    "call_waiting",
    "probe_finished",
    "call_reconnected",
    "call_hedged",
    "limit_exceeded",
)
_TIMES = ("elapsed_seconds", "idle_seconds", "silent_seconds")
_NULLABLE = {
    **dict.fromkeys(("label", "model", "request_id", "served_by", "rescued_from"), str),
    **dict.fromkeys(("next_probe_seconds", "first_output_seconds", "longest_idle_seconds"), float),
    "status_code": int,
}
# For the fields that the lines of earlier releases lack.
_DEFAULTS = {"hedged": False, "hedge_won": False, "requests_sent": 1, "held_bytes": 0}
_FIELDS = {
    **_NULLABLE,
    **dict.fromkeys(("call_id", "endpoint", "method", "state", "phase"), str),
    **dict.fromkeys(("active", "response_seen", "probe_active", "hedged", "hedge_won"), bool),
    **dict.fromkeys(("attempt", "bytes_received", "requests_sent", "held_bytes"), int),
    **dict.fromkeys(_TIMES, float),
}


class Entry(NamedTuple):
    """One line."""

    call: CallStatus
    event: str
    time: float
    detail: str | None
    pid: object
    heartbeat_interval: float | None
    first_progress_seconds: float | None
    first_call_id: str | None
    """None in the lines of 0.1.0 and 0.2.0, which do not link a retry to its call."""
    is_from_0_1_0: bool
    """If so, a time that is None may only have gone unrecorded."""

    @property
    def started(self) -> float:
        return self.time - self.call.elapsed_seconds

    @property
    def is_waiting(self) -> bool:
        """Whether the line says that an active call is not making progress."""
        return self.call.active and self.event in _WAITING_EVENTS

    @property
    def is_before_heartbeat(self) -> bool:
        """Whether the line says only that a call has begun, and nothing of how it goes."""
        return self.call.active and self.event in ("call_started", "response_started")

    def at(self, now: float) -> CallStatus:
        """The call with its times brought up to `now`."""
        call, age = self.call, max(0.0, now - self.time)
        if not call.active:
            return call
        changes: dict[str, Any] = {name: getattr(call, name) + age for name in _TIMES}
        if call.next_probe_seconds is not None:
            changes["next_probe_seconds"] = max(0.0, call.next_probe_seconds - age)
        interval = self.heartbeat_interval
        if interval and age > 2 * interval + min(1.0, interval / 2):
            changes |= {"state": "unsupervised", "probe_active": False, "next_probe_seconds": None}
        return dataclasses.replace(call, **changes)


def _is(value: object, kind: type) -> bool:
    if kind is float:
        return isinstance(value, (int, float)) and abs(value) < 1e15
    return type(value) is kind


def _record(line: bytes) -> dict[str, Any] | None:
    """None for a blank, torn or foreign line."""
    try:
        record = json.loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
    except (ValueError, RecursionError):
        # A writer that was killed can leave the start of its line in front of a whole one.
        starts = [match.start() for match in _LINE_START.finditer(line)]
        return _record(line[starts[-1] :]) if starts and starts[-1] else None
    is_ours = type(record) is dict and record.get("v") == VERSION
    if not (is_ours and _is(record.get("time"), float) and type(record.get("call")) is dict):
        return None
    return record if type(record["call"].get("call_id")) is str else None


def _entry(record: dict[str, Any]) -> Entry | None:
    call, written = {}, _DEFAULTS | record["call"]
    for name, kind in _FIELDS.items():
        value = written.get(name)
        if kind is int and type(value) is float and value.is_integer():  # To JSON, 1.0 is 1.
            value = int(value)
        if not (name in _NULLABLE if value is None else _is(value, kind)):
            return None
        call[name] = value
    if "requests_sent" not in record["call"]:
        call["requests_sent"] += call["hedged"]
    detail, interval = record.get("detail"), record.get("heartbeat_interval")
    first_progress, first_id = record.get("first_progress_seconds"), record.get("first_call_id")
    return Entry(
        CallStatus(**call),
        str(record.get("type")),
        record["time"],
        detail if type(detail) is str else None,
        record.get("pid"),
        interval if _is(interval, float) else None,
        first_progress if _is(first_progress, float) else None,
        first_id if type(first_id) is str else None,
        is_from_0_1_0="first_output_seconds" not in written,
    )


def parse(line: bytes) -> Entry | None:
    record = _record(line)
    return _entry(record) if record else None


def read_forwards(
    file: BinaryIO, events: Collection[str], on_progress: Callable[[int], None]
) -> Iterator[Entry | None]:
    """Every line of these types, and None for one that names such a type but cannot be read.

    `on_progress` is told the bytes read. `file` may be a pipe.
    """
    # Most lines are of other types, and looking costs a fraction of parsing.
    may_be_wanted = re.compile("|".join(events).encode()).search
    done, rest = 0, b""
    while (block := file.read(_BLOCK)) or rest:
        done += len(block)
        on_progress(done)
        lines = (rest + block).splitlines(keepends=True)
        rest = lines.pop()[-_LONGEST_LINE:] if block else b""
        for entry in map(parse, filter(may_be_wanted, lines)):
            if entry is None or entry.event in events:
                yield entry


def blocks_backwards(file: BinaryIO) -> Iterator[bytes]:
    """Runs of whole lines, last first. Of an overlong line there are only the two ends.

    A run is found before it is read, since cutting and joining blocks costs more than searching.
    """
    position = end = file.seek(0, os.SEEK_END)
    while position:
        position = file.seek(max(0, position - _BLOCK))
        if position and not file.readline(_BLOCK).endswith(b"\n"):
            continue
        start = file.tell()
        if end - start > _BLOCK + _LONGEST_LINE:
            file.seek(end - _LONGEST_LINE)
            yield file.read(_LONGEST_LINE)
            end = file.seek(start) + _BLOCK
        if start < end:
            yield file.read(end - start)
            end = start
