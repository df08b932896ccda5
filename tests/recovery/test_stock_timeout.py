"""`install` and `guard` keep a client's stock read timeout, but it must not cut a held answer."""

import json
import time

import pytest
from support.bodies import DONE, hangs_up, in_turn, plays, sends, silent, token
from support.checks import ends_at
from support.clients import CHAT, eventually

from httpx_liveness import guard, install, status_of, uninstall
from httpx_liveness._policy.budget import budget_of
from httpx_liveness._transport.library import library_of

STOCK = 0.4
WHOLE = json.dumps({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}).encode()
ANSWERS = sends(WHOLE, content_type="application/json")
UNSTREAMED = {"json": {"model": "m"}}


@pytest.fixture(params=["guard", "install"])
def guarded(request, connect, stack, monkeypatch):
    """A stock client, whose read timeout of `STOCK` passes for the one that nobody chose."""

    def make(read=STOCK, pool=None, **settings):
        settings = {"rescue_until": "end", **settings}
        if request.param == "install":
            install(**settings)
            stack.callback(uninstall)
        client = connect(stock=True)
        if pool:
            client = connect(stock=True, limits=client.lib.Limits(max_connections=pool))
        client.client.timeout = client.lib.Timeout(10, read=read)
        monkeypatch.setattr(library_of(client.transport), "_default_timeout", STOCK)
        if request.param == "guard":
            guard(client.client, **settings)
        return client

    return make


@pytest.fixture
def remote(serve, names):
    return lambda handle: serve(handle).url.replace("127.0.0.1", "provider.test")


def test_a_hedge_is_sent_outside_the_budget_and_the_first_attempt_goes_on(guarded, remote):
    handle = in_turn(lambda peer: (eventually(lambda: handle.seen[1:]), ANSWERS(peer)), silent)
    url = remote(handle)
    (budget := budget_of(url)).balance = 0.0
    status = status_of(response := guarded().fetch(url + CHAT, **UNSTREAMED))
    assert (response.body, status.hedged, status.hedge_won) == (WHOLE, True, False)
    assert status.elapsed_seconds >= STOCK and budget.balance == pytest.approx(0.1)


def test_that_hedge_rescues_an_attempt_that_hangs(guarded, remote):
    response = guarded().fetch(remote(in_turn(silent, ANSWERS)) + CHAT, **UNSTREAMED)
    assert (response.body, status_of(response).hedge_won) == (WHOLE, True)


def test_hedges_that_fail_at_once_are_a_timeout_apart(guarded, remote):
    handle = in_turn(silent, hangs_up, hangs_up, ANSWERS)
    status = status_of(guarded().fetch(remote(handle) + CHAT, **UNSTREAMED))
    assert status.requests_sent == 4 and status.elapsed_seconds >= 3 * STOCK


@pytest.mark.parametrize(
    "why",
    [{"max_attempts": 1}, {"hedge_after": 0}, {"pool": 1}, {"read": STOCK + 0.01}],
    ids=["no attempt is left", "no hedging", "no slot", "the user chose it"],
)
def test_without_a_hedge_the_timeout_applies(why, guarded, remote):
    handle = in_turn(silent, ANSWERS)
    client, url = guarded(**why), remote(handle) + CHAT
    if why == {"max_attempts": 1}:
        with ends_at(STOCK, client.lib.ReadTimeout):
            client.fetch(url, **UNSTREAMED)
    else:
        status = status_of(client.fetch(url, **UNSTREAMED))
        assert (status.hedged, status.rescued_from, status.requests_sent) == (False, "failed", 2)


def test_it_applies_again_once_the_answer_is_released(guarded, remote):
    handle = in_turn(sends(token(), then="pause"))
    client, chunks = guarded(rescue_until="output"), []
    with ends_at(STOCK, client.lib.ReadTimeout):
        client.fetch(remote(handle) + CHAT, on_chunk=chunks.append)
    assert (chunks, len(handle.seen)) == ([token()], 1)


def test_but_not_to_the_time_that_the_caller_takes(guarded, remote):
    handle = plays(token("a"), 0.05, token("b"), 0.05, DONE)
    stream = guarded(rescue_until="output").open(remote(handle) + CHAT)
    first = stream.next()
    time.sleep(2 * STOCK)
    assert first + stream.rest() == token("a") + token("b") + DONE


def test_on_a_local_host_it_is_lifted(guarded, serve):
    handle = in_turn(lambda peer: (peer.pause(2 * STOCK), ANSWERS(peer)))
    assert guarded().fetch(serve(handle).url + CHAT, **UNSTREAMED).body == WHOLE
    assert len(handle.seen) == 1
