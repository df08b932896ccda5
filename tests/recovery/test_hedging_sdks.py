"""To an SDK, a rescued call is one ordinary response."""

import asyncio
import re

import pytest
from support.bodies import in_turn
from support.sdks import MESSAGES, SDK

from httpx_liveness import StreamStalled, find_error
from httpx_liveness.testing import ANSWER, _behaviours, _dialects

HEDGE = {"hedge_after": 0.1, "hedge_budget": 1}
# name: (the SDK, its resource, the request, the text of its result, its stream's accumulator)
APIS = {
    "chat": (
        "openai",
        lambda client: client.chat.completions,
        {"messages": MESSAGES},
        lambda result: result.choices[0].message.content,
        "get_final_completion",
    ),
    "responses": (
        "openai",
        lambda client: client.responses,
        {"input": "Hi"},
        lambda result: result.output_text,
        "get_final_response",
    ),
    "messages": (
        "anthropic",
        lambda client: client.messages,
        {"messages": MESSAGES, "max_tokens": 9},
        lambda result: "".join(block.text for block in result.content),
        "get_final_message",
    ),
}


def with_id(name, behaviour):
    """Plays a behaviour, with `name` as the id of its answer and of its request."""

    def handle(peer):
        dialect, streams = _dialects.for_request(peer.request.target, peer.read_body())
        start, send = peer.start, peer.send
        ids = {"X-Request-ID": name, "Request-ID": name}
        peer.start = lambda kind, status=200, headers=None: start(kind, status, ids)
        peer.send = lambda part: send(re.sub(rb'"[cmr]1"', b'"%b"' % name.encode(), part))
        behaviour(_behaviours.Reply(peer, dialect, streams, 0.03))
        if not streams:
            peer.finish()

    return handle


def hangs(reply):
    (_behaviours.empty_deltas if reply.streams else _behaviours.padded_json)(reply)


def ask(api, is_async, streams, url, **settings):
    """The result as the SDK assembles it, and the transport's status."""
    name, resource, request, _, final = APIS[api]
    sdk, request = SDK(name, is_async, url, **settings), {"model": "m", **request}
    resource = resource(sdk.client)

    async def ask_async():
        async with sdk.client:
            if not streams:
                return await resource.create(**request)
            async with resource.stream(**request) as stream:
                return await getattr(stream, final)()

    def ask_sync():
        with sdk.client:
            if not streams:
                return resource.create(**request)
            with resource.stream(**request) as stream:
                return getattr(stream, final)()

    return asyncio.run(ask_async()) if is_async else ask_sync(), sdk.transport.status()


def retry_counts(handle):
    return [request.headers["x-stainless-retry-count"] for request in handle.seen]


each_api = pytest.mark.parametrize("api", APIS)
each_mode = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@each_api
@each_mode
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "stream"])
def test_a_hang_after_the_opening_is_rescued_without_a_retry(api, is_async, streams, serve):
    handle = in_turn(with_id("loser", hangs), with_id("winner", _behaviours.healthy))
    result, status = ask(api, is_async, streams, serve(handle).url, **HEDGE)
    assert (result.id, APIS[api][3](result)) == ("winner", ANSWER)
    assert "loser" not in result.model_dump_json(warnings=False)
    assert streams or result._request_id == "winner"
    assert (status.state, status.hedge_won, status.request_id) == ("completed", True, "winner")
    assert retry_counts(handle) == ["0", "0"]
    assert handle.seen[0].disconnected.wait(5)


@each_api
@each_mode
def test_if_both_hang_behind_held_headers_the_sdk_sends_no_more(api, is_async, serve):
    handle = in_turn(with_id("loser", hangs))
    with pytest.raises(Exception, match="timed out") as caught:
        ask(api, is_async, True, serve(handle).url, **HEDGE, stall_timeout=0.8)
    assert isinstance(find_error(caught.value), StreamStalled)
    assert retry_counts(handle) == ["0", "0"]
