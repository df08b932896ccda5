"""A second attempt beside the first. test_hedging_policy.py has the pace and the budget."""

import contextvars
import json
import threading
import time

import pytest
from support.bodies import (
    DONE,
    PING,
    ROLE,
    data,
    hangs_up,
    in_turn,
    plays,
    repeats,
    sends,
    silent,
    token,
)
from support.checks import ends_at
from support.clients import CHAT, STREAM, eventually

import httpx_liveness
from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled
from httpx_liveness._core.policy import Policy
from httpx_liveness._policy import pace
from httpx_liveness._policy.budget import budget_of
from httpx_liveness._transport.recovery import Recovery

HEDGE = {"hedge_after": 0.1, "hedge_budget": 1}
FIRST, SECOND = (ROLE + token(name) + DONE for name in ("first", "second"))
ERROR = data({"error": {"message": "Overloaded", "type": "server_error"}})
JSON = "application/json"
OPENS_AND_HANGS = repeats(PING, first=ROLE, headers={"X-Request-ID": "first"})
ANSWERS = sends(SECOND, headers={"X-Request-ID": "second"})


FAILURES = {
    "a dropped connection": hangs_up,
    "a drop in the body": sends(ROLE, then="hang_up"),
    "a status": sends(b"{}", content_type=JSON, status=503),
    "an error frame": sends(ROLE, ERROR),
    "an error document": sends(b'{"error": {"code": 503}}', content_type=JSON),
    "a truncation": sends(ROLE),
    "only [DONE]": sends(DONE),
    "an HTML page": sends(b"<p>Back soon.</p>", content_type="text/html"),
    "a finish that is an error": sends(
        data({"choices": [{"index": 0, "delta": {}, "finish_reason": "error"}]}), DONE
    ),
}


def one_after_the_other(first, second, *, hedge_goes_first):
    """Both attempts are sent. Then one is served, and the other a moment after that."""
    turns = [threading.Event(), threading.Event()]

    def taking_turn(handle, number, is_hedge):
        def wait_and_handle(peer):
            peer.read_body()
            if is_hedge:
                turns[0].set()
            assert turns[number].wait(10)
            peer.pause(0.15 * number)
            try:
                handle(peer)
            finally:
                turns[1].set()

        return wait_and_handle

    order = (1, 0) if hedge_goes_first else (0, 1)
    return in_turn(taking_turn(first, order[0], False), taking_turn(second, order[1], True))


def result_of(client, url):
    try:
        response = client.fetch(url)
    except client.lib.HTTPError as error:
        return type(error), client.transport.status().state
    return response.status_code, response.body, client.transport.status().state


# Who wins.


@pytest.mark.parametrize("hang", [silent, OPENS_AND_HANGS], ids=["silence", "an opening"])
def test_a_hung_call_is_rescued(hang, serve, connect, tls):
    events, handle = [], in_turn(hang, ANSWERS)
    client = connect(**HEDGE, on_event=events.append)
    response = client.fetch(serve(handle, tls=tls).url + CHAT)
    assert (response.body, response.headers["x-request-id"]) == (SECOND, "second")
    first, second = handle.seen
    assert first.disconnected.wait(5) and first.connection != second.connection
    assert (first.body, first.headers) == (second.body, second.headers)
    status = client.transport.status()
    assert (status.state, status.hedged, status.hedge_won) == ("completed", True, True)
    assert (status.attempt, status.request_id, status.bytes_received) == (1, "second", len(SECOND))
    assert status.first_output_seconds >= 0.1
    client.close()
    kinds = [event.type for event in events]
    assert kinds == ["call_started", "call_hedged", "response_started", "call_finished"]


def test_a_slow_first_attempt_still_wins(serve, connect):
    def slow(peer):
        plays(ROLE, then=lambda _: eventually(lambda: len(handle.seen) == 2))(peer)
        peer.send(FIRST.removeprefix(ROLE))
        peer.finish()

    handle, client = in_turn(slow, OPENS_AND_HANGS), connect(**HEDGE)
    assert client.fetch(serve(handle).url + CHAT).body == FIRST
    assert handle.seen[1].disconnected.wait(5)
    status = client.transport.status()
    assert (status.hedged, status.hedge_won) == (True, False)


