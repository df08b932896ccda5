"""`RateLimit`: its arithmetic with the time passed in, and its refusals on the wire."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.clients import eventually
from support.progress import CHAT, CONVERSE, STREAM_PATHS

from httpx_liveness.testing import Fault, RateLimit
from httpx_liveness.testing._rate_limit import Limiter

SERVED = "served"


@pytest.fixture(scope="module")
def stock():
    with httpx.Client(trust_env=False) as client:
        yield client


def hints(limit, *arrivals):
    """For each pair of a time and a number of tokens."""
    limiter = Limiter(limit)
    refusals = [limiter.check(b"word" * tokens, 0, time) for time, tokens in arrivals]
    return [refusal.wait if refusal else SERVED for refusal in refusals]


def test_a_hint_says_when_the_window_has_room():
    arrivals = [(time, 1) for time in (0, 10, 20, 59, 60, 61)]
    assert hints(RateLimit(requests=2), *arrivals) == [SERVED, SERVED, 40, 1, SERVED, 9]
    assert hints(RateLimit(requests=2, hint=False), *arrivals)[2:5] == [None, None, SERVED]


def test_refusals_that_count_put_off_the_next_answer():
    arrivals = [(time, 1) for time in (0, 10, 20, 60, 80)]
    limit = RateLimit(requests=2, counts_refusals=True)
    assert hints(limit, *arrivals) == [SERVED, SERVED, 50, 20, SERVED]


def test_a_small_request_passes_where_a_large_one_waits():
    arrivals = [(0, 40), (10, 50), (20, 60), (20, 10), (70, 60)]
    assert hints(RateLimit(tokens=100), *arrivals) == [SERVED, SERVED, 50, SERVED, SERVED]


def test_a_request_larger_than_the_whole_limit_is_told_so(provide, stock):
    response = stock.post(
        provide("healthy", limit=RateLimit(tokens=10)).url + CHAT, content=b"word" * 11
    )
    assert response.status_code == 429 and "retry-after" not in response.headers
    assert response.json()["error"]["message"] == "Request too large: Limit 10, Requested 11."


@pytest.mark.parametrize("path", STREAM_PATHS, ids=lambda path: path[-20:])
@pytest.mark.parametrize("hint", [True, False])
def test_each_dialect_refuses_and_hints_in_one_place(path, hint, provide, stock):
    provider = provide("healthy", limit=RateLimit(requests=1, hint=hint))
    served, refused = (stock.post(provider.url + path, json={}) for _ in range(2))
    assert (served.status_code, refused.status_code) == (200, 429)
    assert "Rate limit" in refused.text and provider.refused == provider.requests[1:]
    in_body = "generatecontent" in path.lower()
    assert ("retryDelay" in refused.text) == (hint and in_body)
    assert ("retry-after" in refused.headers) == (hint and not in_body)


def test_a_refusal_has_its_providers_names(provide, stock):
    url = provide("healthy", limit=RateLimit(requests=1)).url
    paths = [CHAT, CHAT, "/v1/messages", "/models/m:generateContent", CONVERSE]
    _, chat, messages, gemini, bedrock = (stock.post(url + path, json={}) for path in paths)
    assert chat.json()["error"]["type"] == "rate_limit_exceeded"
    assert 30_000 < int(chat.headers["retry-after-ms"]) <= 1000 * int(chat.headers["retry-after"])
    assert messages.json()["error"]["type"] == "rate_limit_error"
    assert gemini.json()["error"]["status"] == "RESOURCE_EXHAUSTED"
    assert 30 < float(gemini.json()["error"]["details"][0]["retryDelay"].removesuffix("s")) <= 60
    assert bedrock.headers["x-amzn-errortype"] == "ThrottlingException"


def test_a_call_is_in_flight_until_its_client_goes(provide, stock):
    provider = provide("silence_midway", Fault(503), "healthy", limit=RateLimit(in_flight=1))
    with stock.stream("POST", provider.url):
        assert stock.post(provider.url).status_code == 429
    eventually(provider.requests[0].disconnected.is_set)
    assert stock.post(provider.url).status_code == 503  # The refusal used up no behaviour.


@pytest.mark.parametrize("behaviour", ["healthy", "tool_call"])
def test_a_client_that_keeps_to_the_calls_in_flight_is_never_refused(behaviour, provide):
    provider = provide(behaviour, limit=RateLimit(in_flight=4))

    def call(number):
        with socket.create_connection(provider._address) as sock, sock.makefile("rb") as wire:
            sock.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n")
            if b"200" in wire.readline():
                list(iter(wire.readline, b"data: [DONE]\n"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(100)))
    assert (len(provider.requests), provider.refused) == (100, [])


def test_it_serves_a_batch_of_a_thousand_at_once(provide, stack):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    provider = provide("silence_midway", limit=RateLimit(in_flight=900), lifetime=100)
    batch = [stack.enter_context(socket.create_connection(provider._address)) for _ in range(1000)]
    for sock in batch:
        sock.sendall(b"POST / HTTP/1.1\r\nHost: a\r\n\r\n")
    heads = [sock.recv(12) for sock in batch]
    assert (heads.count(b"HTTP/1.1 200"), heads.count(b"HTTP/1.1 429")) == (900, 100)


@pytest.mark.parametrize("arguments", [{}, {"requests": 0}, {"tokens": 5, "per": 0}])
def test_a_bad_limit_is_refused_at_once(arguments):
    with pytest.raises(ValueError, match=r"at least 1|more than 0"):
        RateLimit(**arguments)
