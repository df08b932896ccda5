"""A hung call ends: at its limit, never before, with the right error, on every client."""

import itertools
import socket
import threading
import time

import anyio
import pytest
from support.bodies import (
    DONE,
    PING,
    delta,
    in_turn,
    never_reads,
    repeats,
    sends,
    silent,
    token,
)
from support.checks import ends_at, linux_only
from support.clients import CHAT, eventually

from httpx_liveness import CallDeadlineExceeded, StreamStalled

LIMIT = 0.25
CLOSE_DELIMITED = {"Connection": "close"}


def dripping_headers(peer):
    peer.read_body()
    for part in itertools.chain([b"HTTP/1.1 200 OK\r\nX-Pad: "], itertools.repeat(b"x")):
        peer.sock.sendall(part)
        peer.pause(0.03)


def endless_102(peer):
    while True:
        peer.pause(0.03)
        peer.sock.sendall(b"HTTP/1.1 102 Processing\r\n\r\n")


STALLS = {
    "no headers": silent,
    "dripping headers": dripping_headers,
    "informational responses": endless_102,
    "silence after headers": sends(then="pause"),
    "comments": repeats(PING),
    "ping events": repeats(b'event: ping\ndata: {"type": "ping"}\n\n', first=token()),
    "empty deltas": repeats(delta(role="assistant", content="")),
    "gzipped pings": repeats(PING + delta(), first=token(), gzip=True),
    "endless comment": repeats(b"x" * 3000, first=b": "),
    "padded json": repeats(b" \n", content_type="application/json"),
    "blank ndjson": repeats(b"\n", content_type="application/x-ndjson"),
    "close-delimited": repeats(PING, first=token(), headers=CLOSE_DELIMITED),
    "ping flood": repeats(PING * 500, interval=0),
}


@pytest.mark.parametrize("fault", STALLS)
def test_a_stall(fault, serve, connect, tls):
    handle = in_turn(STALLS[fault])
    client, url = connect(stall_timeout=LIMIT), serve(handle, tls=tls).url
    with ends_at(LIMIT, StreamStalled) as caught:
        client.fetch(url + CHAT)
    assert isinstance(caught.value, client.lib.ReadTimeout)
    assert caught.value.call.state == client.transport.status().state == "stalled"
    assert handle.seen[0].disconnected.wait(5)


@pytest.mark.parametrize("headers", [None, CLOSE_DELIMITED], ids=["chunked", "close-delimited"])
def test_an_endless_drip_meets_the_ceiling_and_is_not_sent_again(headers, serve, connect, tls):
    handle = in_turn(repeats(token(), headers=headers))
    client, url = connect(max_call_seconds=0.5, reconnects=2), serve(handle, tls=tls).url
    with ends_at(0.5, CallDeadlineExceeded, "max_call_seconds=0.5") as caught:
        client.fetch(url)
    assert isinstance(caught.value, client.lib.ReadTimeout)
    # On a busy machine, the ceiling can come before the server has seen even the first request.
    assert caught.value.call.attempt == 1 and len(handle.seen) <= 1


def test_the_ceiling_holds_while_nobody_reads(provide, connect):
    provider = provide("endless_drip")
    stream = connect(max_call_seconds=0.5).open(provider.url)
    assert provider.requests[0].disconnected.wait(5)
    with pytest.raises(CallDeadlineExceeded):
        stream.rest()


def test_a_mute_tls_handshake(connect, mute_port):
    client = connect(connect_timeout=LIMIT)
    with ends_at(LIMIT, client.lib.ConnectTimeout, "connect_timeout=0.25"):
        client.fetch(f"https://127.0.0.1:{mute_port}")
    status = client.transport.status()
    assert (status.state, status.phase) == ("failed", "connecting")


def test_a_name_lookup_that_never_returns(connect, names):
    client = connect(connect_timeout=LIMIT)
    with ends_at(LIMIT, client.lib.ConnectTimeout):
        client.fetch("http://hangs.test")
    with ends_at(LIMIT, CallDeadlineExceeded):
        limits = {"connect_timeout": 0, "max_call_seconds": LIMIT}
        client.fetch("http://hangs.test", extensions={"liveness": limits})


def test_a_chosen_connect_timeout_also_bounds_lookups_and_proxies(connect, names, mute_port):
    for proxy in (None, f"http://127.0.0.1:{mute_port}", f"socks5://127.0.0.1:{mute_port}"):
        client = connect(proxy=proxy)
        with ends_at(LIMIT, client.lib.ConnectTimeout):
            client.fetch("https://hangs.test", timeout=client.lib.Timeout(None, connect=LIMIT))


