"""Adds up a ledger's calls by origin and model, in memory that does not grow with the ledger."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict
from typing import NamedTuple

from .._reporting.tally import (
    Chains,
    Tally,
    has_failed,
    origin_of,
    outcome_of,
    rescued_from,
    spare_of,
)
from .._settings import Settings
from .._status import CallStatus
from .histogram import Histogram
from .ledger_reader import IN_FLIGHT, MOST_IN_FLIGHT, Entry

MOST_GROUPS = 2000
_LONGEST_NAME = 300  # No host name is longer, and the transport cuts a model's name before that.


class Name(NamedTuple):
    """What calls are grouped by."""

    origin: str | None
    model: str | None


OTHERS = Name(None, None)
"""The calls for which there is no room in a group of their own."""


def name_of(origin: str, model: str | None) -> Name:
    is_too_long = max(len(origin), len(model or "")) > _LONGEST_NAME
    return OTHERS if is_too_long else Name(origin, model)


def _succeeded(call: CallStatus) -> bool:
    return call.state == "completed" and 200 <= (call.status_code or 0) < 300


class Group:
    """The calls to one origin and model."""

    def __init__(self) -> None:
        self.tally = Tally()
        """Of the calls that the program sent here, whoever answered them."""
        self.outcomes: Counter[str] = Counter()
        """What this origin made of each call, retry and redirect."""
        self.served_as_spare = 0
        self.http_errors = 0
        self.hedges_sent = 0
        self.hedges_won = 0
        self.from_0_1_0 = 0
        self.has_get = False
        self.exceeded: Counter[str] = Counter()
        """By setting: the calls that it would have ended, had it been enforced."""
        self.exceeded_but_succeeded: Counter[str] = Counter()
        self.first_progress = Histogram()
        self.first_output = Histogram()
        self.longest_idle = Histogram()

    def add_response(self, call: CallStatus) -> None:
        """The call ended with this origin's response, or with none."""
        self.outcomes[outcome_of(call)] += 1
        self.http_errors += (call.status_code or 0) >= 400

    def add_replaced(self, call: CallStatus) -> None:
        """The caller got a spare's response in the place of this origin's."""
        if call.requests_sent < 2:  # This origin's queue was paused, so it was never asked.
            return
        cause = "other" if has_failed(call) else rescued_from(call) or "other"
        self.outcomes[cause] += 1
        self.http_errors += cause.startswith("http_")

    def add_ended(self, entry: Entry, exceeded: frozenset[str]) -> None:
        """The program sent the call here."""
        call = entry.call
        self.hedges_sent += call.hedges_sent
        self.hedges_won += call.hedge_won
        self.from_0_1_0 += entry.is_from_0_1_0
        self.has_get |= call.method == "GET"
        if not _succeeded(call):
            return
        if exceeded:
            self.exceeded_but_succeeded.update(exceeded)
        # The times of other calls include the wait for a rescue, or for their turn in a queue.
        if not (rescued_from(call) or call.waited_seconds):
            self.first_progress.add(entry.first_progress_seconds)
            self.first_output.add(call.first_output_seconds)
            self.longest_idle.add(call.longest_idle_seconds)


class Groups:
    """The figures of a ledger's calls, by group."""

    def __init__(self) -> None:
        self.by_name: dict[Name, Group] = {}
        self.skipped_lines = 0
        self.partly_counted: set[str | None] = set()
        """Models that have a group, and also calls among `OTHERS`."""
        self._chains = Chains()
        self._models: set[str | None] = set()
        self._overdue: OrderedDict[int, frozenset[str]] = OrderedDict()
        """By the hash of its id: the limits that a call has exceeded, until it ends."""

    def add(self, entry: Entry | None) -> None:
        """It takes what `read_forwards` yields, in that order."""
        if entry is None:
            self.skipped_lines += 1
            return
        call = entry.call
        group, key = self._group(origin_of(call), call.model), hash(call.call_id)
        exceeded = self._overdue.pop(key, frozenset())
        if entry.event == IN_FLIGHT:
            self._chains.add(call, entry.first_call_id, group.tally)
            return
        if entry.event == "call_finished":
            self._chains.add(call, entry.first_call_id, group.tally)
            group.add_ended(entry, exceeded)
            if spare := spare_of(call):
                group.add_replaced(call)
                group = self._group(*spare)
                group.served_as_spare += 1
            group.add_response(call)
            return
        setting = _setting(entry.detail or "")
        if setting not in exceeded:
            group.exceeded[setting] += 1
        self._overdue[key] = exceeded | {setting}
        if len(self._overdue) > MOST_IN_FLIGHT:
            self._overdue.popitem(last=False)

    def _group(self, origin: str, model: str | None) -> Group:
        name = name_of(origin, model)
        if name not in self.by_name and len(self.by_name) >= MOST_GROUPS:
            name = OTHERS
        if name != OTHERS:
            self._models.add(model)
        elif model in self._models:
            self.partly_counted.add(model)
        if name not in self.by_name:
            self.by_name[name] = Group()
        return self.by_name[name]


def _setting(verdict: str) -> str:
    """A verdict's message ends in `(setting=value)`."""
    name = verdict.rpartition("(")[2].partition("=")[0]
    return sys.intern(name) if name in Settings.__annotations__ else "other"