def test_the_winners_stream_goes_on_in_the_callers_thread_and_is_kept(serve, connect):
    chunks = [PING, ROLE, token("a"), token("b"), DONE]
    handle = in_turn(silent, sends(*chunks, interval=0.02))
    url, client = serve(handle).url + CHAT, connect(**HEDGE)
    assert client.fetch(url).chunks == chunks
    client.fetch(url, extensions={"liveness": {"hedge_after": 0}})
    assert handle.seen[1].connection == handle.seen[2].connection


def test_a_call_that_is_not_streamed(provide, connect):
    url = provide("padded_json", "healthy").url + CHAT
    assert json.loads(connect(**HEDGE).fetch(url, json={"model": "m"}).body)["choices"]


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("failing", ["first", "hedge"])
def test_an_attempt_that_fails_drops_out(failing, failure, serve, connect):
    handlers = [FAILURES[failure], ANSWERS][:: 1 if failing == "first" else -1]
    handle = one_after_the_other(*handlers, hedge_goes_first=failing == "hedge")
    client = connect(hedge_after=0.1 if failing == "hedge" else 0.6, hedge_budget=1)
    assert result_of(client, serve(handle).url + CHAT) == (200, SECOND, "completed")


@pytest.mark.parametrize(("status", "waits"), [(400, 0), (500, 0.5)])
def test_a_whole_response_does_not_wait_for_a_hung_hedge(status, waits, serve, connect):
    def fails_once_hedged(peer):
        eventually(lambda: len(handle.seen) == 2)
        sends(b"{}", content_type=JSON, status=status)(peer)

    handle, client = in_turn(fails_once_hedged, silent), connect(hedge_after=0.5, hedge_budget=1)
    assert result_of(client, serve(handle).url + CHAT) == (status, b"{}", "completed")
    assert 0.5 + waits <= client.transport.status().elapsed_seconds < 10
    assert handle.seen[1].disconnected.wait(5)


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("hedge_goes_first", [False, True])
@pytest.mark.parametrize("kind", ["httpx-sync", "httpx2-asyncio", "httpx-trio"])
def test_if_both_fail_the_result_is_the_first_response(hedge_goes_first, failure, serve, connect):
    other = sends(b"[]", content_type=JSON, status=429)
    handle = one_after_the_other(FAILURES[failure], other, hedge_goes_first=hedge_goes_first)
    alone = result_of(connect(), serve(FAILURES[failure]).url + CHAT)
    has_head = failure != "a dropped connection"
    expected = alone if has_head else (429, b"[]", "completed")
    assert result_of(connect(**HEDGE), serve(handle).url + CHAT) == expected


def test_each_attempt_has_its_own_stall_clock(serve, connect):
    def outlasts_the_first(peer):
        assert handle.seen[0].disconnected.wait(10)
        ANSWERS(peer)

    handle = in_turn(silent, outlasts_the_first)
    client = connect(hedge_after=0.8, hedge_budget=1, stall_timeout=1)
    assert client.fetch(serve(handle).url + CHAT).body == SECOND


def test_if_both_stall_the_error_is_the_firsts(serve, connect):
    handle = in_turn(OPENS_AND_HANGS, silent)
    with ends_at(0.6, StreamStalled, "only keep-alives"):
        connect(**HEDGE, stall_timeout=0.5).fetch(serve(handle).url + CHAT)
    assert all(request.disconnected.wait(5) for request in handle.seen) and len(handle.seen) == 2


@pytest.mark.parametrize("first", [OPENS_AND_HANGS, FAILURES["a drop in the body"]])
def test_a_failure_behind_held_headers_comes_after_them(first, serve, connect):
    client = connect(**HEDGE, stall_timeout=0.4)
    stream = client.open(serve(in_turn(first, silent)).url + CHAT)
    assert (stream.response.status_code, stream.next()) == (200, ROLE)
    with pytest.raises((StreamStalled, client.lib.RemoteProtocolError)):
        stream.rest()
    stream.close()


def test_a_reconnect_follows_two_stalls_and_is_not_hedged_again(serve, connect):
    handle = in_turn(OPENS_AND_HANGS, silent, plays(ROLE, 0.25, token("second"), DONE))
    client = connect(**HEDGE, stall_timeout=0.8, reconnects=1)
    assert client.fetch(serve(handle).url + CHAT).body == SECOND
    assert len(handle.seen) == 3


