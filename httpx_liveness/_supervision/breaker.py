"""Refuses calls to an origin and model whose last calls all stalled. The time is passed in."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from math import inf

from .._process import reset_after_fork
from . import verdicts
from .call import Call
from .verdicts import Verdict

CAPACITY = 1024
"""Only pairs with a stall on record are kept. Past this many, the least recent is forgotten."""


class _Circuit:
    def __init__(self) -> None:
        self.stalls = 0
        self.stalled_at = -inf
        self.trial: Call | None = None
        self.trial_at = -inf


class Breaker:
    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._ended: deque[tuple[Call, float, bool]] = deque()
        self._circuits: OrderedDict[tuple[str, str | None], _Circuit] = OrderedDict()

    def refusal(self, call: Call, now: float) -> Verdict | None:
        if self.is_empty:
            return None
        key, limits = (call.subject.origin, call.subject.model), call.limits
        circuit = self._circuits.get(key)
        if trial := circuit and circuit.trial:
            trial.catch_up()
        with self._lock:
            self._count_ended()
            circuit = self._circuits.get(key)
            if circuit is None:
                return None
            if circuit.trial and circuit.trial.has_progressed:
                del self._circuits[key]
                return None
            if circuit.stalls < limits.breaker_threshold:
                return None
            self._circuits.move_to_end(key)
            # A trial holds the others back for one cooldown, so it cannot wedge the breaker.
            since = max(circuit.stalled_at, circuit.trial_at if circuit.trial else -inf)
            wait = since + limits.breaker_cooldown - now
            if 0 < wait < inf:
                return verdicts.circuit_open(call.subject.host, limits.breaker_threshold, wait)
            circuit.trial, circuit.trial_at = call, now
            return None

    @property
    def is_empty(self) -> bool:
        return not (self._ended or self._circuits or self._lock.locked())

    def record(self, call: Call, now: float, *, counted_before: bool) -> None:
        """A call has ended. `counted_before` marks an SDK's retry of a call that stalled."""
        self._ended.append((call, now, counted_before))
        if self._lock.acquire(blocking=False):  # Otherwise the next to take it will count this.
            try:
                self._count_ended()
            finally:
                self._lock.release()

    def _count_ended(self) -> None:
        while self._ended:
            self._count(*self._ended.popleft())

    def _count(self, call: Call, now: float, counted_before: bool) -> None:
        assert call.verdict is not None
        key, outcome = (call.subject.origin, call.subject.model), call.verdict.outcome
        circuit = self._circuits.get(key)
        was_trial = circuit is not None and circuit.trial is call
        if circuit and was_trial:
            circuit.trial = None
        if (outcome == "completed" or call.has_progressed) and (was_trial or outcome != "stalled"):
            self._circuits.pop(key, None)
        if outcome != "stalled" or call.limits.breaker_threshold == inf:
            return
        circuit = self._circuits.setdefault(key, _Circuit())
        self._circuits.move_to_end(key)
        circuit.stalls = max(1, circuit.stalls + (not counted_before))
        circuit.stalled_at = now
        if len(self._circuits) > CAPACITY:
            self._circuits.popitem(last=False)
