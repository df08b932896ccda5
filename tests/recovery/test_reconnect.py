import time
from contextlib import nullcontext

import anyio
import pytest
from support.bodies import DONE, PING, ROLE, hangs_up, in_turn, repeats, sends, silent, token
from support.checks import ends_at
from support.clients import CHAT, eventually
from support.sdks import SDK

from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled
from httpx_liveness._transport.recovery import Recovery

ANSWER = token() + DONE
HEALTHY = sends(ANSWER, headers={"X-Attempt": "second"})
JSON = "application/json"


@pytest.fixture
def client(connect):
    return connect(stall_timeout=0.4, reconnects=1)


@pytest.mark.parametrize(
    "fault",
    [
        silent,
        hangs_up,
        repeats(PING),
        repeats(PING, gzip=True),
        repeats(PING, headers={"Content-Length": "99999"}),
        sends(b"data: half a fr", then="pause"),
        sends(ROLE, then="hang_up"),
        sends(ROLE, then="pause"),
        sends(ROLE),
    ],
    ids=[
        *("silence", "dropped", "pings", "encoding", "length", "mid-line"),
        *("opening, drop", "opening, stall", "opening, clean end"),
    ],
)
def test_a_call_without_output_is_sent_again(fault, serve, connect, tls):
    events, handle = [], in_turn(fault, HEALTHY)
    client = connect(stall_timeout=0.4, reconnects=1, heartbeat_interval=0, on_event=events.append)
    response = client.fetch(serve(handle, tls=tls).url + CHAT)
    assert (response.body, response.headers["X-Attempt"]) == (ANSWER, "second")
    first, second = handle.seen
    assert (first.body, first.headers) == (second.body, second.headers)
    assert first.connection != second.connection
    client.close()
    assert first.disconnected.wait(5)
    assert [event.type for event in events] == [
        *("call_started", "call_reconnected", "response_started", "call_finished")
    ]
    assert (events[-1].call.state, events[-1].call.attempt) == ("completed", 2)


def test_padded_json_gives_way_to_the_document(serve, client):
    handle = in_turn(repeats(b" ", content_type=JSON), sends(b'{"a": 1}', content_type=JSON))
    assert client.fetch(serve(handle).url).body == b'{"a": 1}'


def test_the_new_connection_is_fresh_and_fits_a_full_pool(serve, connect):
    def drops_later(peer):
        eventually(lambda: len(handle.seen) == 2 and len(client.transport.calls()) == 1)
        hangs_up(peer)

    handle = in_turn(drops_later, HEALTHY)
    client = connect(reconnects=1, limits=connect().lib.Limits(max_connections=2))
    url = serve(handle).url
    future = client.start(url)
    eventually(lambda: handle.seen)
    client.fetch(url)  # Leaves an idle connection, which may be as dead as the first.
    assert future.result(10).body == ANSWER
    assert [request.connection for request in handle.seen] == [1, 2, 3]


@pytest.mark.parametrize(
    ("path", "method", "fault"),
    [
        (CHAT, "POST", sends(ROLE, token(), then="pause")),
        (CHAT, "POST", sends(status=202, then="pause")),
        ("/export", "POST", sends(ROLE, then="pause")),
        ("/export", "POST", sends(b'{"rows": [', content_type=JSON, then="pause")),
        ("/news", "GET", repeats(PING)),
    ],
    ids=["output", "a status", "any progress", "a document's start", "a subscription's headers"],
)
def test_never_after_the_release_point(path, method, fault, serve, client):
    handle = in_turn(fault, HEALTHY)
    with pytest.raises(StreamStalled):
        client.fetch(serve(handle).url + path, method)
    assert len(handle.seen) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_nor_for_a_status(status, serve, client):
    handle = in_turn(sends(b"{}", content_type=JSON, status=status), HEALTHY)
    assert client.fetch(serve(handle).url + CHAT).status_code == status