def test_past_a_mebibyte_an_attempt_wins(serve, connect):
    flood = b": " + b"x" * Policy().hold_bytes + b"\n\n"
    handle, client = in_turn(sends(flood, then="pause")), connect(hedge_after=60)
    stream = client.open(serve(handle).url + CHAT)
    assert flood.startswith(stream.next())
    stream.close()


# What is not hedged.


def test_a_healthy_call_needs_no_thread_task_or_second_request(provide, connect, monkeypatch):
    monkeypatch.setattr(Recovery, "_start_helper", None)
    provider, client = provide("slow", interval=0.12), connect(hedge_after=1, hedge_budget=1)
    assert client.fetch(provider.url + CHAT).body.endswith(DONE)
    assert len(provider.requests) == 1 and client.transport.status().elapsed_seconds > 1


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_before_the_delay(failure, serve, make_client):
    handle = in_turn(FAILURES[failure])
    url = serve(handle).url + CHAT
    assert result_of(make_client(hedge_after=5), url) == result_of(make_client(), url)
    assert len(handle.seen) == 2


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        (CHAT, {"content": iter([json.dumps(STREAM).encode()])}),
        (CHAT, {"extensions": {"liveness": {"hedge_budget": 0}}}),
        (CHAT, {"extensions": {"liveness": {"hedge_after": 0}}}),
        ("/v1/images/generations", {}),
        ("/rooms/1/messages", {"json": {"text": "Hello"}}),
        ("/v1/responses/r1?stream=true", {"method": "GET"}),
        ("/v1/responses", {"json": {**STREAM, "background": True}}),
        ("/v1/responses", {"json": {**STREAM, "conversation": "c1"}}),
        ("/v1/responses", {"json": {**STREAM, "tools": [{"type": "mcp"}]}}),
        ("/v1/messages", {"json": {**STREAM, "mcp_servers": [{"name": "s"}]}}),
    ],
)
def test_what_cannot_be_hedged_holds_nothing(path, arguments, serve, make_client):
    handle = in_turn(sends(PING, then="pause"))
    stream = make_client(hedge_after=0.01, hedge_budget=1).open(
        serve(handle).url + path, **arguments
    )
    assert stream.next() == PING
    time.sleep(0.1)
    assert len(handle.seen) == 1


def test_a_hedge_never_waits_for_a_slot(serve, connect):
    handle = in_turn(silent, ANSWERS)
    client = connect(**HEDGE, stall_timeout=0.4, limits=connect().lib.Limits(max_connections=1))
    url = serve(handle).url + CHAT
    with pytest.raises(StreamStalled) as caught:
        client.fetch(url)
    assert (len(handle.seen), caught.value.call.hedged) == (1, False)
    assert client.fetch(url).body == SECOND


def test_in_an_outage_the_budget_is_shared_by_all_transports(provide, make_client):
    provider = provide("silence")
    clients = [make_client(hedge_after=0.3, stall_timeout=1) for _ in range(2)]
    calls = [client.start(provider.url + CHAT) for client in clients for _ in range(10)]
    assert all(isinstance(call.exception(10), StreamStalled) for call in calls)
    assert len(provider.requests) == 20 + 2 + 20 // 10


# Both attempts end with their call.


@pytest.mark.parametrize("how", ["abort", "scope", "close", "ceiling", "cancel"])
def test_the_end_of_the_call_ends_both(how, serve, connect):
    handle, job = in_turn(OPENS_AND_HANGS, silent), httpx_liveness.scope()
    limits = connect().lib.Limits(max_connections=2)
    client = connect(**HEDGE, limits=limits, max_call_seconds=1 if how == "ceiling" else 0)
    if how == "cancel" and not client.is_async:
        pytest.skip("only a task can be cancelled")
    future = client.start(serve(handle).url + CHAT, scope=job)
    eventually(lambda: len(handle.seen) == 2)
    ends = {"abort": client.transport.abort_all, "scope": job.abort, "close": client.close}
    {**ends, "cancel": lambda: client.last_task.cancel(), "ceiling": lambda: None}[how]()
    expected = {"ceiling": CallDeadlineExceeded, "cancel": BaseException}.get(how, CallAborted)
    assert isinstance(future.exception(5), expected)
    assert all(request.disconnected.wait(5) for request in handle.seen)
    eventually(lambda: not client.transport._state.pool._holders)


