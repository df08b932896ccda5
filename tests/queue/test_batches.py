"""Batches under a limit, on real sockets."""

import asyncio
import gc
import json
import logging
import os
import time
from importlib.util import find_spec

import httpx
import pytest
from support.checks import python
from support.clients import CHAT, STREAM, eventually

from httpx_liveness import AsyncLivenessTransport, CallAborted
from httpx_liveness.testing import RateLimit, Script

RESCUE = {"rescue_until": "end", "max_attempts": 2}
REQUESTS = {
    "streamed": (CHAT, STREAM),
    "whole": (CHAT, {"model": "m", "messages": []}),
    "embeddings": ("/v1/embeddings", {"model": "m", "input": "hello"}),
}


def refusal(seconds):
    headers = {"Content-Type": "application/json", "retry-after-ms": str(int(seconds * 1000))}
    return Script(b'{"error": {"code": "rate_limit_exceeded"}}', status=429, headers=headers)


def statuses(calls):
    return [call.result(20).status_code for call in calls]


@pytest.mark.parametrize("request_kind", REQUESTS)
def test_a_batch_finishes_at_its_limit(connect, provide, request_kind):
    provider, client = provide("healthy", limit=RateLimit(requests=5, per=1)), connect(**RESCUE)
    path, body = REQUESTS[request_kind]
    calls = [client.start(provider.url + path, json=body) for _ in range(14)]
    assert statuses(calls) == [200] * 14
    assert provider.refused
    assert len(provider.requests) - len(provider.refused) == 14


def test_threads_and_loops_share_one_queue_and_the_oldest_goes_first(make_client, provide, narrow):
    kinds = ["httpx-sync", "httpx2-asyncio", "httpx-trio", "httpx2-sync", "httpx-asyncio"]
    clients = [make_client(kind, **RESCUE) for kind in kinds]
    provider, calls = provide(refusal(1.5), "healthy"), []
    for number, client in enumerate(clients):
        calls.append(client.start(provider.url + CHAT, json={**STREAM, "seed": number}))
        assert client.wait_for_phase("waiting").waiting_on == "http_429"
    assert statuses(calls) == [200] * 5
    assert [json.loads(seen.body)["seed"] for seen in provider.requests] == [0, 0, 1, 2, 3, 4]


def test_another_key_or_model_does_not_wait(make_client, provide, narrow):
    provider, client = provide(refusal(20), "healthy"), make_client(**RESCUE)
    client.start(url := provider.url + CHAT)
    client.wait_for_phase("waiting")
    others = [
        client.start(url, headers={"Authorization": "Bearer other"}),
        client.start(url + "?key=other"),
        client.start(url, json={**STREAM, "model": "other"}),
    ]
    assert [call.result(5).status_code for call in others] == [200] * 3


def test_a_provider_that_refuses_everything_gives_each_call_its_own_response(connect, provide):
    provider, client = provide("overloaded"), connect(rescue_until="end", outage_seconds=0.6)
    began = time.monotonic()
    calls = [client.start(provider.url + CHAT) for _ in range(10)]
    assert len(set(statuses(calls)) - {200}) == 1
    assert time.monotonic() - began >= 0.6
    before = len(provider.requests)
    assert client.fetch(provider.url + CHAT).is_error
    assert len(provider.requests) == before + 1


def test_a_call_that_hangs_in_a_throttled_batch_is_rescued(connect, provide):
    provider = provide("healthy", "comment_pings", "healthy", limit=RateLimit(requests=3, per=0.2))
    client = connect(**RESCUE, stall_timeout=1)
    assert statuses([client.start(provider.url + CHAT) for _ in range(15)]) == [200] * 15
    assert len(provider.requests) - len(provider.refused) == 16


def test_a_wait_is_not_silence(connect, provide):
    provider, client = provide(refusal(1.2), "healthy"), connect(**RESCUE, stall_timeout=0.6)
    assert client.fetch(provider.url + CHAT).status_code == 200
    assert len(provider.requests) == 2


