"""HTTP/2 against hypercorn: one call at a time on a connection."""

import json
import socket
import threading
import time
import uuid

import h2.config
import h2.connection
import h2.events
import pytest
from support import programs
from support.bodies import DONE, token
from support.checks import ends_at
from support.clients import CHAT, eventually, in_thread, read_and_close, spare

from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled


@pytest.fixture(scope="module")
def url(authority, tmp_path_factory):
    with programs.hypercorn(authority.write(tmp_path_factory.mktemp("h2"))[1]) as port:
        yield f"https://127.0.0.1:{port}"


@pytest.fixture
def client(connect):
    return connect(http2=True)


def has_gone(client, url, name):
    return eventually(lambda: name in json.loads(client.fetch(url + "/gone").body))


def test_calls_in_turn_share_a_connection(client, url):
    first = client.fetch(url)
    second = client.fetch(url + "/size", content=bytes(1_000_000))
    assert (first.http_version, first.body, second.body) == ("HTTP/2", DONE, b"1000000")
    assert first.headers["x-port"] == second.headers["x-port"]


@pytest.mark.parametrize(
    ("path", "setting", "error"),
    [
        ("/silent", "stall_timeout", StreamStalled),
        ("/pings", "stall_timeout", StreamStalled),
        ("/drip", "max_call_seconds", CallDeadlineExceeded),
    ],
)
def test_a_hung_call_ends_alone_and_the_server_sees_it_go(path, setting, error, client, url):
    name = uuid.uuid4().hex
    client.fetch(url)
    sibling = client.start(url + "/slow")
    client.wait_for_phase("receiving")
    with ends_at(0.8, error):
        client.fetch(f"{url}{path}?{name}", extensions={"liveness": {setting: 0.8}})
    assert sibling.result(20).body.endswith(DONE)
    assert has_gone(client, url, name)


@pytest.mark.parametrize("how", ["close", "abort"])
def test_a_call_that_ends_early_stops_the_generation(how, client, url):
    name = uuid.uuid4().hex
    stream = client.open(f"{url}/drip?{name}")
    stream.next()
    if how == "abort":
        reader = in_thread(stream.rest)
        client.transport.abort_all()
        assert isinstance(reader.exception(5), CallAborted)
    stream.close()
    assert has_gone(client, url, name)


@pytest.mark.parametrize("hang", ["/silent", "/pings"])
def test_a_hedge_takes_another_connection_and_the_server_sees_the_loser_go(hang, client, url):
    name = f"once{uuid.uuid4().hex}"
    kept = int(client.fetch(url).headers["x-port"])
    settings = {"liveness": {"hedge_after": 0.2, "hedge_budget": 1}}
    response = client.fetch(f"{url}{hang}{CHAT}?{name}", extensions=settings)
    assert (response.http_version, response.body) == ("HTTP/2", token() * 3 + DONE)
    assert client.transport.status().hedge_won
    after = client.fetch(url + "/ports")
    loser, winner = json.loads(after.body)[name]
    assert kept == loser != winner
    assert int(response.headers["x-port"]) == int(after.headers["x-port"]) == winner
    assert has_gone(client, url, f"{name} on {loser}")


