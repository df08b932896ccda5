"""`status --summary`: the calls in flight and those that have lately ended, as counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .._reporting.tally import has_failed, is_lost, origin_of, outcome_of, rescued_from, spare_of
from .._status import CallStatus
from .._text import counted, printable
from .groups import OTHERS, Name, name_of
from .ledger_reader import Entry
from .output import duration, table, wait_in_words

MOST_ROWS = 100
_ALWAYS_SHOWN = ("active", "waiting", "unsupervised", "ended", "failed")
_COLUMNS = (*_ALWAYS_SHOWN, "rescued", "requests_refused", "hedges_sent", "hedges_won")


class Summary:
    """What `status --summary` counts."""

    def __init__(self, last_lines: Iterable[Entry], now: float) -> None:
        """Of the active calls, the oldest must come first."""
        self._outcomes: Counter[str] = Counter()
        self._total: Counter[str] = Counter()
        self._rows: dict[Name, Counter[str]] = {}
        self._queued: Counter[Name] = Counter()
        self._oldest_queued: dict[Name, CallStatus] = {}
        self._before_heartbeat = 0
        self._oldest_news: float | None = None
        """The longest time since an active call last wrote a line."""
        for entry in last_lines:
            self._add(entry, now)

    def _add(self, entry: Entry, now: float) -> None:
        call = entry.at(now)
        counts = Counter(hedges_sent=call.hedges_sent, hedges_won=int(call.hedge_won))
        counts["requests_refused"] = call.requests_refused
        name = self._name(origin_of(call), call.model)
        if not call.active:
            self._outcomes[outcome_of(call)] += 1
            counts["ended"] += 1
            counts["failed"] += has_failed(call)
            counts["rescued"] += bool(rescued_from(call)) and not is_lost(call, entry.first_call_id)
        elif call.state == "unsupervised":
            counts["unsupervised"] += 1
        else:
            counts["active"] += 1
            counts["waiting"] += entry.is_waiting
            self._before_heartbeat += entry.is_before_heartbeat
            self._oldest_news = max(self._oldest_news or 0.0, now - entry.alive_at)
            if entry.is_in_queue:
                self._queued[name] += 1
                self._oldest_queued.setdefault(name, call)
        self._total.update(counts)
        if not call.active and (spare := spare_of(call)):
            # Each origin answers for its own attempt. If the first had one, that was of no use.
            self._rows[self._name(*spare)].update(ended=1, failed=counts["failed"])
            counts["failed"] = int(call.requests_sent > 1)
        self._rows[name].update(counts)

    def _name(self, origin: str, model: str | None) -> Name:
        """That of their row, which is added if there is room."""
        name = name_of(origin, model)
        if name not in self._rows and len(self._rows) >= MOST_ROWS:
            name = OTHERS
        self._rows.setdefault(name, Counter())
        return name

    def _worst_first(self) -> list[tuple[Name, Counter[str]]]:
        def trouble(name: Name) -> tuple[int, int]:
            row = self._rows[name]
            troubled = row["waiting"] + row["unsupervised"] + row["failed"] + row["rescued"]
            return troubled, row["active"] + row["ended"]

        return [(name, self._rows[name]) for name in sorted(self._rows, key=trouble, reverse=True)]

    def as_json(self) -> dict[str, Any]:
        def counts(row: Counter[str]) -> dict[str, int]:
            return {column: row[column] for column in _COLUMNS}

        return {
            **counts(self._total),
            "before_heartbeat": self._before_heartbeat,
            "oldest_news_seconds": self._oldest_news,
            "queues": [
                {
                    **name._asdict(),
                    "calls": self._queued[name],
                    "waiting_on": oldest.waiting_on,
                    "wait_left_seconds": oldest.wait_left_seconds,
                    "waited_seconds": oldest.waited_seconds,
                }
                for name, oldest in self._oldest_queued.items()
            ],
            "outcomes": dict(self._outcomes.most_common()),
            "groups": [{**name._asdict(), **counts(row)} for name, row in self._worst_first()],
        }

    def as_text(self, period: str) -> str:
        total = self._total
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self._outcomes.most_common())
        lines = [
            f"{total['active']:,} active, of which {total['waiting']:,} waiting; "
            f"{total['unsupervised']:,} unsupervised",
            *self._age(),
            *self._queues(),
            f"{total['ended']:,} ended {period}{': ' * bool(outcomes)}{outcomes}",
        ]
        if self._rows:
            columns = list(_ALWAYS_SHOWN)
            columns += ["rescued"] if total["rescued"] else []
            columns += ["requests_refused"] if total["requests_refused"] else []
            columns += ["hedges_sent", "hedges_won"] if total["hedges_sent"] else []
            rows = [
                [_title(name), *(f"{row[column]:,}" for column in columns)]
                for name, row in self._worst_first()
            ]
            lines += ["", *table([["", *(name.replace("_", " ") for name in columns)], *rows])]
        return "\n".join(lines)

    def _age(self) -> Iterator[str]:
        """Between two heartbeats a call writes nothing, so it may have hung since its last line."""
        if self._oldest_news is not None:
            yield f"  as of each call's last line, which is up to {duration(self._oldest_news)} old"
        if self._before_heartbeat:
            yield f"  {self._before_heartbeat:,} with no heartbeat yet, which may be waiting too"

    def _queues(self) -> Iterator[str]:
        for name, oldest in self._oldest_queued.items():
            yield printable(
                f"{counted(self._queued[name], 'call')} in the queue for {_title(name)}"
                f"{wait_in_words(oldest)}; the oldest has waited {duration(oldest.waited_seconds)}"
            )


def _title(name: Name) -> str:
    return "others" if name == OTHERS else printable(" ".join(filter(None, name)))
