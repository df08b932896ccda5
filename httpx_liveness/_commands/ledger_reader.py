"""Reads a ledger's lines, from its start or from its end."""

from __future__ import annotations

import codecs
import dataclasses
import json
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, get_args, get_type_hints

from .._reporting.ledger import VERSION, WAITING_INTERVAL
from .._reporting.tally import origin_of
from .._status import CallStatus

_BLOCK = 256 * 1024
_LONGEST_LINE = 1024 * 1024

MOST_IN_FLIGHT = 50_000
_LONGEST_KEPT_LINE = 2048

IN_FLIGHT = "in_flight"
"""Stands for the event of a call's last line, if the file ends before the call does."""

_LINE_START = re.compile(rb'\{\s*"v"\s*:')
_CALL_ID = re.compile(rb'"call_id"\s*:\s*"([^"]*)"')
_COUNTED_EVENTS = ("call_finished", "limit_exceeded")
_MAY_BE_COUNTED = re.compile("|".join(_COUNTED_EVENTS).encode())


def _json_type(hint: object) -> tuple[type, bool]:
    """The type that a field of `CallStatus` has in a line, and whether it may be null."""
    options = (hint, *get_args(hint))
    return next((t for t in (bool, int, float) if t in options), str), type(None) in options


_FIELDS = {name: _json_type(hint) for name, hint in get_type_hints(CallStatus).items()}
# For the fields that the lines of earlier releases lack.
_DEFAULTS = {
    field.name: field.default
    for field in dataclasses.fields(CallStatus)
    if field.default is not dataclasses.MISSING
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
    queue_news: Entry | None = None
    """For a call that has waited, a later line of a waiting call in the same `queue`."""

    @property
    def started(self) -> float:
        return self.time - self.call.elapsed_seconds

    @property
    def queue(self) -> tuple[str, str, str | None]:
        """The calls of one process to one origin and model wait together."""
        return str(self.pid), origin_of(self.call), self.call.model

    @property
    def is_in_queue(self) -> bool:
        return self.call.active and self.call.phase == "waiting"

    @property
    def alive_at(self) -> float:
        """When its process was last known to be alive."""
        return (self.queue_news or self).time

    @property
    def is_before_heartbeat(self) -> bool:
        """Whether the line says only that a call is under way, and nothing of how it goes."""
        has_left_queue = self.event == "call_progressing" and self.detail is not None
        has_begun = self.event in ("call_started", "response_started") or has_left_queue
        return self.call.active and has_begun and not self.is_in_queue

    @property
    def is_waiting(self) -> bool:
        """Whether the line says that an active call is not making progress."""
        is_moving = self.is_before_heartbeat or self.event == "call_progressing"
        return self.call.active and not is_moving

    def at(self, now: float) -> CallStatus:
        """The call with its times brought up to `now`."""
        call, age = self.call, max(0.0, now - self.time)
        if not call.active:
            return call
        running = ("waited_seconds",) if self.is_in_queue else ("idle_seconds", "silent_seconds")
        changes: dict[str, Any] = {
            name: getattr(call, name) + age for name in ("elapsed_seconds", *running)
        }
        if call.next_probe_seconds is not None:
            changes["next_probe_seconds"] = max(0.0, call.next_probe_seconds - age)
        interval = self.heartbeat_interval
        if self.is_in_queue:
            # Once the wait that this line tells of is over, the queue's later line knows better.
            news = self if self._wait_left(now) else self.queue_news or self
            changes["waiting_on"] = news.call.waiting_on or call.waiting_on
            changes["wait_left_seconds"] = news._wait_left(now)
        if interval and (self.is_in_queue or self.queue_news):
            interval = max(interval, WAITING_INTERVAL)
        if interval and now - self.alive_at > 2 * interval + min(1.0, interval / 2):
            changes |= {"state": "unsupervised", "probe_active": False, "next_probe_seconds": None}
        return dataclasses.replace(call, **changes)

    def _wait_left(self, now: float) -> float | None:
        left = (self.call.wait_left_seconds or 0.0) - max(0.0, now - self.time)
        return left if left > 0 else None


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
    for name, (kind, is_nullable) in _FIELDS.items():
        value = written.get(name)
        if kind is int and type(value) is float and value.is_integer():  # To JSON, 1.0 is 1.
            value = int(value)
        if not (is_nullable if value is None else _is(value, kind)):
            return None
        call[name] = value
    if "requests_sent" not in record["call"]:
        call["requests_sent"] += call["hedged"]
    call["hedges_sent"] = call["hedges_sent"] or int(call["hedged"])  # Older lines have no count.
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
        is_from_0_1_0="first_output_seconds" not in record["call"],
    )


def parse(line: bytes) -> Entry | None:
    record = _record(line)
    return _entry(record) if record else None


def _lines_forwards(file: BinaryIO, on_progress: Callable[[int], None]) -> Iterator[bytes]:
    done, rest = 0, b""
    while (block := file.read(_BLOCK)) or rest:
        done += len(block)
        on_progress(done)
        lines = (rest + block).splitlines(keepends=True)
        rest = lines.pop()[-_LONGEST_LINE:] if block else b""
        yield from lines


def read_forwards(file: BinaryIO, on_progress: Callable[[int], None]) -> Iterator[Entry | None]:
    """Each call's end and each exceeded limit, and then each call that is still `IN_FLIGHT`.

    None stands for a line that seems to be one of the first two, but cannot be read. `on_progress`
    is told the bytes read. `file` may be a pipe.
    """
    # Most lines are overtaken by their call's next one, so they are kept without being parsed.
    last_lines: OrderedDict[str, bytes] = OrderedDict()
    for line in _lines_forwards(file, on_progress):
        if len(line) <= _LONGEST_KEPT_LINE and (found := _CALL_ID.search(line)):
            last_lines[found[1].decode(errors="replace")] = line
            if len(last_lines) > MOST_IN_FLIGHT:
                last_lines.popitem(last=False)
        if _MAY_BE_COUNTED.search(line):
            entry = parse(line)
            if entry and not entry.call.active:
                last_lines.pop(entry.call.call_id, None)
            if entry is None or entry.event in _COUNTED_EVENTS:
                yield entry
    for call_id, line in last_lines.items():
        # Ledgers from before 0.4.0 keep the counts that their own release gave.
        entry = parse(line) if b'"requests_refused"' in line else None
        if entry and entry.call.call_id == call_id:  # A torn line may begin with another's id.
            yield entry._replace(event=IN_FLIGHT)


def blocks_backwards(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Runs of the lines before `end`, last first. Of an overlong line only the ends are kept."""
    rest = b""
    while end:
        start = file.seek(max(0, end - _BLOCK))
        block = file.read(end - start) + rest
        if start:  # The block's first line may begin further back, so it waits for the next block.
            rest, _, block = block.partition(b"\n")
        end, rest = start, rest[-_LONGEST_LINE:]
        yield block
