"""What a wait in the queue means for the call's ceiling and for its signature."""

import time

import pytest
from support.bodies import DONE, in_turn, sends, silent, token
from support.clients import CHAT

from httpx_liveness import CallDeadlineExceeded, status_of
from httpx_liveness._core.limits import Limits

HEALTHY = sends(token(), DONE)
CEILING, HINT = 1.0, 1.5


def refuses(seconds):
    headers = {"retry-after-ms": str(1000 * seconds)}
    return sends(b"{}", content_type="application/json", status=429, headers=headers)


@pytest.fixture
def pause_the_queue(make_client, narrow):
    """Another client's refusal makes every call to this URL wait for `HINT`."""

    def pause(url, **arguments):
        other = make_client(rescue_until="end", max_attempts=1)
        assert other.fetch(url, **arguments).status_code == 429

    return pause


@pytest.fixture
def short_default_ceiling(monkeypatch, names):
    monkeypatch.setattr(Limits, "_default_ceiling", lambda *_: CEILING)
    return lambda server: server.url.replace("127.0.0.1", "provider.test") + CHAT


def test_the_default_ceiling_leaves_out_a_wait(
    short_default_ceiling, pause_the_queue, serve, connect
):
    client = connect(rescue_until="end")
    pause_the_queue(url := short_default_ceiling(serve(in_turn(refuses(HINT), HEALTHY))))
    status = status_of(client.fetch(url))
    assert status.state == "completed" and status.waited_seconds > CEILING


def test_also_one_for_the_calls_own_hint(short_default_ceiling, serve, connect):
    url = short_default_ceiling(serve(in_turn(refuses(HINT), HEALTHY)))
    assert connect(rescue_until="end").fetch(url).status_code == 200


def test_but_still_ends_what_is_stuck_afterwards(short_default_ceiling, serve, connect):
    url = short_default_ceiling(serve(in_turn(refuses(0.5), silent)))
    with pytest.raises(CallDeadlineExceeded) as caught:
        connect(rescue_until="end", hedge_after=0).fetch(url)
    assert caught.value.call.elapsed_seconds > CEILING + 0.4


def test_a_ceiling_that_the_user_set_counts_it(pause_the_queue, serve, connect):
    handle, client = (
        in_turn(refuses(10), HEALTHY),
        connect(rescue_until="end", max_call_seconds=0.3),
    )
    pause_the_queue(url := serve(handle).url + CHAT)
    with pytest.raises(CallDeadlineExceeded) as caught:
        client.fetch(url)
    assert (caught.value.call.requests_sent, len(handle.seen)) == (0, 1)


def signed(age, **more):
    at = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() - age))
    return {"Authorization": "AWS4-HMAC-SHA256 Credential=id/x", "X-Amz-Date": at, **more}


def test_a_signature_that_ages_in_the_queue_raises_unsent(pause_the_queue, serve, connect):
    handle, client = in_turn(refuses(HINT), HEALTHY), connect(rescue_until="end")
    pause_the_queue(url := serve(handle).url + CHAT, headers=signed(0))
    with pytest.raises(client.lib.ConnectTimeout, match="signature grew too old"):
        client.fetch(url, headers=signed(239.5))
    assert len(handle.seen) == 1
    assert client.fetch(url, headers=signed(0)).status_code == 200


def test_one_that_ages_after_a_refusal_gives_that_response(serve, connect):
    handle = in_turn(refuses(HINT), HEALTHY)
    response = connect(rescue_until="end").fetch(serve(handle).url + CHAT, headers=signed(238.8))
    assert (response.status_code, len(handle.seen)) == (429, 1)
