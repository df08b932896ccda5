import dataclasses

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv.attributes import error_attributes, http_attributes, server_attributes
from support.clients import eventually
from support.ledgers import event

from httpx_liveness import StreamStalled
from httpx_liveness.otel import MetricsHook


@pytest.fixture
def reader():
    reader = InMemoryMetricReader()
    reader.hook = MetricsHook(MeterProvider([reader], shutdown_on_exit=False))
    return reader


def points(reader, name):
    data = reader.get_metrics_data()
    metrics = data.resource_metrics[0].scope_metrics[0].metrics if data else []
    return [p for m in metrics if m.name == f"httpx_liveness.{name}" for p in m.data.data_points]


def total(reader, name):
    return sum(point.value for point in points(reader, name))


def test_calls_by_outcome_and_time_to_first_progress(reader, provide, connect):
    provider = provide("healthy", "healthy", "comment_pings")
    client = connect(on_event=reader.hook, stall_timeout=0.5, label="SECRET")
    url = provider.url.replace("//", "//SECRET@") + "/SECRET?SECRET"
    client.fetch(url), client.fetch(url)
    with pytest.raises(StreamStalled):
        client.fetch(url)
    client.close()
    common = {"http.request.method": "POST", "gen_ai.request.model": "m"}
    common |= {"server.address": "127.0.0.1", "server.port": provider._address[1]}
    ended = {**common, "http.response.status_code": 200}
    assert [(dict(point.attributes), point.value) for point in points(reader, "calls")] == [
        ({**ended, "httpx_liveness.outcome": "completed"}, 2),
        ({**ended, "httpx_liveness.outcome": "stalled", "error.type": "stalled"}, 1),
    ]
    [first_progress] = points(reader, "time_to_first_progress")
    assert (dict(first_progress.attributes), first_progress.count) == (common, 2)
    assert "SECRET" not in reader.get_metrics_data().to_json()


def test_time_to_first_output_is_recorded_once_for_a_call_that_had_any(reader):
    reader.hook(event("a", "call_waiting", phase="waiting", first_output_seconds=1.0))
    reader.hook(event("a", "call_waiting"))
    reader.hook(event("a", "call_progressing", first_output_seconds=7.0))
    reader.hook(event("a", "call_finished", first_output_seconds=7.0))
    reader.hook(event("b", "call_finished", state="truncated"))
    reader.hook(event("c", "call_finished", status_code=429, first_output_seconds=1.0))
    [first_output] = points(reader, "time_to_first_output")
    assert (first_output.count, first_output.sum) == (1, 7)
    errors = [point.attributes.get("error.type") for point in points(reader, "calls")]
    assert errors == [None, "truncated", "429"]


def test_a_hedge_counts_once_when_sent_and_once_if_it_wins(reader):
    reader.hook(event("a", "call_hedged", hedges_sent=1))
    assert (total(reader, "hedge.sent"), total(reader, "hedge.won")) == (1, 0)
    reader.hook(event("a", "response_started", hedges_sent=2, hedge_won=True))
    reader.hook(event("a", "call_finished", hedges_sent=2, hedge_won=True))
    reader.hook(event("its call_hedged was dropped", "call_finished", hedges_sent=1))
    reader.hook(event("plain", "call_finished"))
    assert (total(reader, "hedge.sent"), total(reader, "hedge.won")) == (3, 1)


def test_rescues_are_counted_by_cause_and_an_error_behind_a_200_is_an_error(reader):
    for call_id, cause in zip("abcd", ["stalled", "http_529", "stalled", None], strict=True):
        reader.hook(event(call_id, "response_started", rescued_from=cause))
        reader.hook(event(call_id, "call_finished", rescued_from=cause))
    reader.hook(event("e", "call_finished", state="provider_error"))
    rescued = points(reader, "calls.rescued")
    by_cause = {point.attributes["httpx_liveness.rescued_from"]: point.value for point in rescued}
    assert by_cause == {"stalled": 2, "http_529": 1}
    assert points(reader, "calls")[-1].attributes["error.type"] == "provider_error"


def test_every_attribute_is_ours_or_one_of_the_conventions(reader):
    reader.hook(event("a", "call_finished", state="stalled"))
    modules = (error_attributes, gen_ai_attributes, http_attributes, server_attributes)
    known = {value for module in modules for value in vars(module).values() if type(value) is str}
    [point] = points(reader, "calls")
    assert (set(point.attributes) - known, len(point.attributes)) == ({"httpx_liveness.outcome"}, 7)


def test_calls_in_flight_and_waiting(reader, provide, make_client):
    client = make_client(on_event=reader.hook, heartbeat_interval=0.3)
    client.start(provide("comment_pings").url), client.start(provide("endless_drip").url)
    eventually(lambda: (total(reader, "calls.active"), total(reader, "calls.waiting")) == (2, 1))
    client.close()
    assert (total(reader, "calls.active"), total(reader, "calls.waiting")) == (0, 0)


def test_calls_in_a_queue_their_time_there_and_their_refusals(reader):
    def gauges():
        return [total(reader, name) for name in ("calls.queued", "calls.waiting")]

    for call_id in "abc":
        reader.hook(event(call_id, "call_waiting", phase="waiting", requests_refused=1))
    assert (gauges(), total(reader, "requests.refused")) == ([3, 0], 3)
    reader.hook(event("a", "call_progressing", phase="receiving", requests_refused=4))
    reader.hook(event("b", "call_waiting", phase="receiving", requests_refused=1))
    assert gauges() == [1, 1]
    reader.hook(event("a", "call_finished", requests_refused=4, waited_seconds=7.0))
    reader.hook(event("b", "call_finished", requests_refused=1, waited_seconds=1.0))
    reader.hook(
        event("c", "call_finished", phase="waiting", requests_refused=2, waited_seconds=2.0)
    )
    reader.hook(event("never waited", "call_finished"))
    [time_queued] = points(reader, "time_queued")
    assert (time_queued.count, time_queued.sum) == (3, 10)
    assert (gauges(), total(reader, "requests.refused")) == ([0, 0], 7)


def test_no_attribute_is_unbounded(reader, provide, make_client):
    events = []
    client = make_client(on_event=events.append)
    client.fetch(provide("healthy").url)
    client.close()
    for n in range(500):
        changes = {"model": f"m{n}", "method": f"M{n}", "endpoint": f"https://h{n}:{n + 1}/"}
        call = dataclasses.replace(events[-1].call, **changes)
        reader.hook(dataclasses.replace(events[-1], call=call))
    assert (len(points(reader, "calls")), total(reader, "calls")) == (101, 500)
