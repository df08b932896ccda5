"""Faults by manner and phase, outages and chosen behaviours, as a stock client sees them."""

import base64
import itertools
import json
import re
import socket
import time

import httpx
import pytest
from support.clients import eventually
from support.progress import CHAT, STREAM_PATHS, speaker, watch

from httpx_liveness.testing import Fault, FaultyProvider

PHASES = ["before_headers", "opening", "reasoning", "text", "tool_call"]
in_each_dialect = pytest.mark.parametrize("path", STREAM_PATHS, ids=lambda path: path[-20:])


@pytest.fixture(scope="module")
def stock():
    with httpx.Client(trust_env=False) as client:
        yield client


def chunks_of(stock, url, streams=True):
    with stock.stream("POST", url, json={"stream": streams}) as response:
        return list(response.iter_raw())


@in_each_dialect
@pytest.mark.parametrize("name", ["healthy", "tool_call"])
def test_a_healthy_answer_is_whole_with_one_frame_in_each_chunk(name, path, provide):
    provider = provide(name)
    with socket.create_connection(provider._address) as sock, sock.makefile("rb") as wire:
        sock.sendall(f"POST {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        list(iter(wire.readline, b"\r\n"))
        chunks = []
        while size := int(wire.readline(), 16):
            chunks.append(wire.read(size + 2)[:-2])
    options = {"path": path, "content_type": speaker(path).content_type, "end": True}
    # An encoded frame has no line end of its own, and a binary one names its kind once.
    marker = {"event-stream": b"\n\n", "eventstream": b":message-type"}
    once = next((mark for kind, mark in marker.items() if kind in options["content_type"]), b"\n")
    assert len(chunks) > 11
    assert {chunk.count(once) for chunk in chunks} == {1}
    assert watch(*chunks, **options).finished


@in_each_dialect
@pytest.mark.parametrize("streams", [True, False])
def test_each_phase_is_further_into_the_same_answer(path, streams, stock):
    def body(behaviour):
        with FaultyProvider(behaviour) as provider:
            return b"".join(chunks_of(stock, provider.url + path, streams))

    whole, cuts = body("tool_call"), [body(Fault("truncation", phase)) for phase in PHASES]
    assert all(whole.startswith(cut) and cut != whole for cut in cuts)
    assert cuts[0] == b""
    if len(speaker(path).blocks) == 3:
        assert len(cuts[1]) < len(cuts[2]) < len(cuts[3]) < len(cuts[4])


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("phase", ["before_headers", "tool_call"])
def test_each_manner_ends_in_its_own_way(phase, streams, provide, stock):
    manners = ["drop", "stall", "loop", "error"]
    url = provide(*(Fault(manner, phase) for manner in manners), interval=0.001).url + CHAT
    with pytest.raises(httpx.RemoteProtocolError):
        chunks_of(stock, url, streams)
    with pytest.raises(httpx.ReadTimeout):
        stock.post(url, json={"stream": streams}, timeout=httpx.Timeout(10, read=0.3))
    with stock.stream("POST", url, json={"stream": streams}) as response:
        start = next(response.iter_raw(60_000 if streams else 2000))
    assert start.count(b'"\\n"' if streams else b"  ") > 100
    response = stock.post(url, json={"stream": streams})
    error = json.loads(response.text.rpartition("data: ")[2])["error"]
    assert (response.status_code, error["type"]) == (200, "server_error")


def test_a_status_has_its_retry_after_and_later_names_the_error(provide, stock):
    faults = Fault(429, retry_after=2), Fault(529, retry_after=0.5), Fault(500), Fault(529, "text")
    url = provide(*faults).url + "/v1/messages"
    responses = [stock.post(url, json={"stream": True}) for _ in faults]
    heads = [(response.status_code, response.headers.get("retry-after")) for response in responses]
    assert heads == [(429, "2"), (529, "0.5"), (500, None), (200, None)]
    assert responses[0].json()["error"]["type"] == "rate_limit_error"
    assert "overloaded_error" in responses[3].text.partition("event: error")[2]


@in_each_dialect
@pytest.mark.parametrize("streams", [True, False])
def test_an_early_finish_gives_half_the_answer_and_its_reason(path, streams, provide, stock):
    url = provide(Fault("finish", "text", finish_reason="abort")).url + path
    body = b"".join(chunks_of(stock, url, streams))
    body += b"".join(map(base64.b64decode, re.findall(rb'"bytes": "(.*?)"', body)))
    assert b"hung" in body and b'"abort"' in body and b"alone" not in body


@pytest.mark.parametrize("behaviour", ["looping_phrase", Fault("phrase_loop", "text")])
def test_a_loop_on_a_phrase_never_repeats_a_token_at_once(behaviour, provide, stock):
    with stock.stream("POST", provide(behaviour, interval=0.001).url + CHAT) as response:
        lines = list(itertools.islice(filter(None, response.iter_lines()), 50, 350))
    words = [json.loads(line[6:])["choices"][0]["delta"]["content"] for line in lines]
    assert len(set(words)) == 3 and words == words[:3] * 100


def test_a_function_picks_each_behaviour_and_ids_count_the_requests(stock):
    with FaultyProvider(
        lambda seen: Fault(503) if b"bad" in seen.body else "tool_call"
    ) as provider:
        bad, good = (stock.post(provider.url, json={"model": name}) for name in ("bad", "good"))
    assert (bad.status_code, bad.headers["request-id"]) == (503, "req_1")
    assert (good.json()["id"], good.headers["x-request-id"]) == ("c2", "req_2")


def test_an_outage_drops_and_refuses_and_then_ends(provide, stock):
    provider = provide("silence_midway", "healthy")
    with stock.stream("POST", provider.url) as response:
        provider.go_down(20)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    with pytest.raises(httpx.ConnectError):
        stock.post(provider.url)
    started = time.monotonic()
    provider.go_down(0.2)

    def answers():
        try:
            return stock.post(provider.url).is_success
        except httpx.ConnectError:
            return False

    eventually(answers)
    assert time.monotonic() - started >= 0.19
    assert len(provider.requests) == 2


def test_it_stops_in_the_middle_of_an_outage():
    with FaultyProvider(lifetime=0.3) as provider:
        provider.go_down(60)
        assert provider.stopped.wait(10)


@pytest.mark.parametrize(
    ("arguments", "retry_after", "message"),
    [
        (["hang"], None, "'hang'.*stall"),
        ([200], None, "200.*400 to 599"),
        (["drop", "answer"], None, "'answer'.*tool_call"),
        (["drop"], 1, "needs a status"),
        ([429, "text"], 1, "before_headers"),
        ([429], -1, "not negative"),
    ],
)
def test_a_bad_fault_is_refused_at_once(arguments, retry_after, message):
    with pytest.raises(ValueError, match=message):
        Fault(*arguments, retry_after=retry_after)
