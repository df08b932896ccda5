"""A healthy call is left alone, though each of these outlasts the stall limit."""

import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import time

import pytest
from support.bodies import DONE, SSE, reads_slowly, sends, token
from support.checks import ROOT, linux_only, posix_only
from support.clients import CHAT, KINDS

LIMIT = 1.0


@pytest.fixture
def client(connect):
    client = connect(stall_timeout=LIMIT)
    yield client
    assert client.transport.status().state == "completed"


def test_slow_tokens(provide, client, tls):
    assert client.fetch(provide("slow", interval=0.15, tls=tls).url + CHAT).body.endswith(DONE)


def test_a_slow_consumer(serve, client):
    consumed = queue.Queue()

    def handle(peer):
        peer.start(SSE)
        peer.send(token("a"))
        consumed.get(timeout=10)
        peer.pause(0.1)  # The reader finds nothing waiting, and still has its whole limit.
        peer.send(token("b"))
        peer.finish()

    stream = client.open(serve(handle).url)
    assert stream.next() == token("a")
    time.sleep(LIMIT * 1.3)
    consumed.put(True)
    assert stream.rest() == token("b")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.endswith("-sync")])
@pytest.mark.parametrize("waits_for", ["headers", "body"])
def test_a_blocked_event_loop(waits_for, serve, client, tls):
    blocked = queue.Queue()

    def handle(peer):
        if waits_for == "headers":
            blocked.get(timeout=10)
        peer.start(SSE)
        if waits_for == "body":
            blocked.get(timeout=10)
        for _ in range(200):  # The progress hides behind a backlog of pings.
            peer.send(b": ping\n\n")
        peer.send(token())
        peer.finish()

    future = client.start(serve(handle, tls=tls).url)
    client.wait_for_phase("awaiting_headers" if waits_for == "headers" else "receiving")
    client.portal.call(lambda: (blocked.put(True), time.sleep(LIMIT * 1.3)))
    assert future.result(10).body.endswith(token())


@posix_only
def test_a_stopped_and_resumed_process(kind, serve):
    stopped = queue.Queue()

    def handle(peer):
        peer.start(SSE)
        peer.send(token("a"))
        stopped.get(timeout=30)
        peer.send(token("b"))
        peer.finish()

    program = (
        "import sys; from support.clients import Client\n"
        "with Client(sys.argv[1], stall_timeout=1, verify=False) as client:\n"
        "    client.fetch(sys.argv[2], on_chunk=lambda chunk: print('chunk', flush=True))"
    )
    command = [sys.executable, "-c", program, kind, serve(handle).url]
    with subprocess.Popen(command, cwd=ROOT / "tests", stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(0.05)
        os.kill(child.pid, signal.SIGSTOP)
        stopped.put(True)
        time.sleep(1.4)
        os.kill(child.pid, signal.SIGCONT)
        assert child.stdout.read() == b"chunk\n"
    assert child.returncode == 0


def test_a_huge_frame_arriving_slowly(serve, client):
    frame = token("x" * 600_000)
    parts = [frame[start : start + 40_000] for start in range(0, len(frame), 40_000)]
    assert client.fetch(serve(sends(*parts, interval=0.1)).url).body == frame


def test_a_download_made_of_white_space(serve, client):
    url = serve(sends(*[b" \n"] * 15, content_type="text/plain", interval=0.1)).url
    assert client.fetch(url, "GET").body == b" \n" * 15


def test_a_first_byte_later_than_the_stock_five_seconds(serve, make_client):
    url = serve(lambda peer: (peer.pause(5.3), sends(token())(peer))).url
    futures = [make_client(kind).start(url) for kind in KINDS]
    assert [future.result(20).body for future in futures] == [token()] * len(KINDS)


def test_a_slow_producer_of_an_upload(provide, client):
    def parts():
        yield b"a"
        time.sleep(LIMIT * 1.3)
        yield b"b"

    provider = provide("healthy")
    client.fetch(provider.url, content=parts())
    assert provider.requests[0].body == b"ab"


@linux_only
def test_an_upload_that_is_still_leaving_the_kernel(serve, client, tls, stack):
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    url = serve(reads_slowly(65536, 0.05), tls=tls, listener=listener).url
    assert client.fetch(url, content=bytes(2_500_000)).body == b"2500000"


def test_each_chunk_is_handed_on_before_the_next_is_sent(serve, client, tls):
    parts, received = [b"da", b"ta: x", b"\n", b"\n: ping", b"\n\n"], queue.Queue()

    def handle(peer):
        peer.start(SSE)
        for part in parts:
            peer.send(part)
            received.get(timeout=10)
        peer.finish()

    assert client.fetch(serve(handle, tls=tls).url, on_chunk=received.put).chunks == parts


@posix_only
@pytest.mark.parametrize("kind", ["httpx-sync", "httpx2-sync"])
def test_a_slow_upload_where_the_kernel_tells_nothing(serve, connect, stack):
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "socket")
    listener = socket.create_server(path, family=socket.AF_UNIX)
    url = serve(reads_slowly(8192, 0.07), listener=listener).url
    small_buffer = [(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)]
    client = connect(uds=path, socket_options=small_buffer, stall_timeout=LIMIT)
    assert client.fetch(url, content=bytes(200_000)).body == b"200000"
