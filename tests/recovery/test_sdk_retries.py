"""The SDKs make three attempts. That must not defeat a limit."""

import time

import anthropic
import anyio
import pytest
from support.bodies import DONE, in_turn, sends, silent
from support.checks import ends_at
from support.clients import CHAT, eventually, in_thread
from support.sdks import SDK

import httpx_liveness as hl
from httpx_liveness._runtime import clock
from httpx_liveness.testing import ANSWER


@pytest.fixture(params=["openai-sync", "openai-async", "anthropic-sync", "anthropic-async"])
def sdk(request):
    name, mode = request.param.split("-")
    return lambda url, **settings: SDK(name, mode == "async", url, **settings)


def test_a_stream_that_only_pings_is_a_timeout(sdk, provide):
    provider = provide("comment_pings")
    client = sdk(provider.url, stall_timeout=0.3)
    with pytest.raises(client.module.APITimeoutError) as caught:
        client.ask(stream=True)
    assert isinstance(hl.find_error(caught.value), hl.StreamStalled)


@pytest.mark.parametrize("fault", ["silence", "padded_json"])
def test_the_ceiling_is_not_tripled(fault, sdk, provide):
    provider = provide(fault)
    client = sdk(provider.url, max_call_seconds=0.5)
    with pytest.raises(client.module.APITimeoutError) as caught:
        client.ask()
    error = hl.find_error(caught.value)
    assert (type(error).__name__, error.call.attempt) == ("CallDeadlineExceeded", 3)
    assert len(provider.requests) == 1


def test_a_stall_is_retried_under_the_first_deadline(sdk, provide):
    provider = provide("silence")
    client = sdk(provider.url, stall_timeout=1.0, max_call_seconds=1.9)
    with ends_at(1.9, client.module.APITimeoutError) as caught:
        client.ask()
    assert isinstance(hl.find_error(caught.value), hl.CallDeadlineExceeded)
    assert len(provider.requests) == 2


def test_a_retry_can_cure_a_stall(sdk, provide):
    provider = provide("silence", "overloaded", "healthy")
    assert ANSWER in repr(sdk(provider.url, stall_timeout=0.5).ask())


@pytest.mark.parametrize("fault", ["silence", "padded_json"])
def test_an_abort_is_never_sent_again(fault, sdk, provide):
    provider = provide(fault)
    client = sdk(provider.url)
    future = in_thread(client.ask)
    eventually(lambda: provider.requests)
    assert client.transport.abort_all() == 1
    assert isinstance(hl.find_error(future.exception(10)), hl.CallAborted)
    assert len(provider.requests) == 1


def test_redirects_belong_to_their_attempt(sdk, serve):
    redirect = sends(status=307, headers={"Location": "/elsewhere"})
    handle = in_turn(redirect, silent)
    client = sdk(serve(handle).url, max_call_seconds=0.7)
    with pytest.raises(client.module.APITimeoutError):
        client.ask()
    assert len(handle.seen) == 2


def test_a_scope_stops_the_next_attempt_during_the_back_off(sdk, provide):
    provider, job = provide("overloaded"), hl.scope()
    client = sdk(provider.url)
    client.client._calculate_retry_timeout = lambda *args, **kwargs: job.abort() * 0.0
    with job, pytest.raises(client.module.APIConnectionError) as caught:
        client.ask()
    assert isinstance(hl.find_error(caught.value), hl.CallAborted)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(("ceiling", "sent"), [(500, 1), (700, 2)])
def test_the_ceiling_spans_a_long_retry_after(ceiling, sent, is_async, serve, monkeypatch):
    handle = in_turn(sends(status=429, headers={"Retry-After": "600"}), sends(status=400))
    client = SDK("anthropic", is_async, serve(handle).url, max_call_seconds=ceiling)
    real = clock.with_sleep

    def skip_the_wait(*args, **kwargs):
        wait = type(client.client)._calculate_retry_timeout(client.client, *args, **kwargs)
        monkeypatch.setattr(clock, "with_sleep", lambda: real() + wait)
        return 0.0

    client.client._calculate_retry_timeout = skip_the_wait
    with pytest.raises(anthropic.APITimeoutError if sent == 1 else anthropic.BadRequestError):
        client.ask()
    assert len(handle.seen) == sent


def count(n):
    return {"X-Stainless-Retry-Count": str(n)}


@pytest.fixture
def expired(provide, make_client):
    """A client whose thread has just had attempt 0 run into its ceiling."""
    client, provider = make_client(), provide("silence", "healthy")
    with pytest.raises(hl.CallDeadlineExceeded):
        limit = {"liveness": {"max_call_seconds": 0.3}}
        client.fetch(provider.url, headers=count(0), extensions=limit)
    return client, provider.url


@pytest.mark.parametrize(
    "change",
    [
        {"headers": count(0)},
        {"headers": count(2)},
        {"headers": count("one")},
        {"headers": {}},
        {"json": {"stream": True, "model": "other"}},
        {"params": {"other": 1}},
        {"method": "PUT", "json": {"model": "m", "stream": True}},
    ],
)
def test_only_the_next_attempt_at_the_same_request_is_a_retry(change, expired):
    client, url = expired
    assert client.fetch(url, **{"headers": count(1), **change}).body.endswith(DONE)


def test_only_in_the_same_thread(expired):
    client, url = expired
    assert client.start(url, headers=count(1)).result(10).body.endswith(DONE)
    with pytest.raises(hl.CallDeadlineExceeded):
        client.fetch(url, headers=count(1))


def test_only_within_three_minutes(expired, monkeypatch):
    client, url = expired
    real = clock.with_sleep
    monkeypatch.setattr(clock, "with_sleep", lambda: real() + 181)
    assert client.fetch(url, headers=count(1)).body.endswith(DONE)


@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-trio"])
def test_a_child_task_does_not_inherit_its_parents_call(provide, connect):
    client, provider, statuses = connect(max_call_seconds=1), provide("silence", "healthy"), []

    async def post(n):
        statuses.append((await client.client.post(provider.url, headers=count(n))).status_code)

    async def main():
        with pytest.raises(hl.CallDeadlineExceeded):
            await post(0)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(post, 1)
        with pytest.raises(hl.CallDeadlineExceeded):
            await post(1)

    client.portal.call(main)
    assert statuses == [200]


def test_the_ceiling_spans_the_redirects_of_a_plain_client(serve, make_client):
    def slow_redirect(peer):
        peer.pause(0.2)
        sends(status=307, headers={"Location": CHAT})(peer)

    client = make_client(max_call_seconds=0.7, client={"follow_redirects": True})
    with ends_at(0.7, hl.CallDeadlineExceeded):
        client.fetch(serve(slow_redirect).url)


def test_an_unfollowed_redirect_binds_no_later_call(serve, make_client):
    client = make_client(max_call_seconds=0.5)
    url = serve(sends(status=307, headers={"Location": "/"})).url
    request = client.fetch(url).request
    time.sleep(0.6)
    assert client.client.send(request).status_code == 307
    time.sleep(0.6)
    assert client.fetch(url).status_code == 307
