"""Finds the present state of calls in a ledger. It reads from the end, only as far as it must."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from .._reporting.tally import has_failed
from .labels import Labels, has_wildcard
from .ledger_reader import Entry, blocks_backwards, parse

WINDOW = 8 * 1024 * 1024
"""Active calls are looked for in at least this much, which finds those that stopped long ago."""
_SLACK = 10.0  # How far the lines of different writers may be out of order, in seconds.
_MARGIN_BLOCKS = 4
_DEFAULT_HEARTBEAT = 120.0

# Each rules lines out for a fraction of the cost of parsing them.
_ANY_CALL = re.compile(rb'"call_id"')
_ENDED = re.compile(rb"call_finished")
_FAILED = re.compile(rb'"stat(?:e"\s*:\s*"(?!active"|completed"|closed")|us_code"\s*:\s*[4-9])')


def _entries(block: bytes, sieve: re.Pattern[bytes], labels: Labels | None) -> Iterator[Entry]:
    """Last first."""
    if (labels and not labels.occur_in(block)) or not sieve.search(block):
        return
    for line in filter(sieve.search, reversed(block.splitlines())):
        entry = parse(line) if labels is None or labels.occur_in(line) else None
        if entry and (labels is None or entry.call.label in labels):
            yield entry


def _ends_before(block: bytes, time: float) -> bool:
    last = next(_entries(block, _ANY_CALL, None), None)
    return last is not None and last.time <= time


class Scan:
    """Questions to a ledger, about all its calls or those with a label.

    `label` is an `fnmatch` pattern only if no call has that very label, since a label may well
    hold brackets or a star.
    """

    def __init__(self, file: BinaryIO, label: str | None) -> None:
        self._file = file
        self._labels = None if label is None else Labels(label)
        if label and has_wildcard(label) and not any(self._lines(_ANY_CALL, self._labels)):
            self._labels = Labels(label, is_pattern=True)

    def has_calls(self) -> bool:
        """With any label."""
        return any(self._lines(_ANY_CALL, None))

    def newest(self) -> Entry | None:
        """The call that started last."""
        best, margin = None, _MARGIN_BLOCKS
        for block, entries in self._last_lines():
            for entry in entries:
                if best is None or entry.started > best.started:
                    best = entry
            # A call that started later has all its lines after that moment. The margin is for
            # writers that lag.
            if best and _ends_before(block, best.started + 1):
                margin -= 1
                if not margin:
                    break
        return best

    def active(self, now: float) -> list[Entry]:
        """Oldest first. A live call writes at each heartbeat, so it cannot be further back."""
        found, longest_heartbeat, bytes_read = [], _DEFAULT_HEARTBEAT, 0
        for block, entries in self._last_lines():
            for entry in entries:
                longest_heartbeat = max(longest_heartbeat, entry.heartbeat_interval or 0)
                if entry.call.active:
                    found.append(entry)
            bytes_read += len(block)
            if bytes_read >= WINDOW and _ends_before(block, now - 2 * longest_heartbeat - _SLACK):
                break
        return sorted(found, key=lambda entry: entry.started)

    def ended(self, since: float) -> Iterator[Entry]:
        """The calls that have ended since then, the last first."""
        for block in blocks_backwards(self._file):
            for entry in _entries(block, _ENDED, self._labels):
                if not entry.call.active and entry.time >= since:
                    yield entry
            if _ends_before(block, since - _SLACK):
                break

    def failed(self) -> Iterator[Entry]:
        """The last first."""
        return (entry for entry in self._lines(_FAILED, self._labels) if has_failed(entry.call))

    def _lines(self, sieve: re.Pattern[bytes], labels: Labels | None) -> Iterator[Entry]:
        for block in blocks_backwards(self._file):
            yield from _entries(block, sieve, labels)

    def _last_lines(self) -> Iterator[tuple[bytes, Iterable[Entry]]]:
        """Each block, with those of its lines that are the last of their call."""
        seen: set[str] = set()
        for block in blocks_backwards(self._file):
            entries = []
            for entry in _entries(block, _ANY_CALL, self._labels):
                if entry.call.call_id not in seen:
                    seen.add(entry.call.call_id)
                    entries.append(entry)
                if entry.event == "call_started":
                    seen.discard(entry.call.call_id)
            yield block, entries