@pytest.mark.parametrize(
    "second",
    [sends(b"NO", status=503), sends(b"NO", status=401), hangs_up, sends(ROLE, then="hang_up")],
    ids=["a transient status", "an expired key", "dropped", "the same again"],
)
def test_if_the_resend_fails_too_the_caller_gets_the_first_failure(second, serve, client):
    stream = client.open(serve(in_turn(sends(PING, then="hang_up"), second)).url + CHAT)
    assert (stream.response.status_code, stream.next()) == (200, PING)
    with pytest.raises(client.lib.RemoteProtocolError, match="incomplete chunked read"):
        stream.next()


@pytest.mark.parametrize("status", [201, 307, 400])
def test_but_a_final_response_to_it_goes_to_the_caller(status, serve, client):
    handle = in_turn(sends(PING, then="hang_up"), sends(b"FINAL", status=status))
    response = client.fetch(serve(handle).url + CHAT)
    assert (response.status_code, response.body) == (status, b"FINAL")


@pytest.mark.parametrize(("age", "requests"), [(200, 2), (250, 1)])
def test_an_old_aws_signature_is_not_sent_again(age, requests, serve, client):
    signed_at = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() - age))
    headers = {"Authorization": "AWS4-HMAC-SHA256 Credential=x", "X-Amz-Date": signed_at}
    handle = in_turn(sends(ROLE, then="hang_up"), HEALTHY)
    # Raised by `open`, and so before the headers, where an SDK signs anew.
    with pytest.raises(client.lib.RemoteProtocolError) if requests == 1 else nullcontext():
        client.open(serve(handle).url + CHAT, headers=headers).rest()
    assert len(handle.seen) == requests


def test_never_with_a_body_that_cannot_be_replayed(provide, client):
    provider = provide("silence", "healthy")
    with pytest.raises(StreamStalled):
        client.fetch(provider.url, content=iter([b"once"]))
    assert len(provider.requests) == 1


def test_only_as_often_as_allowed_and_by_default_never(provide, connect):
    for reconnects, requests in ((None, 1), (2, 3)):
        provider = provide("comment_pings")
        with ends_at(0.3 * requests, StreamStalled) as caught:
            connect(stall_timeout=0.3, reconnects=reconnects).fetch(provider.url)
        call = caught.value.call
        assert len(provider.requests) == call.attempt == call.requests_sent == requests


def test_under_the_same_ceiling(provide, connect):
    with ends_at(0.8, CallDeadlineExceeded):
        connect(stall_timeout=0.2, reconnects=99, max_call_seconds=0.8).fetch(
            provide("silence").url
        )


def test_an_abort_ends_whichever_attempt_is_running(provide, connect):
    provider, client = provide("disconnect", "silence"), connect(reconnects=5)
    future = client.start(provider.url)
    eventually(lambda: len(provider.requests) == 2)
    assert client.transport.abort_all() == 1
    assert isinstance(future.exception(5), CallAborted)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-trio"])
def test_a_cancellation_between_two_attempts_ends_the_call(provide, connect, monkeypatch):
    client, real = connect(reconnects=1), Recovery.report

    async def main():
        with anyio.CancelScope() as scope:
            monkeypatch.setattr(Recovery, "report", lambda *args: scope.cancel() or real(*args))
            await client.client.post(provide("disconnect").url)

    client.portal.call(main)
    assert (client.transport.calls(), client.transport.status().state) == ([], "closed")


@pytest.mark.parametrize("hedge_after", [0, 30])
def test_an_sdk_does_not_retry_a_failure_behind_held_headers(hedge_after, provide):
    provider = provide("comment_pings", "silence")
    settings = {"reconnects": 1, "stall_timeout": 0.4, "hedge_after": hedge_after}
    sdk = SDK("openai", False, provider.url + "/v1", **settings)
    with pytest.raises(sdk.module.APITimeoutError):
        sdk.ask(stream=True)
    assert len(provider.requests) == 2
