"""Reads a ledger: from the end for the present state of calls, or from the start for them all."""

from __future__ import annotations

import codecs
import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO, NamedTuple

from .._status import CallStatus
from .ledger import VERSION

_BLOCK = 256 * 1024
_LONGEST_LINE = 1024 * 1024
WINDOW = 8 * 1024 * 1024
"""Active calls are looked for in at least this much, which finds those that stopped long ago."""
_SLACK = 10.0  # How far the lines of different writers may be out of order, in seconds.
_MARGIN_BLOCKS = 4
_DEFAULT_HEARTBEAT = 120.0

_LINE_START = re.compile(rb'\{\s*"v"\s*:')
_PLAIN_LABEL = re.compile(r"[\w .:-]*", re.ASCII)  # No JSON writer escapes these.
_TIMES = ("elapsed_seconds", "idle_seconds", "silent_seconds")
_NULLABLE = {
    **dict.fromkeys(("label", "model", "request_id"), str),
    **dict.fromkeys(("next_probe_seconds", "first_output_seconds", "longest_idle_seconds"), float),
    "status_code": int,
}
_HEDGE_FLAGS = ("hedged", "hedge_won")
_DEFAULTS = dict.fromkeys(_HEDGE_FLAGS, False)  # Lines of 0.1.0 lack them.
_FIELDS = {
    **_NULLABLE,
    **dict.fromkeys(("call_id", "endpoint", "method", "state", "phase"), str),
    **dict.fromkeys(("active", "response_seen", "probe_active", *_HEDGE_FLAGS), bool),
    **dict.fromkeys(("attempt", "bytes_received"), int),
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
    is_from_0_1_0: bool
    """If so, a time that is None may only have gone unrecorded."""

    @property
    def started(self) -> float:
        return self.time - self.call.elapsed_seconds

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
    detail, interval = record.get("detail"), record.get("heartbeat_interval")
    first_progress = record.get("first_progress_seconds")
    return Entry(
        CallStatus(**call),
        str(record.get("type")),
        record["time"],
        detail if type(detail) is str else None,
        record.get("pid"),
        interval if _is(interval, float) else None,
        first_progress if _is(first_progress, float) else None,
        is_from_0_1_0="first_output_seconds" not in written,
    )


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
        for record in map(_record, filter(may_be_wanted, lines)):
            entry = _entry(record) if record else None
            if entry is None or entry.event in events:
                yield entry


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """Runs of whole lines, last first."""
    position, rest = file.seek(0, os.SEEK_END), b""
    while position:
        size = min(_BLOCK, position)
        position = file.seek(position - size)
        block = file.read(size) + rest
        rest, _, lines = block.partition(b"\n") if position else (b"", b"", block)
        rest = rest[-_LONGEST_LINE:]
        yield lines


class Scan:
    """One question to a ledger, about all calls or those with one label."""

    def __init__(self, file: BinaryIO, label: str | None) -> None:
        self._file = file
        self._label = label
        self.found_any = False
        """Whether the file holds a call at all, with any label."""
        self._bytes_read = 0
        self._reached = math.inf

    def _last_lines(self) -> Iterator[list[Entry]]:
        """A block's worth at a time. Afterwards `_reached` is the newest time in that block."""
        label = self._label
        needle = b'"%b"' % label.encode() if label and _PLAIN_LABEL.fullmatch(label) else b""
        seen: set[str] = set()
        for block in _blocks(self._file):
            self._bytes_read += len(block)
            lines = (block if needle in block else block[-8192:]).splitlines()[::-1]
            newest = next(filter(None, map(_entry, filter(None, map(_record, lines)))), None)
            if newest:
                self.found_any, self._reached = True, newest.time
            entries = []
            for record in filter(None, (_record(line) for line in lines if needle in line)):
                call_id = record["call"]["call_id"]
                if label is not None and record["call"].get("label") != label:
                    continue
                if call_id not in seen and (entry := _entry(record)):
                    seen.add(call_id)
                    entries.append(entry)
                if record.get("type") == "call_started":
                    seen.discard(call_id)
            yield entries

    def newest(self) -> Entry | None:
        """The call that started last."""
        best, margin = None, _MARGIN_BLOCKS
        for entries in self._last_lines():
            for entry in entries:
                if best is None or entry.started > best.started:
                    best = entry
            # A call that started later has all its lines after that moment. The margin is for
            # writers that lag.
            if best and self._reached <= best.started + 1:
                margin -= 1
                if not margin:
                    break
        return best

    def active(self, now: float) -> list[Entry]:
        """Oldest first. A live call writes at each heartbeat, so it cannot be further back."""
        found, longest_heartbeat = [], _DEFAULT_HEARTBEAT
        for entries in self._last_lines():
            for entry in entries:
                longest_heartbeat = max(longest_heartbeat, entry.heartbeat_interval or 0)
                if entry.call.active:
                    found.append(entry)
            horizon = now - 2 * longest_heartbeat - _SLACK
            if self._bytes_read >= WINDOW and self._reached < horizon:
                break
        return sorted(found, key=lambda entry: entry.started)