def test_an_aborted_wait_ends_at_once_and_the_next_call_gets_its_turn(connect, provide, narrow):
    provider, client = provide(refusal(1), "healthy"), connect(**RESCUE)
    first = client.start(provider.url + CHAT)
    waiting = client.wait_for_phase("waiting")
    second = client.start(provider.url + CHAT)
    client.transport.abort(waiting.call_id)
    with pytest.raises(CallAborted):
        first.result(0.9)
    assert statuses([second]) == [200]
    assert len(provider.requests) == 2


@pytest.mark.parametrize("how", ["aborted", "cancelled", "collected", "loop closed"])
def test_no_turn_is_lost_with_a_call_that_ends_as_it_gets_one(make_client, provide, narrow, how):
    """The loop stands still while the turn comes, so the call has it and cannot use it."""
    provider, loop = provide(refusal(0.5), "healthy"), asyncio.new_event_loop()
    transport = AsyncLivenessTransport(**RESCUE)
    client = httpx.AsyncClient(transport=transport)
    task = loop.create_task(client.post(provider.url + CHAT, json=STREAM))

    async def until_it_waits():
        while [call.phase for call in transport.calls()] != ["waiting"]:
            await asyncio.sleep(0.002)

    loop.run_until_complete(until_it_waits())
    behind = make_client(**RESCUE).start(provider.url + CHAT)
    time.sleep(0.8)
    assert len(provider.requests) == 1
    if how == "aborted":
        transport.abort_all()
    elif how == "cancelled":
        task.cancel()
        loop.run_until_complete(asyncio.wait([task]))
    elif how == "collected":
        task.get_coro().close()  # As the collector does.
    else:
        task._log_destroy_pending = False
        loop.close()
    assert behind.result(5).status_code == 200  # An unused turn would block for 10 s.
    if not loop.is_closed():
        task.cancel()
        loop.run_until_complete(asyncio.gather(task, client.aclose(), return_exceptions=True))
        loop.close()
    del task
    gc.collect()


def test_a_throttled_batch_logs_a_few_lines(make_client, provide, caplog):
    caplog.set_level(logging.WARNING, "httpx_liveness")
    provider, client = provide("healthy", limit=RateLimit(requests=5, per=1)), make_client(**RESCUE)
    assert statuses([client.start(provider.url + CHAT) for _ in range(20)]) == [200] * 20
    eventually(lambda: "no call waits any more" in caplog.text)
    assert len(caplog.records) <= 3 < len(provider.refused)


FORKS = """
import os, sys, threading, time, httpx
from httpx_liveness import LivenessTransport
from httpx_liveness._queue import window

window._FIRST_SIZE = 1.0
transport = LivenessTransport(rescue_until="end")
def ask():
    client = httpx.Client(transport=transport)
    print(client.post(sys.argv[1], json={"model": "m", "stream": True}).status_code, flush=True)

threading.Thread(target=ask, daemon=True).start()
while [call.phase for call in transport.calls()] != ["waiting"]:
    time.sleep(0.01)
if os.fork():
    os.wait()
else:
    ask()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_afresh(provide):
    provider = provide(refusal(60), "healthy")
    assert python("-c", FORKS, provider.url + CHAT, timeout=20).stdout.split() == ["200"]


GREENLETS = """
import sys
if sys.argv[1] == "gevent":
    import gevent.monkey, gevent.pool
    gevent.monkey.patch_all()
    each = gevent.pool.Pool().imap
else:
    import eventlet
    eventlet.monkey_patch()
    each = eventlet.GreenPool().imap
import httpx, httpx_liveness

client = httpx_liveness.guard(httpx.Client(), rescue_until="end", max_attempts=2)
def ask(_):
    return client.post(sys.argv[2], json={"model": "m", "stream": True}).status_code
print(*each(ask, range(80)))
"""


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_batch_of_greenlets_finishes(provide, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    provider = provide("healthy", limit=RateLimit(requests=10, per=0.2))
    assert python("-c", GREENLETS, library, provider.url + CHAT).stdout.split() == ["200"] * 80
    assert provider.refused
