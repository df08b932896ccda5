"""A request that may leave something behind is sent once, by us and by the SDK."""

import contextlib
import time

import pytest
from support.bodies import DONE, hangs_up, in_turn, plays, sends, token
from support.clients import CHAT, STREAM
from support.sdks import SDK

from httpx_liveness import StreamTruncated, find_error, status_of
from httpx_liveness._transport import exchange
from httpx_liveness.testing import Fault

MCP = {"tools": [{"type": "mcp", "server_label": "PRIVATE"}]}
SLOW = plays(0.3, token(), DONE)
HEDGES = {"hedge": lambda request: request, "hedge_after": 0.02}


@pytest.mark.parametrize(
    ("first", "settings"), [(SLOW, HEDGES), (hangs_up, {"reconnects": 1}), (hangs_up, {})]
)
def test_in_a_rescue_no_other_setting_sends_it_again(first, settings, serve, connect):
    handle, client = in_turn(first, sends(token(), DONE)), connect(rescue_until="end", **settings)
    with contextlib.suppress(client.lib.RemoteProtocolError):
        client.fetch(serve(handle).url + CHAT, json=STREAM | MCP)
    assert len(handle.seen) == 1


def test_the_log_gives_each_reason_once_and_no_value(provide, make_client, caplog):
    exchange._say_it_is_sent_once.cache_clear()
    client, url = make_client(rescue_until="end"), provide("healthy").url + CHAT
    for more in [MCP, {"conversation": "PRIVATE"}, {}] * 2:
        client.fetch(url, json=STREAM | more)
    client.fetch(url, "GET")  # Nobody expects a rescue of what is no model call.
    first, second = (line for line in caplog.messages if "sent only once" in line)
    assert "`mcp`" in first and "`conversation`" in second and "PRIVATE" not in caplog.text


def test_a_hedge_that_was_allowed_elsewhere_never_goes_to_the_first_origin(
    serve, make_client, caplog
):
    def to_the_spare(request):
        request.url = type(request.url)(spare.url + CHAT)
        request.headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=x"
        request.headers["X-Amz-Date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(0))
        return request

    first, spare = in_turn(SLOW), serve(too_late := in_turn(SLOW))
    client = make_client(hedge=to_the_spare, hedge_after=0.02)
    assert client.fetch(serve(first).url + CHAT, json=STREAM | MCP).body == token() + DONE
    assert (len(first.seen), len(too_late.seen), caplog.messages) == (1, 0, [])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["openai", "anthropic"])
@pytest.mark.parametrize(("more", "requests"), [(MCP, 1), ({}, 3)])
def test_an_sdk_does_not_repeat_it_for_an_error_that_only_we_raise(
    more, requests, name, is_async, provide
):
    provider = provide(Fault("truncation", "text"))
    sdk = SDK(name, is_async, provider.url + "/v1" * (name == "openai"))
    with pytest.raises(sdk.module.APIConnectionError) as caught:
        sdk.ask(extra_body=more)
    assert isinstance(find_error(caught.value), StreamTruncated)
    assert len(provider.requests) == requests


def test_but_retries_it_after_a_drop_as_it_always_has(provide):
    provider = provide(Fault("drop"), "healthy")
    assert SDK("openai", False, provider.url + "/v1").ask(extra_body=MCP).choices
    assert len(provider.requests) == 2


@pytest.mark.parametrize("streams", [False, True])
def test_enforce_false_passes_a_truncated_answer_and_sends_nothing_again(streams, provide, connect):
    provider = provide(Fault("truncation", "text"), "healthy")
    client = connect(rescue_until="end", enforce=False)
    response = client.fetch(provider.url + CHAT, json={"model": "m", "stream": streams})
    assert response.body and len(provider.requests) == 1
    assert status_of(response).state == "truncated"
