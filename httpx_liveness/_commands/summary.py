"""`status --summary`: the calls in flight and those that have lately ended, as counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .._text import printable
from .ledger_reader import Entry
from .output import table
from .tally import OTHERS, Name, name_of, outcome_of

MOST_ROWS = 100
_COLUMNS = ("active", "waiting", "unsupervised", "ended", "failed", "hedges_sent", "hedges_won")


class Summary:
    """What `status --summary` counts."""

    def __init__(self, last_lines: Iterable[Entry], now: float) -> None:
        self._outcomes: Counter[str] = Counter()
        self._rows: dict[Name, Counter[str]] = {}
        for entry in last_lines:
            self._add(entry, now)

    def _add(self, entry: Entry, now: float) -> None:
        call, name = entry.at(now), name_of(entry.call)
        if name not in self._rows and len(self._rows) >= MOST_ROWS:
            name = OTHERS
        row = self._rows.setdefault(name, Counter())
        if not call.active:
            self._outcomes[outcome_of(call)] += 1
            row["ended"] += 1
        elif call.state == "unsupervised":
            row["unsupervised"] += 1
        else:
            row["active"] += 1
            row["waiting"] += entry.is_waiting
        row["failed"] += entry.has_failed
        row["hedges_sent"] += call.hedged
        row["hedges_won"] += call.hedge_won

    def _worst_first(self) -> list[tuple[Name, Counter[str]]]:
        def trouble(name: Name) -> tuple[int, int]:
            row = self._rows[name]
            troubled = row["waiting"] + row["unsupervised"] + row["failed"]
            return troubled, row["active"] + row["ended"]

        return [(name, self._rows[name]) for name in sorted(self._rows, key=trouble, reverse=True)]

    def _total(self) -> Counter[str]:
        return sum(self._rows.values(), Counter())

    def as_json(self) -> dict[str, Any]:
        def counts(row: Counter[str]) -> dict[str, int]:
            return {column: row[column] for column in _COLUMNS}

        return {
            **counts(self._total()),
            "outcomes": dict(self._outcomes.most_common()),
            "groups": [{**name._asdict(), **counts(row)} for name, row in self._worst_first()],
        }

    def as_text(self, period: str) -> str:
        total = self._total()
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self._outcomes.most_common())
        lines = [
            f"{total['active']:,} active, of which {total['waiting']:,} waiting; "
            f"{total['unsupervised']:,} unsupervised",
            f"{total['ended']:,} ended {period}{': ' * bool(outcomes)}{outcomes}",
        ]
        if self._rows:
            columns = [name for name in _COLUMNS if total["hedges_sent"] or "hedges" not in name]
            rows = [
                [_title(name), *(f"{row[column]:,}" for column in columns)]
                for name, row in self._worst_first()
            ]
            lines += ["", *table([["", *(name.replace("_", " ") for name in columns)], *rows])]
        return "\n".join(lines)


def _title(name: Name) -> str:
    return "others" if name == OTHERS else printable(" ".join(filter(None, name)))
