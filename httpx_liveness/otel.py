"""OpenTelemetry metrics, as an `on_event` hook. Needs the `otel` extra."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from opentelemetry import metrics

from ._status import CallStatus, Event

__all__ = ["MetricsHook"]

_Attributes = dict[str, str | int]

_OTHER = "_OTHER"
_MOST_VALUES = 100
_METHODS = frozenset(
    {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}
)
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 300, 600, 1200, 1800)


@dataclass
class _Recorded:
    """What the metrics already hold of a call in flight. Each of its events repeats the facts."""

    attributes: _Attributes
    amounts: Counter[object] = field(default_factory=Counter)
    """What the call has added to each counter, and 1 for each histogram that has its time."""


class MetricsHook:
    """Pass one as `on_event`. Any number of transports can share it.

    Without `meter_provider` it records to the global one.
    """

    def __init__(self, meter_provider: metrics.MeterProvider | None = None) -> None:
        meter = metrics.get_meter("httpx_liveness", meter_provider=meter_provider)
        self._calls = meter.create_counter(
            "httpx_liveness.calls", "{call}", "Calls that have ended, by outcome."
        )
        self._active = meter.create_up_down_counter(
            "httpx_liveness.calls.active", "{call}", "Calls in flight."
        )
        self._waiting = meter.create_up_down_counter(
            "httpx_liveness.calls.waiting", "{call}", "Calls whose last heartbeat saw no progress."
        )
        self._queued = meter.create_up_down_counter(
            "httpx_liveness.calls.queued", "{call}", "Calls that wait for their turn to be sent."
        )
        self._time_queued = meter.create_histogram(
            "httpx_liveness.time_queued",
            "s",
            "All the time that a call waited for its turn, if it did.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._refused = meter.create_counter(
            "httpx_liveness.requests.refused", "{request}", "Requests that were turned away."
        )
        self._first_progress = meter.create_histogram(
            "httpx_liveness.time_to_first_progress",
            "s",
            "From the start of a call to its first progress.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._first_output = meter.create_histogram(
            "httpx_liveness.time_to_first_output",
            "s",
            "From the start of a call to its first output, which an opening frame is not.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._hedges_sent = meter.create_counter(
            "httpx_liveness.hedge.sent", "{hedge}", "Second attempts sent beside a first."
        )
        self._hedges_won = meter.create_counter(
            "httpx_liveness.hedge.won", "{hedge}", "Hedges whose answer the caller got."
        )
        self._rescued = meter.create_counter(
            "httpx_liveness.calls.rescued",
            "{call}",
            "Calls that succeeded with a later attempt, by what went wrong with the first.",
        )
        self._in_flight: dict[str, _Recorded] = {}
        self._servers: set[object] = set()
        self._models: set[object] = set()

    def __call__(self, event: Event) -> None:
        call = event.call
        if call.call_id not in self._in_flight:  # Its `call_started` may have been dropped.
            self._in_flight[call.call_id] = _Recorded(self._attributes(call))
        recorded = self._in_flight[call.call_id]
        attributes = recorded.attributes

        totals = {
            self._refused: call.requests_refused,
            self._hedges_sent: call.hedges_sent,
            self._hedges_won: call.hedge_won,
        }
        # Events from two threads can arrive out of order, and a total must never fall.
        amounts: dict[metrics.Counter | metrics.UpDownCounter, int] = {
            counter: max(total, recorded.amounts[counter]) for counter, total in totals.items()
        }
        is_queued = call.active and call.phase == "waiting"
        amounts |= {self._active: call.active, self._queued: is_queued}
        if event.type in ("call_waiting", "call_progressing", "call_finished"):
            amounts[self._waiting] = event.type == "call_waiting" and not is_queued
        for counter, amount in amounts.items():
            if change := amount - recorded.amounts[counter]:
                recorded.amounts[counter] = amount
                counter.add(change, attributes)

        times = {self._time_queued: None if call.active else call.waited_seconds or None}
        # The body of an error is no answer, and a call that waits shows its failed attempt's times.
        if not is_queued and (call.status_code or 0) < 400:
            times[self._first_progress] = event.first_progress_seconds
            times[self._first_output] = call.first_output_seconds
        for histogram, seconds in times.items():
            if seconds is not None and not recorded.amounts[histogram]:
                recorded.amounts[histogram] = 1
                histogram.record(seconds, attributes)

        if event.type == "call_finished":
            del self._in_flight[call.call_id]
            self._calls.add(1, {**attributes, **_result(call)})
            if cause := call.rescued_from:
                self._rescued.add(1, {**attributes, "httpx_liveness.rescued_from": cause})

    def _attributes(self, call: CallStatus) -> _Attributes:
        url = urlsplit(call.endpoint)
        server = (url.hostname or "", url.port or (443 if url.scheme in ("https", "wss") else 80))
        attributes: _Attributes = {
            "http.request.method": call.method if call.method in _METHODS else _OTHER,
            "server.address": _OTHER,
        }
        if _admit(self._servers, server):
            attributes["server.address"], attributes["server.port"] = server
        if call.model is not None:
            is_known = _admit(self._models, call.model)
            attributes["gen_ai.request.model"] = call.model if is_known else _OTHER
        return attributes


def _admit(known: set[object], value: object) -> bool:
    """Each value is a time series for ever, so only the first hundred get their own."""
    if len(known) < _MOST_VALUES:
        known.add(value)
    return value in known


def _result(call: CallStatus) -> _Attributes:
    result: _Attributes = {"httpx_liveness.outcome": call.state}
    if call.status_code is not None:
        result["http.response.status_code"] = call.status_code
    if call.state not in ("completed", "closed"):
        result["error.type"] = call.state
    elif call.status_code is not None and call.status_code >= 400:
        result["error.type"] = str(call.status_code)
    return result
