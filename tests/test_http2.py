"""HTTP/2 against hypercorn: one call at a time on a connection."""

import json
import socket
import uuid

import h2.config
import h2.connection
import pytest
from support import programs
from support.bodies import DONE, token
from support.checks import ends_at
from support.clients import CHAT, eventually, in_thread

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