def test_an_answer_that_is_still_held_is_not_complete(provide, connect):
    client = connect(hedge_after=60)
    stream = client.open(provide("healthy").url + CHAT, json={"model": "m"})
    client.close()
    with pytest.raises(CallAborted):
        stream.rest()


# hedge=


KEYS = {"Authorization": "Bearer one", "X-Api-Key": "one", "x-goog-api-key": "one", "Cookie": "a=b"}


@pytest.mark.parametrize("style", ["changes it", "copies its headers", "copies a dict of them"])
def test_keys_do_not_follow_a_hedge_to_another_origin(style, provide, connect):
    def elsewhere(request):
        url = request.url.copy_with(port=int(other.url.rpartition(":")[2]))
        if style == "changes it":
            request.url = url
            return request
        headers = request.headers if style == "copies its headers" else dict(request.headers)
        return type(request)("POST", url, headers=headers, json={**STREAM, "model": "another"})

    home, other = provide("silence"), provide("healthy")
    client = connect(**HEDGE, hedge=elsewhere)
    assert client.fetch(home.url + CHAT, headers={**KEYS, "OpenAI-Beta": "a"}).body.endswith(DONE)
    (seen,) = other.requests
    assert not seen.headers.keys() & map(str.lower, KEYS)
    assert (seen.headers["openai-beta"], seen.headers["host"]) == (
        "a",
        other.url.partition("//")[2],
    )
    assert json.loads(seen.body)["stream"] and home.requests[0].headers["x-api-key"] == "one"


def test_keys_that_hedge_names_do_follow(provide, make_client):
    def elsewhere(request):
        headers = {"Authorization": request.headers["Authorization"], "X-Api-Key": "two"}
        return type(request)("POST", other.url + CHAT, headers=headers, content=request.content)

    other = provide("healthy")
    make_client(**HEDGE, hedge=elsewhere).fetch(provide("silence").url + CHAT, headers=KEYS)
    headers = other.requests[0].headers
    assert (headers["authorization"], headers["x-api-key"]) == ("Bearer one", "two")


def test_at_the_same_origin_they_stay_and_so_does_the_context(provide, connect):
    variable, seen = contextvars.ContextVar("variable"), []

    class Setting:
        def __enter__(self):
            variable.set("the caller's")

        def __exit__(self, *exc_info):
            pass

    provider = provide("silence", "healthy")
    client = connect(**HEDGE, hedge=lambda request: seen.append(variable.get()) or request)
    client.fetch(provider.url + CHAT, headers=KEYS, scope=Setting())
    assert provider.requests[0].headers == provider.requests[1].headers
    assert seen == ["the caller's"]


def test_hedge_can_allow_what_is_not_hedged_by_default(provide, connect):
    client = connect(**HEDGE, hedge=lambda request: request)
    assert client.fetch(provide("silence", "healthy").url + "/search", "GET").body.endswith(DONE)


@pytest.mark.parametrize("path", [CHAT, "/search"])
@pytest.mark.parametrize("hedge", [lambda _: None, lambda _: 1 / 0, lambda _: "no request"])
def test_a_hedge_that_declines_or_raises_leaves_the_call_alone(hedge, path, serve, connect):
    handle = in_turn(plays(ROLE, 0.25, token("first"), DONE))
    assert connect(**HEDGE, hedge=hedge).fetch(serve(handle).url + path).body == FIRST
    assert len(handle.seen) == 1


def test_an_answer_from_elsewhere_closes_no_breaker(provide, make_client):
    def elsewhere(request):
        return type(request)("POST", other.url + CHAT, content=request.content)

    url, other = provide("silence").url + CHAT, provide("healthy")
    client = make_client(breaker_threshold=2, stall_timeout=0.1, hedge=elsewhere)
    for settings in ({}, {**HEDGE, "stall_timeout": 20}, {}, {}):
        client.start(url, extensions={"liveness": settings}).exception(10)
    assert client.transport.status().state == "circuit_open"


