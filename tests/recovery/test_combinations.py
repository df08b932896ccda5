"""Faults where two features meet: hedges, reconnects, kept connections and event loops."""

import asyncio
import gc
import threading
import time
import weakref

import httpx
import pytest
import trio
from support.bodies import DONE, PING, SSE, data, in_turn, plays, sends, silent, token
from support.clients import CHAT, STREAM, eventually, require_trio

from httpx_liveness import AsyncLivenessTransport
from httpx_liveness._core import limits
from httpx_liveness._transport.hedging import Hedging

HEDGE = {"hedge_after": 0.1, "hedge_budget": 1}
ANSWER = token() + DONE


def async_client(**arguments):
    return httpx.AsyncClient(transport=AsyncLivenessTransport(verify=False, **arguments))


@pytest.mark.parametrize("task", ["drain", "hedge"])
def test_a_closed_loop_is_not_kept_by_a_task_of_ours(task, serve):
    async def close_at_the_last_frame():
        async with async_client().stream("POST", url, json=STREAM) as response:
            chunks = response.aiter_raw()
            assert await anext(chunks) == ANSWER
        await chunks.aclose()

    async def leave_in_a_race():
        call = asyncio.ensure_future(async_client(**HEDGE).post(url, json=STREAM))
        await asyncio.to_thread(eventually, lambda: len(handle.seen) == 2)
        assert not call.done()

    handle = in_turn(plays(ANSWER, 0.2) if task == "drain" else silent)
    url, loop = serve(handle).url + CHAT, asyncio.new_event_loop()
    loop.run_until_complete(close_at_the_last_frame() if task == "drain" else leave_in_a_race())
    loop.run_until_complete(asyncio.sleep(0.01))  # For httpx's generators, which were dropped.
    loop.close()
    reference = weakref.ref(loop)
    del loop
    eventually(lambda: (gc.collect(), reference() is None)[1], timeout=3)


@pytest.mark.parametrize("late", [b"", PING], ids=["silence", "a ping"])
def test_a_closed_client_leaves_no_task(late, serve):
    async def tasks_after_a_call():
        async with async_client(drain_timeout=30) as client:
            async with client.stream("POST", url, json=STREAM) as response:
                chunks = response.aiter_raw()
                assert await anext(chunks) == ANSWER
            closed.set()
            deadline = time.monotonic() + 10
            while late and len(asyncio.all_tasks()) == 1:
                assert time.monotonic() < deadline
                await asyncio.sleep(0.01)
        return [task.get_coro().__name__ for task in asyncio.all_tasks()]

    def go_on(peer):
        closed.wait(10), peer.send(late), peer.pause()

    closed = threading.Event()
    url = serve(plays(ANSWER, then=go_on)).url + CHAT
    assert asyncio.run(tasks_after_a_call()) == ["tasks_after_a_call"]


@pytest.mark.parametrize("how", ["pop", "del"])
def test_hedge_may_remove_a_key(how, provide, make_client):
    def elsewhere(request):
        if how == "pop":
            request.headers.pop("Authorization", None)
        elif request.headers.get("Authorization"):
            del request.headers["Authorization"]
        request.url = httpx.URL(other.url + CHAT)
        return request

    other, client = provide("healthy"), make_client(**HEDGE, hedge=elsewhere, stall_timeout=1)
    response = client.fetch(provide("silence").url + CHAT, headers={"Authorization": "Bearer one"})
    assert response.body.endswith(DONE)


@pytest.mark.parametrize(
    "key", [{"params": {"key": "hush"}}, {"headers": {"Cf-Access-Jwt-Assertion": "hush"}}]
)
def test_no_key_follows_a_hedge_to_another_origin(key, provide, make_client):
    def elsewhere(request):
        request.url = request.url.copy_with(port=httpx.URL(other.url).port)
        return request

    other = provide("healthy")
    make_client(**HEDGE, hedge=elsewhere).fetch(provide("silence").url + CHAT, **key)
    (seen,) = other.requests
    assert "hush" not in seen.target and "hush" not in seen.headers.values()


@pytest.mark.parametrize("hedge_after", [0, 60])
def test_a_drain_delivers_what_was_held(hedge_after, serve, connect):
    answer = data({"type": "response.created"}) + data({"type": "response.completed"})
    client = connect(
        hedge_after=hedge_after,
        drain_timeout=0.1,
        is_progress=lambda frame: b"output_text" in frame.data,
    )
    assert client.fetch(serve(sends(answer, then="pause")).url + "/v1/responses").body == answer


@pytest.mark.parametrize("hedge_after", [0, 60])
def test_a_quiet_subscription_is_left_alone(hedge_after, serve, make_client, monkeypatch):
    monkeypatch.setattr(limits, "_LOCAL_STALL", 0.5)
    client = make_client(hedge_after=hedge_after, hedge=lambda request: request)
    url = serve(plays(PING, 1.0, token())).url + "/mcp"
    assert client.fetch(url, "GET", headers={"Accept": SSE}, timeout=None).body == PING + token()


def test_an_interrupt_in_the_hedges_task_loses_no_slot(serve, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Hedging, "describe", interrupt)
    client = async_client(**HEDGE)
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(client.post(serve(silent).url + CHAT, json=STREAM))
    eventually(lambda: (gc.collect(), not client._transport._state.pool._holders)[1], timeout=2)


def test_nothing_that_hedge_raises_crashes_trio(serve):
    require_trio()

    class Stop(BaseException):
        pass

    def stop(request):
        raise Stop

    async def call():
        async with async_client(**HEDGE, hedge=stop) as client:
            return (await client.post(url, json=STREAM)).content

    url = serve(plays(0.5, ANSWER)).url + CHAT
    assert trio.run(call) == ANSWER


@pytest.mark.parametrize("hedge_after", [0, 60])
def test_a_cancelled_call_needs_no_collector_to_free_its_body(hedge_after, serve):
    async def cancel_a_call():
        request = client.build_request("POST", serve(handle).url + CHAT, json=STREAM)
        call = asyncio.ensure_future(client.send(request))
        await asyncio.to_thread(eventually, lambda: handle.seen)
        call.cancel()
        await asyncio.wait([call])
        return weakref.ref(request.stream)

    handle, client = in_turn(silent), async_client(hedge_after=hedge_after)
    gc.disable()
    try:
        body = asyncio.run(cancel_a_call())
        eventually(lambda: body() is None, timeout=2.5)
    finally:
        gc.enable()
