import anyio
import pytest
from support.bodies import DONE, PING, hangs_up, in_turn, repeats, sends, silent, token
from support.checks import ends_at
from support.clients import eventually

from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled
from httpx_liveness._core.call import Call

ANSWER = token() + DONE
HEALTHY = sends(ANSWER, headers={"X-Attempt": "second"})
JSON = "application/json"


@pytest.fixture
def client(connect):
    return connect(stall_timeout=0.4, reconnects=1)


@pytest.mark.parametrize(
    ("fault", "has_headers"),
    [
        (silent, False),
        (hangs_up, False),
        (repeats(PING), True),
        (sends(b": ping\n", then="pause"), True),
        (sends(PING, then="hang_up"), True),
    ],
    ids=["silence", "dropped", "pings", "comment line", "dropped after pings"],
)
def test_a_call_without_progress_is_sent_again(fault, has_headers, serve, connect, tls):
    events, handle = [], in_turn(fault, HEALTHY)
    client = connect(stall_timeout=0.4, reconnects=1, heartbeat_interval=0, on_event=events.append)
    response = client.fetch(serve(handle, tls=tls).url)
    assert response.body.replace(b": ping\n", b"").lstrip() == ANSWER
    assert ("X-Attempt" not in response.headers) is has_headers
    first, second = handle.seen
    assert (first.body, first.headers) == (second.body, second.headers)
    assert first.disconnected.wait(5)
    client.close()
    assert sorted(event.type for event in events) == [
        *("call_finished", "call_reconnected", "call_started", "response_started")
    ]
    assert (events[-1].call.state, events[-1].call.attempt) == ("completed", 2)


def test_padded_json_is_followed_by_the_document(serve, client):
    handle = in_turn(repeats(b" ", content_type=JSON), sends(b'{"a": 1}', content_type=JSON))
    assert client.fetch(serve(handle).url).body.lstrip() == b'{"a": 1}'


def test_a_byte_order_mark_does_not_land_in_the_middle(serve, client):
    handle = in_turn(sends(PING, then="hang_up"), sends(b"\xef", b"\xbb\xbf" + ANSWER))
    assert client.fetch(serve(handle).url).body == PING + ANSWER


def test_the_new_connection_is_fresh_and_fits_a_full_pool(serve, connect):
    handle = in_turn(repeats(PING), HEALTHY, HEALTHY)
    client = connect(
        stall_timeout=0.4, reconnects=1, limits=connect().lib.Limits(max_connections=2)
    )
    url = serve(handle).url
    stream = client.open(url)
    client.fetch(url)  # Leaves an idle connection, which may be as dead as the first.
    assert stream.rest().endswith(ANSWER)
    assert [request.connection for request in handle.seen] == [1, 2, 3]


@pytest.mark.parametrize(
    "fault",
    [
        sends(token(), then="pause"),
        sends(b"data: half a fr", then="pause"),
        sends(b"event: message\n", then="pause"),
        sends(status=202, then="pause"),
        repeats(PING, gzip=True),
        repeats(PING, headers={"Content-Length": "99999"}),
    ],
    ids=["content", "mid-line", "mid-frame", "status", "encoding", "length"],
)
def test_never_when_a_new_body_could_not_follow(fault, serve, client):
    handle = in_turn(fault, HEALTHY)
    with pytest.raises(StreamStalled):
        client.fetch(serve(handle).url)
    assert len(handle.seen) == 1


@pytest.mark.parametrize(
    "second",
    [
        sends(b"WRONG", status=503),
        sends(b"WRONG", content_type=JSON),
        sends(b"WRONG", headers={"Content-Length": "5"}),
        sends(b"WRONG", headers={"Content-Encoding": "gzip"}),
        hangs_up,
    ],
    ids=["status", "type", "length", "encoding", "dropped"],
)
def test_if_the_new_response_does_not_fit_the_first_error_is_raised(second, serve, client):
    chunks = []
    with pytest.raises(StreamStalled):
        client.fetch(serve(in_turn(repeats(PING), second)).url, on_chunk=chunks.append)
    with pytest.raises(client.lib.RemoteProtocolError, match="incomplete chunked read"):
        url = serve(in_turn(sends(PING, then="hang_up"), second)).url
        client.fetch(url, on_chunk=chunks.append)
    assert set(chunks) == {PING}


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
        assert len(provider.requests) == caught.value.call.attempt == requests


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
    client, real = connect(reconnects=1), Call.reconnect

    async def main():
        with anyio.CancelScope() as scope:
            monkeypatch.setattr(Call, "reconnect", lambda *args: scope.cancel() or real(*args))
            await client.client.post(provide("disconnect").url)

    client.portal.call(main)
    assert (client.transport.calls(), client.transport.status().state) == ([], "closed")