@linux_only
def test_a_connect_that_gets_no_answer(connect, stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    stack.enter_context(socket.create_connection(listener.getsockname()))  # Fills the backlog.
    client = connect(connect_timeout=LIMIT)
    with ends_at(LIMIT, client.lib.ConnectTimeout):
        client.fetch(f"http://127.0.0.1:{listener.getsockname()[1]}")


def test_an_unread_upload(serve, connect, tls, stack):
    done = threading.Event()
    client, url = connect(stall_timeout=LIMIT), serve(never_reads(done), tls=tls).url
    stack.callback(done.set)
    with ends_at(LIMIT, StreamStalled, "stopped taking the request") as caught:
        client.fetch(url, content=bytes(30_000_000))
    assert caught.value.call.phase == "sending"


def test_a_full_pool(provide, connect, tls):
    provider = provide("comment_pings", "healthy", tls=tls)
    limits = connect().lib.Limits(max_connections=1)
    client = connect(limits=limits)
    holder = client.open(provider.url)
    with ends_at(LIMIT, CallDeadlineExceeded) as caught:
        client.fetch(provider.url, extensions={"liveness": {"max_call_seconds": LIMIT}})
    assert caught.value.call.phase == "queued"
    with ends_at(LIMIT, client.lib.PoolTimeout):
        client.fetch(provider.url, timeout=client.lib.Timeout(None, pool=LIMIT))

    waiting = client.start(provider.url, timeout=None)
    client.wait_for_phase("queued")
    holder.close()
    assert waiting.result(10).body.endswith(DONE)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/v1/responses"])
def test_a_complete_answer_left_open_ends_cleanly(path, provide, connect):
    provider = provide("left_open")
    client, started = connect(drain_timeout=LIMIT), time.monotonic()
    body = client.fetch(provider.url + path).body
    assert time.monotonic() - started >= LIMIT
    assert client.transport.status().state == "completed"
    assert provider.requests[0].disconnected.wait(5)
    assert body == client.fetch(provide("healthy").url + path).body


def test_progress_after_the_last_frame_is_delivered(serve, make_client):
    parts = [token() + DONE, *[token()] * 12, DONE]
    url = serve(sends(*parts, interval=0.1, then="pause")).url
    assert make_client(drain_timeout=0.8).fetch(url + CHAT).body == b"".join(parts)


@pytest.mark.parametrize(
    ("path", "options", "drain"),
    [
        (CHAT, {"gzip": True}, 0.05),
        (CHAT, {"headers": {"Content-Length": "99999"}}, 0.05),
        ("/v1/other", {}, 0.05),
        (CHAT, {}, 0),
    ],
)
def test_in_any_other_case_it_stalls(path, options, drain, serve, connect):
    url = serve(repeats(PING, first=token() + DONE, **options)).url
    with ends_at(LIMIT, StreamStalled):
        connect(stall_timeout=LIMIT, drain_timeout=drain).fetch(url + path)


def test_a_blocking_is_progress_delays_no_deadline(serve, connect, stack):
    entered, release = threading.Event(), threading.Event()

    def is_progress(frame):
        entered.set()
        release.wait(20)

    stuck = connect(is_progress=is_progress, stall_timeout=0.1, max_call_seconds=2)
    stack.callback(release.set)
    handle = in_turn(sends(token(), then="pause"))
    stuck.start(serve(handle).url)
    assert entered.wait(5)
    with ends_at(LIMIT, StreamStalled):
        connect(stall_timeout=LIMIT).fetch(serve(silent).url)
    assert handle.seen[0].disconnected.wait(5)


def test_is_progress_decides_and_never_runs_on_the_supervisor(provide, connect):
    threads = set()

    def is_progress(frame):
        threads.add(threading.current_thread().name)
        return False

    client = connect(is_progress=is_progress, stall_timeout=LIMIT)
    with ends_at(LIMIT, StreamStalled):
        client.fetch(provide("endless_drip").url)
    eventually(lambda: threads)
    assert "httpx-liveness-supervisor" not in threads


@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-trio"])
def test_pings_that_come_faster_than_a_busy_loop_turns(provide, connect, tls):
    async def hog():
        while True:
            time.sleep(0.01)
            await anyio.sleep(0)

    client = connect(stall_timeout=LIMIT)
    busy = client.portal.start_task_soon(hog)
    try:
        future = client.start(provide("comment_pings", interval=0.01, tls=tls).url)
        assert isinstance(future.exception(15), StreamStalled)
    finally:
        busy.cancel()
