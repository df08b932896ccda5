"""`rescue_until` through real sockets. test_decide.py has its decisions, with no I/O."""

import asyncio
import logging
import socket
import ssl
import threading
import time

import httpx
import pytest
from support.bodies import DONE, ROLE, data, delta, hangs_up, in_turn, plays, sends, silent, token
from support.clients import CHAT, STREAM, eventually, in_thread
from support.sdks import SDK

import httpx_liveness
from httpx_liveness import AsyncLivenessTransport, CallAborted, StreamTruncated, status_of
from httpx_liveness._core import back_off, policy
from httpx_liveness._core.attempt import Attempt
from httpx_liveness._policy.budget import budget_of
from httpx_liveness._transport import recovery

END = {"rescue_until": "end", "outage_seconds": 0}
JSON = "application/json"
REASONING = delta(reasoning_content="Hm")
WHOLE = ROLE + token("whole") + DONE
HEALTHY = sends(WHOLE)
CUT = sends(ROLE, token("half"), then="hang_up")


def refuses(status, body=b"{}", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return sends(body, content_type=JSON, status=status, headers=headers)


@pytest.fixture(autouse=True)
def short_back_offs(monkeypatch):
    monkeypatch.setattr(back_off, "SHORTEST", 0.01)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (CUT, "failed"),
        (sends(ROLE, token("half")), "truncated"),
        (sends(ROLE, token("half"), then="pause"), "stalled"),
        (sends(token("half"), data({"error": {"code": "503"}}), then="pause"), "provider_error"),
        (refuses(529), "http_529"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_caller_sees_only_the_attempt_that_succeeds(fault, cause, serve, connect, tls):
    events, handle = [], in_turn(fault, HEALTHY)
    stall = 0.3 if cause == "stalled" else None
    client = connect(**END, stall_timeout=stall, drain_timeout=0.1, on_event=events.append)
    url = serve(handle, tls=tls).url
    response = client.fetch(url + CHAT)
    status = status_of(response)
    assert (response.body, status.state, status.rescued_from) == (WHOLE, "completed", cause)
    assert (status.requests_sent, status.served_by, status.held_bytes) == (2, url, 0)
    client.close()
    kinds = [event.type for event in events if event.type != "call_waiting"]
    assert kinds == ["call_started", "call_reconnected", "response_started", "call_finished"]


@pytest.mark.parametrize(("value", "parts"), [("output", 2), ("text", 3), ("end", 4)])
def test_each_value_releases_at_its_point_and_no_sooner(value, parts, serve, connect):
    frames, go_on = [ROLE, REASONING, token(), DONE], threading.Event()
    held = b"".join(frames[: parts - 1])
    last = lambda peer: (go_on.wait(10), peer.send(frames[parts - 1]), peer.pause())  # noqa: E731
    client = connect(rescue_until=value)
    opening = in_thread(client.open, serve(plays(held, then=last)).url + CHAT)
    eventually(lambda: [call.held_bytes for call in client.transport.calls()] == [len(held)])
    time.sleep(0.05)
    assert not opening.done()
    go_on.set()
    assert opening.result(10).next() == held


@pytest.mark.parametrize("value", ["output", "text"])
def test_a_call_that_is_not_streamed_is_held_whole(value, serve, make_client):
    half, whole = b'{"choices": [{"text": "' + b"x" * 9000, b'{"choices": []}'
    handle = in_turn(sends(half, content_type=JSON, then="hang_up"), refuses(200, whole))
    response = make_client(rescue_until=value).fetch(serve(handle).url + CHAT, json={"model": "m"})
    assert response.body == whole


def test_a_body_of_unknown_shape_is_released_at_its_first_output(serve, make_client):
    url = serve(sends(data({"step": 1}), then="pause")).url + CHAT
    assert make_client(**END).open(url).next() == data({"step": 1})


@pytest.mark.parametrize(
    "final",
    [
        refuses(400),
        refuses(503, x_should_retry=" False"),
        refuses(429, b'{"error": {"code": "insufficient_quota"}}'),
        refuses(429, retry_after="3600"),
        sends(ROLE, data({"error": {"type": "invalid_request_error"}})),
    ],
    ids=["a status", "x-should-retry", "spent quota", "a long Retry-After", "behind a 200"],
)
def test_a_final_failure_goes_to_the_caller_as_it_came(final, serve, make_client):
    handle = in_turn(final, final, HEALTHY)
    url = serve(handle).url + CHAT
    plain, held = make_client().fetch(url), make_client(**END).fetch(url)
    assert (held.status_code, held.body, len(handle.seen)) == (plain.status_code, plain.body, 2)
    assert status_of(held).rescued_from is None


def test_a_bad_certificate_is_final_and_a_refused_port_is_not(serve, connect, authority):
    client = connect(**END, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused = f"http://127.0.0.1:{unused.getsockname()[1]}"
        for url, requests in ((serve(HEALTHY, tls=authority.server()).url, 1), (refused, 5)):
            with pytest.raises(client.lib.ConnectError):
                client.fetch(url + CHAT)
            assert client.transport.status().requests_sent == requests


def test_the_clients_read_timeout_is_transient(serve, connect):
    handle = in_turn(silent, HEALTHY)
    assert connect(**END).fetch(serve(handle).url + CHAT, timeout=0.5).body == WHOLE


def test_a_truncation_is_an_answer_if_the_user_says_so(serve, make_client):
    handle = in_turn(sends(ROLE, token("half")), HEALTHY)
    response = make_client(**END, require_complete=False).fetch(serve(handle).url + CHAT)
    assert (response.body, len(handle.seen)) == (ROLE + token("half"), 1)


@pytest.mark.parametrize(
    "arguments",
    [{"json": {**STREAM, "background": True}}, {"extensions": {"liveness": {"enforce": False}}}],
)
def test_what_is_not_rescued_is_not_held(arguments, serve, make_client):
    url = serve(sends(ROLE, then="pause")).url + CHAT
    assert make_client(**END).open(url, **arguments).next() == ROLE


def test_when_the_allowance_is_spent_the_caller_gets_the_first_failure(serve, connect):
    handle, client = in_turn(CUT, refuses(503), hangs_up), connect(**END, max_attempts=3)
    stream = client.open(serve(handle).url + CHAT)
    assert (stream.next(), stream.next(), len(handle.seen)) == (ROLE, token("half"), 3)
    with pytest.raises(client.lib.RemoteProtocolError):
        stream.next()


@pytest.mark.parametrize(
    "body",
    [token() + data({"choices": [{"index": 0, "finish_reason": "error"}]}) + DONE, DONE],
    ids=["a finish that is an error", "only [DONE]"],
)
def test_a_failure_that_an_sdk_would_pass_over_raises(body, serve):
    sdk = SDK("openai", False, serve(sends(body)).url + "/v1", **END, max_attempts=2)
    with pytest.raises(sdk.module.APIConnectionError) as caught:
        sdk.ask(stream=True)
    assert isinstance(httpx_liveness.find_error(caught.value), StreamTruncated)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_sdks_retries_share_the_allowance(is_async, serve):
    handle = in_turn(refuses(500))
    sdk = SDK("openai", is_async, serve(handle).url + "/v1", **END)
    with pytest.raises(sdk.module.InternalServerError):
        sdk.ask()
    counts = [request.headers["x-stainless-retry-count"] for request in handle.seen]
    assert counts == list("0000012")


def test_only_the_first_call_waits_out_an_outage(serve, make_client):
    url = serve(refuses(503)).url + CHAT
    client = make_client(rescue_until="end", outage_seconds=0.5, max_attempts=2)
    first, second = status_of(client.fetch(url)), status_of(client.fetch(url))
    assert first.elapsed_seconds >= 0.5 and (second.status_code, second.requests_sent) == (503, 1)


def test_a_failure_with_output_is_no_outage_however_quick(serve, make_client):
    handle = in_turn(sends(token() + data({"error": {"code": 503}})))
    client = make_client(rescue_until="end", max_attempts=2, outage_seconds=10)
    assert status_of(client.fetch(serve(handle).url + CHAT)).requests_sent == 2


@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-trio"])
def test_a_blocked_loop_is_not_taken_for_silence(serve, connect):
    def goes_on_unheard(peer):
        blocked.wait(10)
        peer.send(token("b") + DONE)
        peer.finish()

    blocked, handle = threading.Event(), plays(token(), then=goes_on_unheard)
    client = connect(**END, hedge_after=1)
    future = client.start(serve(handle).url + CHAT)
    eventually(lambda: any(call.held_bytes for call in client.transport.calls()))
    client.portal.call(lambda: (blocked.set(), time.sleep(1.3)))
    assert not status_of(future.result(10)).hedged


@pytest.mark.parametrize("how", ["abort", "close", "cancel"])
def test_a_back_off_holds_no_connection_and_can_be_ended(how, serve, connect):
    handle, client = in_turn(refuses(429, retry_after="14")), connect(**END)
    if how == "cancel" and not client.is_async:
        pytest.skip("only a task can be cancelled")
    future = client.start(serve(handle).url + CHAT)
    eventually(lambda: handle.seen and not client.transport._state.pool._holders)
    ends = {"abort": client.transport.abort_all, "close": client.close}
    ends.get(how, lambda: client.last_task.cancel())()
    assert isinstance(future.exception(5), BaseException if how == "cancel" else CallAborted)
    eventually(lambda: not client.transport.calls())
    assert len(handle.seen) == 1


def test_a_stop_behind_held_headers_is_not_retried_by_the_sdk(serve):
    sdk = SDK("openai", False, serve(sends(ROLE, then="pause")).url + "/v1", **END)
    sdk.client._calculate_retry_timeout = None  # A back-off would raise a TypeError.

    def stop():
        eventually(lambda: any(call.held_bytes for call in sdk.transport.calls()))
        sdk.transport.abort_all()

    threading.Thread(target=stop).start()
    with pytest.raises(sdk.module.APIConnectionError) as caught:
        sdk.ask(stream=True)
    assert isinstance(httpx_liveness.find_error(caught.value), CallAborted)


def test_a_hedge_that_wins_is_refunded(serve, connect):
    client, handle = connect(**END, hedge_after=0.3), in_turn(sends(token(), then="pause"), HEALTHY)
    url = serve(handle).url
    assert status_of(client.fetch(url + CHAT)).rescued_from == "slow"
    assert budget_of(url).balance == pytest.approx(2.1)


def test_so_is_one_that_a_queue_sees_refused(serve, make_client):
    def answers_after_the_refusal(peer):
        # The status shows the refusal a moment before the queue hears of it. An answer in
        # between would cut the hedge, like any other that loses.
        eventually(lambda: client.transport._state.newest.race.queued_refusals)
        HEALTHY(peer)

    client = make_client(rescue_until="end", hedge_after=0.3)
    url = serve(in_turn(answers_after_the_refusal, refuses(429, retry_after="30"))).url
    assert status_of(client.fetch(url + CHAT)).hedges_sent == 1
    assert budget_of(url).balance == pytest.approx(2.1)


def test_a_resend_names_the_spare_if_that_has_failed(serve, make_client):
    events, spare = [], serve(refuses(401)).url
    hosts = {"127.0.0.1": {"spare": {"base_url": spare + "/v1"}}}
    client = make_client(**END, hosts=hosts, on_event=events.append)
    assert client.fetch(serve(in_turn(refuses(500), HEALTHY)).url + CHAT).body == WHOLE
    client.close()
    details = [event.detail for event in events if event.type == "call_reconnected"]
    assert details == ["status 500", f"status 401 at the spare, {spare}"]


@pytest.mark.parametrize("level", ["hosts", "models", "scope", "request", "variable", "install"])
def test_it_is_a_setting_at_every_level(level, serve, make_client, monkeypatch, stack):
    arguments = {"hosts": {"hosts": {"127.*": END}}, "models": {"models": {"m": END}}}
    options = {
        "scope": {"scope": httpx_liveness.scope(**END)},
        "request": {"extensions": {"liveness": END}},
    }
    if level == "variable":
        monkeypatch.setenv("HTTPX_LIVENESS_RESCUE_UNTIL", " End ")
    if level == "install":
        httpx_liveness.install(**END)
        stack.callback(httpx_liveness.uninstall)
    client = make_client(stock=level == "install", **arguments.get(level, {}))
    url = serve(in_turn(CUT, HEALTHY, CUT, HEALTHY)).url + CHAT
    assert client.fetch(url, **options.get(level, {})).body == WHOLE
    with pytest.raises(httpx.RemoteProtocolError):
        client.fetch(url, extensions={"liveness": {"rescue_until": "off"}})


# The bounds of a hold.


def test_hold_seconds_releases_held_output_even_in_a_pause(serve, connect):
    def goes_on(peer):
        has_been_released.wait(10)
        peer.send(token("b"))
        peer.send(token("c") + DONE)
        peer.finish()

    has_been_released, client = threading.Event(), connect(**END, hold_seconds=0.3)
    stream = client.open(serve(plays(token("a"), then=goes_on)).url + CHAT)
    assert status_of(stream.response).elapsed_seconds >= 0.3 and stream.next() == token("a")
    has_been_released.set()
    assert stream.rest() == token("b") + token("c") + DONE
    assert status_of(stream.response).state == "completed"


def test_a_slow_start_is_part_of_the_calls_age(serve, make_client, monkeypatch):
    """A collection can pause the caller's thread between any two readings of the clock."""

    def slow_attempt(*arguments, **named):
        attempt = Attempt(*arguments, **named)
        time.sleep(0.2)
        return attempt

    monkeypatch.setattr("httpx_liveness._transport.requests.Attempt", slow_attempt)
    client = make_client(**END, hold_seconds=0.3)
    stream = client.open(serve(plays(token("a"), then="pause")).url + CHAT)
    status = status_of(stream.response)
    assert status.elapsed_seconds > max(0.25, status.first_output_seconds)


@pytest.mark.parametrize("how", ["close", "abort", "drop"])
def test_a_call_that_was_released_in_a_pause_can_end_in_it(how, serve, connect):
    dropped = threading.Event()
    handle = in_turn(plays(token("a"), then=lambda peer: dropped.wait(10) and peer.hang_up()))
    client = connect(**END, hold_seconds=0.1)
    stream = client.open(serve(handle).url + CHAT)
    assert stream.next() == token("a")
    if how == "close":
        stream.close()
    else:
        reading = in_thread(stream.next)
        client.transport.abort_all() if how == "abort" else dropped.set()
        expected = CallAborted if how == "abort" else client.lib.RemoteProtocolError
        assert isinstance(reading.exception(5), expected)
    state = {"close": "closed", "abort": "aborted", "drop": "failed"}[how]
    assert (status_of(stream.response).state, len(handle.seen)) == (state, 1)
    eventually(lambda: not client.transport._state.pool._holders)
    dropped.set()


def test_before_any_output_hold_seconds_releases_nothing(serve, connect):
    handle = in_turn(plays(ROLE, 0.3, then="hang_up"), plays(token("b"), then="pause"))
    stream = connect(**END, hold_seconds=0.1).open(serve(handle).url + CHAT)
    assert (stream.next(), len(handle.seen)) == (token("b"), 2)


def test_and_so_it_is_past_the_size(serve, make_client, monkeypatch):
    monkeypatch.setattr(policy, "_MEBIBYTE", 10)
    url = serve(sends(*map(token, "abcdefghijklmnop"), then="pause")).url
    assert make_client(**END).open(url + CHAT).next() == token("a")


def test_releasing_a_long_answer_lets_the_loop_turn(serve):
    async def bytes_between_turns():
        async with (
            httpx.AsyncClient(transport=AsyncLivenessTransport(verify=False, **END)) as client,
            client.stream("POST", url, json=STREAM) as response,
        ):
            runs, loop = [0], asyncio.get_running_loop()
            async for chunk in response.aiter_raw():
                if not runs[-1]:
                    loop.call_soon(runs.append, 0)
                runs[-1] += len(chunk)
        return runs

    url = serve(sends(*(token(f"{n:1000}") for n in range(200)), DONE)).url + CHAT
    assert max(asyncio.run(bytes_between_turns())) < 20_000


def test_a_caller_who_gives_up_on_a_long_hold_is_warned_once(
    serve, make_client, monkeypatch, caplog
):
    monkeypatch.setattr(recovery, "_SUSPECT_HOLD", 0.0)
    recovery._warn_of_a_long_hold.cache_clear()
    client, url = make_client("httpx-asyncio", **END), serve(sends(token(), then="pause")).url
    for _ in range(2):
        future = client.start(url + CHAT)
        eventually(lambda: any(call.first_output_seconds for call in client.transport.calls()))
        client.last_task.cancel()
        future.exception(5)
        eventually(lambda: not client.transport.calls() and "hold_seconds" in caplog.text)
    assert [r.levelno for r in caplog.records if "hold_seconds" in r.message] == [logging.WARNING]


# The spare.


@pytest.fixture
def with_spare(serve, connect):
    def make(at_first, at_spare, **settings):
        def elsewhere(request):
            return type(request)("POST", spare + CHAT, content=request.content)

        def noting(name, handle):
            return lambda peer: (order.append(name), handle(peer))

        order = []
        spare, first = serve(noting("spare", at_spare)).url, serve(noting("first", at_first)).url
        return connect(**END, hedge=elsewhere, **settings), first + CHAT, spare, order

    return make


def test_resends_alternate_between_the_spare_and_the_first_origin(with_spare):
    client, url, spare, order = with_spare(refuses(503), in_turn(CUT, HEALTHY))
    status = status_of(client.fetch(url))
    assert order == ["first", "spare", "first", "spare"]
    assert (status.served_by, status.rescued_from) == (spare, "http_503")


@pytest.mark.parametrize("status", [302, 401])
def test_a_final_failure_at_the_spare_only_retires_it(status, with_spare):
    client, url, _, order = with_spare(in_turn(CUT, CUT, HEALTHY), refuses(status))
    assert client.fetch(url).body == WHOLE and order == ["first", "spare", "first", "first"]


def test_a_call_that_finds_the_circuit_open_goes_to_the_spare(with_spare):
    client, url, _, order = with_spare(silent, HEALTHY, breaker_threshold=1, stall_timeout=0.5)
    first, second = status_of(client.fetch(url)), status_of(client.fetch(url))
    assert order == ["first", "spare", "spare"]
    assert (first.rescued_from, second.rescued_from) == ("stalled", "circuit_open")
    assert second.requests_sent == 1
