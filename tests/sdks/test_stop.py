"""The manual's ways to a prompt Stop. An SDK that made no second attempt did not back off."""

import asyncio
import importlib

import pytest
from drivers import ASK
from support.clients import eventually, in_thread

from httpx_liveness import CallAborted, find_error
from httpx_liveness.testing import ANSWER

every_sdk = pytest.mark.parametrize("sdk", ["openai", "anthropic", "groq", "together"])
both_modes = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def create(names, is_async, max_retries, **options):
    client = names["async_client" if is_async else "client"].with_options(max_retries=max_retries)
    api = client.messages if "anthropic" in names else client.chat.completions
    return api.create(**ASK, max_tokens=9, **options)


def ask(names, is_async, max_retries):
    result = create(names, is_async, max_retries)
    return asyncio.run(result) if is_async else result


@pytest.fixture
def stop(recipe, provide):
    """Aborts a call. Gives the class that the caller catches, and how many attempts it took."""

    def run(heading, is_async, max_retries):
        provider = provide("silence")
        names = recipe(heading, provider.url)
        transport = names["transports"][is_async]
        future = in_thread(ask, names, is_async, max_retries)
        eventually(lambda: provider.requests)
        assert transport.abort_all() == 1
        error = future.exception(60)
        assert isinstance(find_error(error), CallAborted)
        assert len(provider.requests) == 1
        return type(error), find_error(error).call.attempt

    return run


@every_sdk
@both_modes
@pytest.mark.parametrize("max_retries", [0, 1])
def test_only_max_retries_spares_the_back_off(sdk, is_async, max_retries, stop):
    expected = importlib.import_module(sdk).APIConnectionError, 1 + max_retries
    assert stop(sdk, is_async, max_retries) == expected


@every_sdk
@both_modes
def test_reconnects_take_over_the_retries(sdk, is_async, recipe, provide):
    provider = provide("silence", "disconnect", "healthy")
    names = recipe(sdk, provider.url, reconnects=2, stall_timeout=0.5)
    assert ANSWER in repr(ask(names, is_async, max_retries=0))


@every_sdk
def test_an_abort_behind_held_headers_is_not_retried(sdk, recipe, provide):
    names = recipe(sdk, provide("silence_midway").url, rescue_until="end")
    transport = names["transports"][False]
    future = in_thread(lambda: list(create(names, False, max_retries=1, stream=True)))
    eventually(lambda: any(call.held_bytes for call in transport.calls()))
    assert transport.abort_all() == 1
    error = find_error(future.exception(60))
    assert isinstance(error, CallAborted) and error.call.attempt == 1


@every_sdk
@pytest.mark.parametrize(("fault", "state"), [("silence", "active"), ("disconnect", "failed")])
def test_cancelling_ends_a_call_or_a_back_off(sdk, fault, state, recipe, provide):
    provider = provide(fault)
    names = recipe(sdk, provider.url)
    transport = names["transports"][True]

    async def main():
        task = asyncio.ensure_future(create(names, True, max_retries=6))
        while not (task.done() or (provider.requests and transport.status().state == state)):
            await asyncio.sleep(0.005)
        before = transport.status()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return before

    assert asyncio.run(main()).call_id == transport.status().call_id
    assert transport.calls() == []
