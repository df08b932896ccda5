"""Refuses calls to an origin and model whose last calls all stalled. The time is passed in."""

from __future__ import annotations

from collections import OrderedDict
from math import inf

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._core.verdicts import Verdict
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock

CAPACITY = 1024
"""Only pairs with a stall on record are kept. Past this many, the least recent is forgotten."""


class _Circuit:
    """One origin and model's run of stalls. Under the breaker's lock."""

    def __init__(self) -> None:
        self.trial: Call | None = None
        # By `first_id`, so that neither an SDK's retry nor an end that is reported twice counts.
        self._stalled: set[str] = set()
        self._stalled_at = -inf
        self._trial_at = -inf

    def count_stall(self, call: Call, now: float) -> None:
        if len(self._stalled) < max(CAPACITY, call.limits.breaker_threshold):
            self._stalled.add(call.first_id)
        self._stalled_at = now

    def end_trial(self) -> None:
        self.trial = None

    def refusal(self, call: Call, now: float) -> Verdict | None:
        limits = call.limits
        if len(self._stalled) < limits.breaker_threshold:
            return None
        # A trial holds the others back for one cooldown, so it cannot wedge the breaker.
        since = max(self._stalled_at, self._trial_at if self.trial else -inf)
        wait = since + limits.breaker_cooldown - now
        if 0 < wait < inf:
            return verdicts.circuit_open(call.info.host, limits.breaker_threshold, wait)
        self.trial, self._trial_at = call, now
        return None


def _is_as_asked(call: Call, attempt: Attempt) -> bool:
    """An attempt at the spare says nothing of the origin and model that the call asked for."""
    return (call.info.origin, call.info.model) == (attempt.info.origin, attempt.info.model)


def _has_answered(call: Call, *, is_complete: bool = False) -> bool:
    has_output = is_complete or call.attempt.progress.first_output is not None
    return has_output and _is_as_asked(call, call.attempt)


def _has_stalled(call: Call, verdict: Verdict) -> bool:
    if _is_as_asked(call, call.attempt):
        return verdict.outcome == "stalled"
    own = (attempt.verdict for attempt in call.attempts if _is_as_asked(call, attempt))
    return any(one and one.outcome == "stalled" for one in own)


class Breaker:
    """One transport's circuits, for any thread, under one lock."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        self._circuits: OrderedDict[tuple[str, str | None], _Circuit] = OrderedDict()

    def refusal(self, call: Call, now: float) -> Verdict | None:
        key = (call.info.origin, call.info.model)
        if (circuit := self._circuits.get(key)) is None:
            return None
        with self._lock:
            circuit = self._circuits.pop(key, None)
            if circuit is None or (circuit.trial and _has_answered(circuit.trial)):
                return None
            self._circuits[key] = circuit
            return circuit.refusal(call, now)

    def record(self, call: Call, verdict: Verdict, now: float) -> None:
        """A call has ended, or with `enforce=False` would have."""
        if not self._circuits and call.limits.breaker_threshold == inf:
            return
        key, has_stalled = (call.info.origin, call.info.model), _has_stalled(call, verdict)
        if not has_stalled and key not in self._circuits:
            return
        was_alive = _has_answered(call, is_complete=verdict.outcome == "completed")
        with self._lock:
            circuit = self._circuits.get(key)
            was_trial = circuit is not None and circuit.trial is call
            if circuit and was_trial:
                circuit.end_trial()
            if was_alive and (was_trial or not has_stalled):
                self._circuits.pop(key, None)
            if has_stalled and call.limits.breaker_threshold < inf:
                circuit = self._circuits[key] = self._circuits.pop(key, _Circuit())
                circuit.count_stall(call, now)
                if len(self._circuits) > CAPACITY:
                    self._circuits.popitem(last=False)
