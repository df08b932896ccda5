"""A drained connection is lent only once its origin has been seen to leave one open."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.bodies import DONE, in_turn, token
from support.clients import eventually, read_and_close, spare

from httpx_liveness._network import pool


def answers(then=lambda peer: None):
    def handle(peer):
        body = token() + DONE
        peer.start("text/event-stream")
        peer.sock.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
        then(peer)

    return in_turn(handle)


def closes_unasked(peer):
    peer.sock.recv(1)  # The close comes just too late for the client to see it beforehand.
    peer.hang_up()


def connections(handle):
    return [request.connection for request in handle.seen]


@pytest.fixture
def pass_trial_time(monkeypatch):
    monkeypatch.setattr(pool, "TRIAL_SECONDS", 60)
    return lambda: monkeypatch.setattr(pool, "TRIAL_SECONDS", 0)


def test_one_connection_waits_unused_and_then_serves_every_call(
    pass_trial_time, serve, connect, tls
):
    handle, client = answers(), connect()
    url = serve(handle, tls=tls).url
    for _ in range(3):
        read_and_close(client, url)
    assert all(request.disconnected.wait(5) for request in handle.seen[1:])
    pass_trial_time()
    for _ in range(20):
        read_and_close(client, url)
    assert connections(handle) == [1, 2, 3] + [1] * 20


def test_what_one_client_has_learnt_serves_another(pass_trial_time, serve, make_client):
    handle, first, second = answers(), make_client(), make_client()
    url = serve(handle).url
    read_and_close(first, url)
    pass_trial_time()
    read_and_close(first, url)
    read_and_close(second, url)
    assert spare(second) == (0, 1)


def test_an_origin_that_closed_the_connection_on_trial_has_shown_nothing(
    pass_trial_time, serve, connect, tls
):
    handle, client = answers(lambda peer: peer.hang_up()), connect()
    url = serve(handle, tls=tls).url
    read_and_close(client, url)
    assert handle.seen[0].disconnected.wait(5)
    [on_trial] = client.transport._state.pool._on_trial
    pass_trial_time()
    client.transport._state.pool._trim()
    assert not on_trial.record.has_left_one_open and on_trial.wire.is_cut


def test_a_trial_counts_even_if_its_connection_has_expired(pass_trial_time, serve, make_client):
    client, url = make_client(limits=httpx.Limits(keepalive_expiry=0.2)), serve(answers()).url
    read_and_close(client, url)
    [on_trial] = client.transport._state.pool._on_trial
    time.sleep(0.25)
    pass_trial_time()
    client.transport._state.pool._trim()
    assert on_trial.record.has_left_one_open


def test_a_server_that_closes_after_each_stream_fails_no_call(pass_trial_time, serve, connect):
    handle, client = answers(closes_unasked), connect()
    url = serve(handle).url
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda _: read_and_close(client, url), range(30)))
    assert len(set(connections(handle))) == 30


def test_one_that_passed_its_trial_and_then_closes_fails_one_call(known_to_keep, connect, serve):
    handle, client, failures = answers(closes_unasked), connect(), 0
    url = serve(handle).url
    for _ in range(6):
        try:
            read_and_close(client, url)
        except client.lib.TransportError:
            failures += 1
        eventually(lambda: spare(client)[0] == 0)
    assert (failures, len(handle.seen)) == (1, 5)
