"""Finds the present state of calls in a ledger. It reads from the end, only as far as it must."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import BinaryIO

from .._reporting.tally import has_failed
from .labels import Labels, has_wildcard
from .ledger_reader import Entry, blocks_backwards, parse

WINDOW = 8 * 1024 * 1024
"""Active calls are looked for in at least this much, which finds those that stopped long ago."""
_SLACK = 10.0  # How far the lines of different writers may be out of order, in seconds.
_DEFAULT_HEARTBEAT = 120.0

# Searching a line costs a fraction of parsing it, so only lines that match are parsed.
_ANY_CALL = re.compile(rb'"call_id"')
_IN_QUEUE = re.compile(rb'"waiting"')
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

    def __init__(self, file: BinaryIO, label: str | None, now: float) -> None:
        self._file = file
        self._end = file.seek(0, os.SEEK_END)
        """Later lines are left out, or a call could count both as active and as ended."""
        self._now = now
        self._labels = None if label is None else Labels(label)
        if label and has_wildcard(label) and not any(self._lines(_ANY_CALL, self._labels)):
            self._labels = Labels(label, is_pattern=True)

    def has_calls(self) -> bool:
        """With any label."""
        return any(self._lines(_ANY_CALL, None))

    def newest(self) -> Entry | None:
        """The call that started last."""
        best = None
        for block, entries in self._last_lines():
            for entry in entries:
                if best is None or entry.started > best.started:
                    best = entry
            # A call that started later has all its lines after that moment.
            if best and _ends_before(block, best.started - _SLACK):
                break
        return best and self._with_queue_news(best)

    def active(self) -> list[Entry]:
        """Oldest first.

        A live call writes at each heartbeat, so it cannot be further back than two of those, unless
        it is in a queue. Then it is no further back than the start of that queue's oldest call.
        """
        found, bytes_read = [], 0
        horizon = min(self._now - 2 * _DEFAULT_HEARTBEAT, self._queues[1])
        for block, entries in self._last_lines():
            for entry in entries:
                horizon = min(horizon, self._now - 2 * (entry.heartbeat_interval or 0))
                if entry.call.active:
                    found.append(self._with_queue_news(entry))
            bytes_read += len(block)
            if bytes_read >= WINDOW and _ends_before(block, horizon - _SLACK):
                break
        return sorted(found, key=lambda entry: entry.started)

    @cached_property
    def _queues(self) -> tuple[dict[object, Entry], float]:
        """The latest line of each queue that has lately written, and when its oldest call began.

        The call that speaks for a queue may have any label.
        """
        latest: dict[object, Entry] = {}
        oldest_start = self._now
        for entry in self._lines(_IN_QUEUE, None, self._now - 2 * _DEFAULT_HEARTBEAT):
            if entry.is_in_queue:
                latest.setdefault(entry.queue, entry)
                oldest_start = min(oldest_start, entry.started)
        return latest, oldest_start

    def _with_queue_news(self, entry: Entry) -> Entry:
        has_waited = entry.is_in_queue or entry.call.waited_seconds
        news = self._queues[0].get(entry.queue) if entry.call.active and has_waited else None
        return entry._replace(queue_news=news) if news and news.time > entry.time else entry

    def ended(self, since: float | None) -> Iterator[Entry]:
        """The calls that have ended since then, the last first."""
        return (e for e in self._lines(_ENDED, self._labels, since) if not e.call.active)

    def failed(self) -> Iterator[Entry]:
        """The last first."""
        return (entry for entry in self._lines(_FAILED, self._labels) if has_failed(entry.call))

    def _lines(
        self, sieve: re.Pattern[bytes], labels: Labels | None, since: float | None = None
    ) -> Iterator[Entry]:
        for block in blocks_backwards(self._file, self._end):
            yield from (e for e in _entries(block, sieve, labels) if not since or e.time >= since)
            if since and _ends_before(block, since - _SLACK):
                break

    def _last_lines(self) -> Iterator[tuple[bytes, Iterable[Entry]]]:
        """Each block, with those of its lines that are the last of their call."""
        seen: set[str] = set()
        for block in blocks_backwards(self._file, self._end):
            entries = []
            for entry in _entries(block, _ANY_CALL, self._labels):
                if entry.call.call_id not in seen:
                    seen.add(entry.call.call_id)
                    entries.append(entry)
                if entry.event == "call_started":
                    seen.discard(entry.call.call_id)
            yield block, entries
