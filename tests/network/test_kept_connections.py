"""A response that is closed at its answer's last frame keeps its connection."""

import socket
import struct
import sys
import threading
import zlib

import pytest
from support.bodies import DONE, PING, in_turn, plays, sends, token
from support.checks import posix_only, python
from support.clients import CHAT, eventually, read_and_close, spare

pytestmark = pytest.mark.usefixtures("known_to_keep")

ANSWER = token("mine") + DONE
NEXT = sends(token("next"), DONE)


@pytest.fixture
def closed(stack):
    """The server goes on once the test has set this."""
    event = threading.Event()
    stack.callback(event.set)
    return event


def reset(peer):
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    peer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    peer.sock.close()
    peer.hang_up()


def after_the_close(closed, *steps, then="finish"):
    def go_on(peer):
        closed.wait(10)
        for step in steps:
            peer.send(step)
        then(peer) if callable(then) else getattr(peer, then)()

    return in_turn(plays(ANSWER, then=go_on), NEXT)


@pytest.mark.parametrize("headers", [{}, {"Content-Length": str(len(ANSWER))}])
def test_a_body_that_has_already_ended_needs_no_helper(headers, serve, connect, tls):
    def at_once(peer):
        peer.start("text/event-stream", headers=headers)
        peer.sock.sendall(ANSWER if headers else b"%x\r\n%b\r\n0\r\n\r\n" % (len(ANSWER), ANSWER))

    handle, client = in_turn(at_once), connect()
    url = serve(handle, tls=tls).url
    for _ in range(3):
        assert read_and_close(client, url) == ANSWER
        assert (spare(client), client.transport.status().state) == ((0, 1), "completed")
    assert len({request.connection for request in handle.seen}) == 1


@pytest.mark.parametrize("late", [(), (PING, DONE, PING)], ids=["nothing", "no content"])
def test_close_does_not_wait_for_a_late_end(late, closed, serve, connect, tls):
    handle, client = after_the_close(closed, *late), connect(drain_timeout=30)
    url = serve(handle, tls=tls).url
    read_and_close(client, url)
    assert spare(client) == (1, 0) and client.transport.calls() == []
    closed.set()
    eventually(lambda: spare(client) == (0, 1))
    assert client.fetch(url + CHAT).body == token("next") + DONE
    assert handle.seen[0].connection == handle.seen[1].connection


@pytest.mark.parametrize(
    ("steps", "then", "drain"),
    [((token("late"),), "finish", 30), ((), "pause", 0.2), ((), "hang_up", 30), ((), reset, 30)],
    ids=["late content", "no end", "a hang-up", "a reset"],
)
def test_only_a_clean_end_with_no_content_is_reused(
    steps, then, drain, closed, serve, connect, tls
):
    handle, client = after_the_close(closed, *steps, then=then), connect(drain_timeout=drain)
    url = serve(handle, tls=tls).url
    read_and_close(client, url)
    closed.set()
    assert handle.seen[0].disconnected.wait(5)
    eventually(lambda: spare(client) == (0, 0))
    assert client.fetch(url + CHAT).body == token("next") + DONE


def test_a_compressed_body_is_cut_since_its_rest_could_be_content(serve, connect):
    packer = zlib.compressobj(wbits=31)
    packed = packer.compress(ANSWER) + packer.flush(zlib.Z_SYNC_FLUSH)
    handle = in_turn(sends(packed, headers={"Content-Encoding": "gzip"}, then="pause"))
    client = connect(drain_timeout=30)
    read_and_close(client, serve(handle).url, last=packed)
    assert (spare(client), client.transport.status().state) == ((0, 0), "completed")


def test_pings_do_not_stretch_the_wait(serve, connect):
    def pings(peer):
        while True:
            peer.send(PING)

    handle = in_turn(plays(ANSWER, then=pings))
    read_and_close(connect(drain_timeout=0.2), serve(handle).url)
    assert handle.seen[0].disconnected.wait(5)


def test_a_connection_that_waits_serves_no_other_call(closed, serve, connect):
    handle, client = after_the_close(closed, token("late")), connect(drain_timeout=30)
    url = serve(handle).url
    read_and_close(client, url)
    assert client.fetch(url + CHAT).body == token("next") + DONE
    assert handle.seen[0].connection != handle.seen[1].connection


@pytest.mark.parametrize("how", ["a full pool", "closing the transport"])
def test_it_gives_way_at_once(how, serve, connect):
    handle = in_turn(sends(ANSWER, then="pause"), NEXT)
    client = connect(drain_timeout=30, limits=connect().lib.Limits(max_connections=1))
    url = serve(handle).url
    read_and_close(client, url)
    assert spare(client) == (1, 0)
    client.start(url + CHAT).result(5) if how == "a full pool" else client.close()
    assert handle.seen[0].disconnected.wait(5)


def test_a_full_pool_passes_its_connection_down_the_queue(provide, connect):
    provider, client = provide("healthy"), connect(limits=connect().lib.Limits(max_connections=1))
    first = client.open(provider.url)
    queue = [client.start(provider.url) for _ in range(4)]
    client.wait_for_phase("queued", 4)
    assert first.rest() and all(future.result(10).body for future in queue)
    assert len({request.connection for request in provider.requests}) == 1


@pytest.mark.parametrize("why", ["an early close", "an abort", "no drain"])
def test_otherwise_a_close_cuts(why, serve, connect):
    handle = in_turn(sends(token() if why == "an early close" else ANSWER, then="pause"))
    client = connect(drain_timeout=0 if why == "no drain" else 30)
    stream = client.open(serve(handle).url + CHAT)
    stream.next()
    if why == "an abort":
        client.transport.abort_all()
    stream.close()
    assert handle.seen[0].disconnected.wait(5) and spare(client) == (0, 0)


def test_leaving_the_loop_at_the_last_frame_keeps_it_too(provide, make_client):
    provider, client = provide("healthy"), make_client()
    for _ in range(2):
        with client.client.stream("POST", provider.url + CHAT, json={"stream": True}) as response:
            assert any(line == "data: [DONE]" for line in response.iter_lines())
        eventually(lambda: spare(client) == (0, 1))
    assert provider.requests[0].connection == provider.requests[1].connection


@posix_only
def test_a_forked_child_leaves_it_to_the_parent(serve):
    program = """
import os, sys
from support.clients import Client, eventually, read_and_close, spare
from httpx_liveness._network.pool import OriginRecord
OriginRecord.has_left_one_open = True
with Client("httpx-sync", verify=False, drain_timeout=30) as client:
    read_and_close(client, sys.argv[1])
    if (pid := os.fork()) == 0:
        found = spare(client)
        client.fetch(sys.argv[1])
        client.close()
        os._exit(sum(found))
    assert os.waitpid(pid, 0)[1] == 0
    eventually(lambda: spare(client) == (0, 1))
    client.fetch(sys.argv[1])
"""
    handle = in_turn(plays(ANSWER, then=lambda peer: ends_after_the_child(peer)), NEXT)

    def ends_after_the_child(peer):
        eventually(lambda: len(handle.seen) == 2, 60)
        handle.seen[1].disconnected.wait(10)
        peer.finish()

    python("-W", "ignore", "-c", program, serve(handle, lifetime=90).url)
    parent, child, parent_again = (request.connection for request in handle.seen)
    assert parent == parent_again != child
