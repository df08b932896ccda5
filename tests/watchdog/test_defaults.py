"""Default limits end only what is stuck. The defaults themselves are scaled down here."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.bodies import DONE, PING, ROLE, SSE, delta, in_turn, plays, repeats, sends, token
from support.checks import ends_at
from support.clients import CHAT, STREAM, eventually, read_and_close, spare
from support.sdks import SDK

from httpx_liveness import (
    CallAborted,
    CallDeadlineExceeded,
    StreamStalled,
    StreamTruncated,
    status_of,
)
from httpx_liveness._core import limits
from httpx_liveness._network.pool import OriginRecord
from httpx_liveness._watchdog import waits

LIMIT = 0.6


@pytest.fixture
def short_ceiling(monkeypatch):
    monkeypatch.setattr("httpx_liveness._transport.exchange.is_local", lambda host: False)
    monkeypatch.setattr(limits.Limits, "_default_ceiling", lambda *_: LIMIT)


@pytest.fixture
def short_stall(monkeypatch):
    monkeypatch.setattr(limits, "_LOCAL_STALL", LIMIT)


def drip():
    for _ in range(12):
        time.sleep(LIMIT / 6)
        yield b"x"


def test_the_ceiling_spares_an_upload_that_moves(short_ceiling, serve, connect):
    url, client = serve(sends(b"ok", content_type="text/plain")).url, connect()
    assert client.fetch(url, "PUT", content=drip()).body == b"ok"
    with pytest.raises(CallDeadlineExceeded):
        client.fetch(
            url, "PUT", content=drip(), extensions={"liveness": {"max_call_seconds": LIMIT}}
        )


@pytest.mark.parametrize("media", ["application/zip", "application/json"])
def test_and_a_download_that_moves(media, short_ceiling, serve, connect):
    url = serve(sends(b"[", *[b"1,"] * 11, content_type=media, interval=LIMIT / 6)).url
    assert len(connect().fetch(url + "/export", json={}).body) == 23


@pytest.mark.parametrize(
    ("path", "handle"),
    [
        ("/export", repeats(b"data: 1\n\n")),
        ("/export", repeats(b" ", content_type="application/json")),
        ("/export", sends(b"PK", content_type="application/zip", then="pause")),
        (CHAT, repeats(b"1,", first=b"[", content_type="application/json")),
    ],
    ids=["frames", "padding", "a download that has stopped", "a model's document"],
)
def test_but_nothing_else(path, handle, short_ceiling, serve, make_client):
    with ends_at(LIMIT, CallDeadlineExceeded):
        make_client().fetch(serve(handle).url + path, json={})


def test_the_stall_limit_rises_to_a_chosen_read_timeout(short_stall, serve, connect):
    url = serve(plays(token(), 2 * LIMIT, DONE)).url + CHAT
    assert connect().fetch(url, timeout=30).body == token() + DONE


def test_a_subscription_needs_a_byte_now_and_then(short_stall, serve, connect):
    url, chunks = serve(sends(*[PING] * 8, interval=LIMIT / 5, then="pause")).url, []
    with pytest.raises(StreamStalled):
        connect().fetch(url, "GET", headers={"Accept": SSE}, on_chunk=chunks.append)
    assert b"".join(chunks) == PING * 8


def test_the_body_of_an_error_may_pause_until_it_is_whole(serve, connect, monkeypatch):
    monkeypatch.setattr(waits, "ERROR_BODY_SECONDS", 3.0)
    error = {"content_type": "application/json", "status": 429, "then": "pause"}
    client, half = connect(), b'{"error": '
    bodies = [plays(half, 2.3, b"{}}", **error), plays(half, **error)]
    whole, cut = [client.start(serve(handle).url + CHAT) for handle in bodies]
    assert (whole.result(20).body, cut.result(20).body) == (half + b"{}}", half)
    assert status_of(cut.result()).elapsed_seconds >= 3


def test_a_model_may_think_inside_a_tool_call(serve, connect):
    call = delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": ""}}])
    client = connect(first_progress_timeout=20, stall_timeout=0.3)
    assert client.fetch(serve(plays(call, 0.4, PING, 0.4, DONE)).url + CHAT).body.endswith(DONE)
    with ends_at(0.3, StreamStalled):
        client.fetch(serve(plays(token(), then="pause")).url + CHAT)


@pytest.mark.parametrize("kind", ["httpx-sync", "httpx2-sync"])
def test_a_stream_may_move_from_thread_to_thread(serve, connect, monkeypatch):
    monkeypatch.setattr(OriginRecord, "has_left_one_open", True)

    def elsewhere(work):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    handle, client = in_turn(sends(token(), DONE, interval=0.02)), connect()
    url = serve(handle).url + CHAT
    for _ in range(3):
        stream = client.open(url)
        assert (stream.next(), elsewhere(stream.next)) == (token(), DONE)
        stream.close()
        eventually(lambda: spare(client) == (0, 1))
    assert {request.connection for request in handle.seen} == {1}

    stream = client.open(url)
    stream.next()
    elsewhere(stream.close)
    assert status_of(stream.response).state == "closed"
    with pytest.raises(CallAborted):
        stream.next()


@pytest.mark.parametrize("settings", [{}, {"hedge_after": 60}], ids=["as it comes", "held"])
def test_an_sdk_that_stops_at_done_still_hears_of_half_an_answer(settings, serve):
    url = serve(sends(ROLE, DONE)).url + "/v1"
    sdk = SDK("openai", False, url, **settings)
    with pytest.raises(sdk.module.APIConnectionError) as caught:
        sdk.ask(stream=True)
    assert isinstance(caught.value.__cause__, StreamTruncated)
    assert sdk.transport.status().state == "truncated"
    assert len(SDK("openai", False, url, require_complete=False).ask(stream=True)) == 1


def test_so_does_any_reader_who_closes_there(serve, connect):
    client = connect()
    url = serve(sends(ROLE, DONE[:-1], then="pause")).url  # Without its blank line.
    with pytest.raises(StreamTruncated):
        read_and_close(client, url, last=b"[DONE]\n")


def test_that_hides_no_other_error_and_is_not_said_twice(serve, make_client):
    url, client = serve(sends(ROLE + DONE[:-1])).url + CHAT, make_client().client
    with pytest.raises(ZeroDivisionError), client.stream("POST", url, json=STREAM) as response:
        _ = [1 / 0 for _ in response.iter_raw()]
    with client.stream("POST", url, json=STREAM) as response, pytest.raises(StreamTruncated):
        response.read()
