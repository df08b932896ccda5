"""Finding, hearing and bounding calls without their transport. test_abort.py has aborts."""

import asyncio
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.checks import ends_at
from support.clients import eventually

import httpx_liveness
from httpx_liveness import CallAborted, CallDeadlineExceeded, LivenessTransport, scope, status_of


def test_the_process_lists_and_aborts_the_calls_of_every_transport(provide, make_client):
    provider = provide("unreachable")
    clients = [
        make_client(kind, label=kind, probe_interval=0.05)
        for kind in ("httpx-sync", "httpx2-asyncio")
    ]
    futures = []
    for client in clients:
        futures.append(client.start(provider.url))
        client.wait_for_phase("awaiting_headers")
    eventually(lambda: provider.probes)
    ours = [call for call in httpx_liveness.calls() if call.endpoint.startswith(provider.url)]
    assert [call.label for call in ours] == ["httpx-sync", "httpx2-asyncio"]
    assert httpx_liveness.abort_all("shutting down") >= 2
    assert all("shutting down" in str(future.exception(5)) for future in futures)
    assert httpx_liveness.calls() == []


def test_status_of_proves_that_a_call_was_guarded(provide, connect):
    url, client = provide("healthy").url, connect(label="mine")
    stream = client.open(url)
    assert (status_of(stream.response).label, status_of(stream.response).state) == (
        "mine",
        "active",
    )
    stream.rest()
    assert status_of(stream.response) == client.transport.status()
    assert status_of(connect(stock=True).fetch(url)) is None


def test_a_response_still_pickles(provide, make_client):
    response = make_client().client.get(provide("healthy").url)
    assert pickle.loads(pickle.dumps(response)).content == response.content


def test_a_scope_has_its_own_calls_and_events(provide, connect):
    heard, everything = [], []
    url, job = provide("silence").url, scope(label="job", on_event=heard.append)
    client = connect(on_event=everything.append)
    client.start(url, scope=job), client.start(url)
    client.wait_for_phase("awaiting_headers", 2)
    assert [call.label for call in job.calls()] == ["job"]
    client.close()
    assert [event.type for event in heard] == ["call_started", "call_finished"]
    assert heard == [event for event in everything if event.call.label] and len(everything) == 4


def test_each_hook_of_a_list_hears_every_event(provide, make_client):
    first, last = [], []
    client = make_client(on_event=[first.append, lambda event: 1 / 0, last.append])
    client.fetch(provide("healthy").url)
    client.close()
    assert first == last and len(last) == 3
    for make in (LivenessTransport, scope):
        with pytest.raises(TypeError, match="on_event must be callable"):
            make(on_event=[print, "calls.jsonl"])


def test_total_seconds_is_one_budget_from_the_first_entry(provide, connect):
    provider, client = provide("healthy", "comment_pings"), connect()
    job = scope(total_seconds=1)
    time.sleep(0.1)
    with ends_at(1, CallDeadlineExceeded, "total_seconds=1"):
        client.fetch(provider.url, scope=job)
        client.fetch(provider.url, "GET", scope=job)
    with pytest.raises(CallDeadlineExceeded):
        client.fetch(provider.url, scope=job)
    assert len(provider.requests) == 2


def test_an_inner_scope_cannot_stretch_it(provide, make_client):
    inner = scope(total_seconds=60, max_call_seconds=0)
    with scope(total_seconds=0.2), pytest.raises(CallDeadlineExceeded, match=r"seconds=0\.2"):
        make_client().fetch(provide("silence").url, scope=inner)
    with pytest.raises(ValueError, match="total_seconds"):
        scope(total_seconds=-1)


def test_wrap_carries_a_scope_and_those_around_it_into_a_pool(provide, make_client):
    client, outer = make_client(), scope()
    with outer:
        fetch = scope(label="inner").wrap(client.fetch)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fetch, provide("silence").url)
        assert client.wait_for_phase("awaiting_headers").label == "inner"
        assert outer.abort() == 1 and isinstance(future.exception(5), CallAborted)
        pool.submit(client.fetch, provide("healthy").url).result(5)
    assert client.transport.status().label is None


def test_wrap_covers_the_whole_of_a_coroutine(provide, make_client):
    client = make_client()

    async def later(url):
        await asyncio.sleep(0)
        return status_of(client.fetch(url)).label

    assert asyncio.run(scope(label="job").wrap(later)(provide("healthy").url)) == "job"


def test_the_environment_names_the_ledger_of_a_transport_that_has_none(
    provide, make_client, monkeypatch, tmp_path
):
    monkeypatch.setenv("HTTPX_LIVENESS_LEDGER", str(tmp_path / "default"))
    for label, ledger in (("default", None), ("own", tmp_path / "own")):
        client = make_client(label=label, ledger=ledger)
        client.fetch(provide("healthy").url)
        client.close()
    for label in ("default", "own"):
        lines = (tmp_path / label).read_text().splitlines()
        assert [json.loads(line)["call"]["label"] for line in lines] == [label] * 3
