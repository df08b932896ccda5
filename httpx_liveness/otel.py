"""OpenTelemetry metrics, as an `on_event` hook. Needs the `otel` extra."""

from __future__ import annotations

from urllib.parse import urlsplit

from opentelemetry import metrics

from ._status import CallStatus, Event

__all__ = ["MetricsHook"]

_Attributes = dict[str, "str | int"]

_OTHER = "_OTHER"
_MOST_VALUES = 100
_METHODS = frozenset(
    {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}
)
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 300, 600, 1200, 1800)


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
        self._first_progress = meter.create_histogram(
            "httpx_liveness.time_to_first_progress",
            "s",
            "From the start of a call to its first progress.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._in_flight: dict[str, _Attributes] = {}
        self._waiting_ids: set[str] = set()
        self._timed_ids: set[str] = set()
        self._servers: set[object] = set()
        self._models: set[object] = set()

    def __call__(self, event: Event) -> None:
        call, call_id = event.call, event.call.call_id
        attributes = self._in_flight.get(call_id)
        if attributes is None:  # Not only at `call_started`, which a full queue may have dropped.
            attributes = self._in_flight[call_id] = self._attributes(call)
            self._active.add(1, attributes)
        if event.first_progress_seconds is not None and call_id not in self._timed_ids:
            self._timed_ids.add(call_id)
            self._first_progress.record(event.first_progress_seconds, attributes)
        if event.type == "call_waiting" and call_id not in self._waiting_ids:
            self._waiting_ids.add(call_id)
            self._waiting.add(1, attributes)
        elif event.type in ("call_progressing", "call_finished") and call_id in self._waiting_ids:
            self._waiting_ids.remove(call_id)
            self._waiting.add(-1, attributes)
        if event.type == "call_finished":
            del self._in_flight[call_id]
            self._timed_ids.discard(call_id)
            self._active.add(-1, attributes)
            self._calls.add(1, {**attributes, **_result(call)})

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