# "auto"


def learnt_times(client):
    return pace.pace_of(client.transport._state.newest.info).to_first_output._by_age_and_size[0]


def test_auto_learns_from_good_output_with_the_winners_own_time(provide, make_client, monkeypatch):
    monkeypatch.setenv("HTTPX_LIVENESS_HEDGE_AFTER", " Auto ")
    monkeypatch.setattr(pace, "SHORTEST_DELAY", 1.0)
    provider = provide("overloaded", "truncated", *["healthy"] * 5, "silence", "healthy")
    client = make_client(require_complete=False)
    for _ in range(8):
        client.fetch(provider.url + CHAT)
    status = client.transport.status()
    assert status.hedge_won and status.first_output_seconds >= 1
    times = learnt_times(client)
    assert len(times) == 7 and times[-1] <= status.first_output_seconds - 1


def test_auto_learns_the_servers_time_and_not_the_consumers(provide, make_client):
    client = make_client(hedge_after="auto")
    stream = client.open(provide("healthy").url + CHAT, json={"model": "m"})
    sent = time.monotonic()
    elapsed = httpx_liveness.status_of(stream.response).elapsed_seconds
    eventually(lambda: time.monotonic() > sent + 0.3)
    stream.rest()
    assert learnt_times(client)[0] <= elapsed


def test_auto_uses_what_is_learnt_while_the_call_waits(provide, make_client, monkeypatch):
    monkeypatch.setattr(pace, "SHORTEST_DELAY", 0.1)
    provider, client = provide("silence", "healthy"), make_client(hedge_after="auto")
    hung = client.start(provider.url + CHAT, json={"model": "m"})
    eventually(lambda: provider.requests)
    time.sleep(0.3)
    assert len(provider.requests) == 1  # With no history, a whole answer may take any time.
    for _ in range(5):
        client.fetch(provider.url + CHAT, json={"model": "m"})
    assert httpx_liveness.status_of(hung.result(10)).hedge_won


@pytest.mark.parametrize("limit", ["stall_timeout", "first_output_timeout", "max_call_seconds"])
def test_auto_leaves_a_hedge_half_of_the_limit(limit, provide, make_client):
    client = make_client(hedge_after="auto", **{limit: 2})
    status = httpx_liveness.status_of(client.fetch(provide("silence", "healthy").url + CHAT))
    assert status.hedge_won and status.elapsed_seconds > 0.9


def test_a_hedge_that_finds_no_budget_is_sent_when_there_is_some(provide, make_client):
    provider, client = provide("silence", "healthy"), make_client(hedge_after=0.05)
    while budget_of(provider.url).spend(0.1):
        pass
    hung = client.start(provider.url + CHAT)
    eventually(lambda: provider.requests)
    time.sleep(0.2)
    assert len(provider.requests) == 1
    budget_of(provider.url).refund(0.1)
    assert httpx_liveness.status_of(hung.result(10)).hedge_won


def test_the_spares_redirect_is_not_followed_with_the_first_origins_keys(
    serve, make_client, narrow
):
    target = in_turn(sends(SECOND))
    spare = serve(sends(b"", status=308, headers={"Location": serve(target).url + CHAT})).url
    hosts = {"127.0.0.1": {"spare": {"base_url": spare + "/v1"}}}
    client = make_client(rescue_until="end", hosts=hosts, max_attempts=1)
    client.client.follow_redirects = True
    url = serve(sends(b"{}", status=429, headers={"Retry-After": "30"})).url + CHAT
    # The first call pauses the queue, so the only attempt of the second goes to the spare.
    statuses = [client.fetch(url, headers=KEYS).status_code for _ in range(2)]
    assert (statuses, target.seen) == ([429, 308], [])


def test_the_spares_cookie_is_not_filed_under_the_first_origin(serve, connect):
    def elsewhere(request):
        return type(request)("POST", spare + CHAT, content=request.content)

    spare = serve(sends(SECOND, headers={"Set-Cookie": "sid=spare"})).url
    client = connect(**HEDGE, hedge=elsewhere)
    response = client.fetch(serve(silent).url + CHAT)
    assert (response.body, dict(client.client.cookies)) == (SECOND, {})
    assert httpx_liveness.status_of(response).served_by == spare