@pytest.mark.parametrize("size", [10, 1_000_000], ids=["awaiting headers", "window shut"])
def test_the_protocols_own_pings_are_not_progress(size, connect, stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def only_pings():
        state = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        state.initiate_connection()
        with listener.accept()[0] as sock:
            sock.settimeout(0.05)
            for _ in range(300):
                try:
                    state.receive_data(sock.recv(65536))
                except TimeoutError:
                    state.ping(b"12345678")
                sock.sendall(state.data_to_send())

    in_thread(only_pings)
    client = connect(http1=False, http2=True, stall_timeout=0.3)
    with ends_at(0.3, StreamStalled):
        client.fetch(f"http://127.0.0.1:{listener.getsockname()[1]}", content=bytes(size))


def answers_and_then(listener, go_on):
    """One connection, on which each request gets a whole answer and no end."""
    state = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    state.initiate_connection()
    listener.settimeout(20)
    with listener.accept()[0] as sock:
        sock.settimeout(20)
        while received := sock.recv(65536):
            for event in state.receive_data(received):
                if isinstance(event, h2.events.StreamEnded):
                    head = [(":status", "200"), ("content-type", "text/event-stream")]
                    state.send_headers(event.stream_id, head)
                    state.send_data(event.stream_id, token() + DONE)
                    sock.sendall(state.data_to_send())
                    go_on(sock, state, event.stream_id)
            sock.sendall(state.data_to_send())


def test_a_close_at_the_last_frame_keeps_the_connection(connect, listener):
    def ends_late(sock, state, stream_id):
        closes.acquire(timeout=10)
        state.end_stream(stream_id)

    closes = threading.Semaphore(0)
    in_thread(answers_and_then, listener, ends_late)
    client = connect(http1=False, http2=True, drain_timeout=30, stall_timeout=10)
    for _ in range(2):
        read_and_close(client, f"http://127.0.0.1:{listener.getsockname()[1]}")
        closes.release()
        eventually(lambda: spare(client) == (0, 1))


def test_a_flood_of_control_frames_holds_neither_the_close_nor_the_connection(connect, listener):
    def floods(sock, state, stream_id):
        answered.wait(10)
        state.increment_flow_control_window(1)
        frames, deadline = state.data_to_send() * 500, time.monotonic() + 20
        while time.monotonic() < deadline:
            sock.sendall(frames)
            flooding.set()

    answered, flooding = threading.Event(), threading.Event()
    server = in_thread(answers_and_then, listener, floods)
    client = connect(http1=False, http2=True, drain_timeout=0.2)
    stream = client.open(f"http://127.0.0.1:{listener.getsockname()[1]}{CHAT}")
    assert stream.next().endswith(DONE)
    answered.set()
    assert flooding.wait(10)
    in_thread(stream.close).result(15)
    assert isinstance(server.exception(15), ConnectionError)


@pytest.mark.parametrize(("goodbye", "failures"), [("GOAWAY", 0), ("a late reset", 1)])
def test_spare_connections_that_the_server_has_left(goodbye, failures, connect, listener):
    """The stock transport has one connection for a burst, and so one that can have gone stale."""
    burst, has_left = threading.Barrier(3, timeout=10), threading.Semaphore(0)
    is_idle = threading.Event()

    def answer(is_in_burst):
        state = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        state.initiate_connection()
        with listener.accept()[0] as sock:
            sock.settimeout(20)
            events = []
            while not any(isinstance(event, h2.events.StreamEnded) for event in events):
                events = state.receive_data(sock.recv(65536))
            if is_in_burst:
                burst.wait()
            state.send_headers(1, [(":status", "200")], end_stream=True)
            sock.sendall(state.data_to_send())
            if is_in_burst and goodbye == "GOAWAY":
                is_idle.wait(10)
                state.close_connection()
                sock.sendall(state.data_to_send())
                sock.close()
            has_left.release()
            while sock.fileno() >= 0 and b"second" not in (data := sock.recv(65536)) and data:
                pass

    listener.settimeout(20)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    client = connect(http1=False, http2=True)
    for _ in range(3):
        in_thread(answer, True)
    assert all(one.result(20) for one in [client.start(url) for _ in range(3)])
    is_idle.set()
    assert all(has_left.acquire(timeout=10) for _ in range(3))
    in_thread(answer, False)
    for _ in range(failures):
        with pytest.raises(client.lib.TransportError):
            client.fetch(url, content=b"second")
    assert client.fetch(url, content=b"second").status_code == 200


@pytest.mark.parametrize("remedy", [{"stall_timeout": 1}, {"hedge_after": 0.5}])
def test_an_answer_that_stops_halfway_is_rescued(remedy, connect, url):
    name = "once" + uuid.uuid4().hex
    client = connect(http2=True, rescue_until="end", **remedy)
    response = client.fetch(f"{url}/half{CHAT}?{name}")
    assert (response.http_version, response.body) == ("HTTP/2", token() * 3 + DONE)
    assert has_gone(client, url, name)
