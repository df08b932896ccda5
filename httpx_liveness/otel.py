"""OpenTelemetry metrics, as an `on_event` hook. Needs the `otel` extra."""

from __future__ import annotations

from dataclasses import dataclass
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
    waiting: bool = False
    queued: bool = False
    refused: int = 0
    first_progress: bool = False
    first_output: bool = False
    hedged: bool = False
    hedge_won: bool = False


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
        recorded = self._in_flight.get(call.call_id)
        if recorded is None:  # Not only at `call_started`, which a full queue may have dropped.
            recorded = self._in_flight[call.call_id] = _Recorded(self._attributes(call))
            self._active.add(1, recorded.attributes)
        attributes = recorded.attributes
        if event.first_progress_seconds is not None and not recorded.first_progress:
            recorded.first_progress = True
            self._first_progress.record(event.first_progress_seconds, attributes)
        if call.first_output_seconds is not None and not recorded.first_output:
            recorded.first_output = True
            self._first_output.record(call.first_output_seconds, attributes)
        if call.hedged and not recorded.hedged:
            recorded.hedged = True
            self._hedges_sent.add(1, attributes)
        if call.hedge_won and not recorded.hedge_won:
            recorded.hedge_won = True
            self._hedges_won.add(1, attributes)
        if call.requests_refused > recorded.refused:
            self._refused.add(call.requests_refused - recorded.refused, attributes)
            recorded.refused = call.requests_refused
        is_queued = call.active and call.phase == "waiting"
        if is_queued != recorded.queued:
            recorded.queued = is_queued
            self._queued.add(1 if is_queued else -1, attributes)
        if event.type in ("call_waiting", "call_progressing", "call_finished"):
            is_waiting = event.type == "call_waiting" and not is_queued
            if is_waiting != recorded.waiting:
                recorded.waiting = is_waiting
                self._waiting.add(1 if is_waiting else -1, attributes)
        if event.type == "call_finished":
            if call.waited_seconds:
                self._time_queued.record(call.waited_seconds, attributes)
            del self._in_flight[call.call_id]
            self._active.add(-1, attributes)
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
