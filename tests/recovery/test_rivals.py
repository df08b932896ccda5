"""A hedge never makes its own call worse, nor the calls around it."""

import gc
import itertools
import threading
import tracemalloc

import pytest
from support.bodies import DONE, ROLE, in_turn, plays, sends, silent, token
from support.checks import python
from support.clients import CHAT, eventually

from httpx_liveness import status_of
from httpx_liveness._core import back_off

HEDGED = {"rescue_until": "end", "hedge_after": 0.05, "hedge_budget": 1, "max_attempts": 3}
NO_HEDGE = {"liveness": {"hedge_after": 0}}
WHOLE = token() + DONE
HEALTHY = sends(WHOLE)


def once_over(client, number, then):
    """A handler that does `then` once the call's attempt of that number has ended."""

    def has_ended():
        attempts = client.transport._state.newest.attempts
        return len(attempts) > number and attempts[number].verdict

    return lambda peer: (eventually(has_ended), then(peer))


@pytest.mark.parametrize(
    "empty",
    [
        sends(content_type=None, headers={"Content-Length": "0"}),
        sends(ROLE, DONE),
    ],
    ids=["no bytes", "no output"],
)
def test_an_empty_200_wins_no_race_but_is_an_answer_by_itself(empty, serve, connect):
    client = connect(**HEDGED, require_complete=False)
    url = serve(in_turn(once_over(client, 1, HEALTHY), empty)).url + CHAT
    assert client.fetch(url, json={"model": "m"}).body == WHOLE
    response = client.fetch(url, json={"model": "m"}, extensions=NO_HEDGE)
    assert (response.status_code, status_of(response).requests_sent) == (200, 1)


def test_a_long_hint_on_the_first_attempt_does_not_cut_the_hedge(serve, connect):
    client = connect(hedge_after=0.5)
    refuses = sends(b"{}", status=429, headers={"Retry-After": "30"})
    handle = in_turn(
        lambda peer: (eventually(lambda: handle.seen[1:]), refuses(peer)),
        once_over(client, 0, HEALTHY),
    )
    assert client.fetch(serve(handle).url + CHAT).body == WHOLE


def test_a_slow_hedge_function_delays_only_its_own_hedge(provide, make_client):
    def hedge(request):
        is_called.set()
        return go_on.wait(10) and request

    is_called, go_on = threading.Event(), threading.Event()
    slow = make_client(**HEDGED | {"max_attempts": 5}, hedge=hedge)
    waiting = slow.start(provide("silence", "silence", "healthy").url + CHAT)
    assert is_called.wait(10)
    other = make_client(**HEDGED).fetch(provide("silence", "healthy").url + CHAT)
    assert status_of(other).hedge_won and not waiting.done()
    go_on.set()
    assert status_of(waiting.result(10)).requests_sent >= 3


def test_a_hedge_gives_its_slot_to_a_call_that_has_had_no_attempt(serve, connect):
    go_on = threading.Event()
    handle = in_turn(lambda peer: (go_on.wait(10), HEALTHY(peer)), silent, HEALTHY)
    client = connect(**HEDGED, limits=connect().lib.Limits(max_connections=2))
    slow = client.start(url := serve(handle).url + CHAT)
    eventually(lambda: len(handle.seen) == 2)
    assert client.fetch(url, timeout=client.lib.Timeout(10, pool=3)).body == WHOLE
    assert handle.seen[1].disconnected.wait(5)
    go_on.set()
    assert slow.result(10).body == WHOLE and not status_of(slow.result()).hedge_won


def test_a_resend_is_never_put_down_to_an_attempt_that_we_cut(serve, connect):
    events = []
    client = connect(**HEDGED | {"hedge_after": 0.3}, on_event=events.append)
    refuses = sends(b"{}", status=500)
    handle = in_turn(
        lambda peer: (eventually(lambda: handle.seen[1:]), refuses(peer)), silent, HEALTHY
    )
    assert client.fetch(serve(handle).url + CHAT).body == WHOLE
    client.close()
    assert [event.detail for event in events if event.type == "call_reconnected"] == ["status 500"]


def test_after_late_drops_one_failures_bytes_are_kept(serve, make_client, monkeypatch):
    monkeypatch.setattr(back_off, "SHORTEST", 0.001)
    frames = [token(f"{number} " * 2000) for number in range(100, 400)]
    handle = in_turn(*[plays(*frames, then="hang_up")] * 4, plays(*frames, DONE))
    client, url = make_client(rescue_until="end"), serve(handle).url + CHAT
    gc.disable()  # Dropped bytes must not have to wait for the collector.
    tracemalloc.start()
    try:
        stream = client.open(url)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert len(handle.seen) == 5 and peak < 2.5 * len(stream.rest())


def test_silent_hedges_replace_each_other_ever_more_slowly(serve, make_client):
    client = make_client(**HEDGED | {"max_attempts": 5})
    client.fetch(serve(in_turn(silent, silent, silent, HEALTHY)).url + CHAT)
    began = [attempt.began for attempt in client.transport._state.newest.attempts]
    gaps = [later - earlier for earlier, later in itertools.pairwise(began)]
    assert all(gap >= least for gap, least in zip(gaps, (0.05, 0.15, 0.45), strict=True))


def test_an_error_whose_body_is_still_open_is_not_hedged(serve, make_client):
    handle = in_turn(sends(b"{", status=500, then="pause"), HEALTHY)
    client = make_client(**HEDGED | {"hedge_after": 0.4}, drain_timeout=0.8)
    status = status_of(client.fetch(serve(handle).url + CHAT))
    assert (status.rescued_from, status.hedged) == ("http_500", False)


def test_without_require_complete_a_hedge_with_no_ending_can_win(serve, make_client):
    handle = in_turn(sends(token("half"), then="pause"), sends(token("no ending")))
    client = make_client(**HEDGED | {"hedge_after": 0.3}, require_complete=False)
    assert client.fetch(serve(handle).url + CHAT).body == token("no ending")


def test_every_hedge_of_a_call_is_counted(serve, make_client, tmp_path):
    ledger = tmp_path / "calls.jsonl"
    client = make_client(rescue_until="end", hedge_after=0.1, hedge_budget=1, ledger=ledger)
    status = status_of(client.fetch(serve(in_turn(silent, silent, sends(WHOLE))).url + CHAT))
    client.close()
    assert status.hedges_sent == status.requests_sent - 1 >= 2
    report = python("-m", "httpx_liveness", "report", str(ledger)).stdout
    assert f"{status.hedges_sent} hedges sent, 1 won" in report
