"""Trouble in the process around a call switches no guard off."""

import _thread
import asyncio
import contextvars
import gc
import json
import socket

import httpx
import pytest
from support.bodies import PING
from support.checks import posix_only, python
from support.clients import eventually, transport_class
from support.core import make_attempt, receive_headers, send
from support.programs import free_port

from httpx_liveness import AsyncLivenessTransport, StreamStalled
from httpx_liveness._core.call import Call
from httpx_liveness._runtime import clock
from httpx_liveness._watchdog.supervisor import supervisor


def fails_once(monkeypatch, owner, name):
    real, failures = getattr(owner, name), []

    def failing(*args, **kwargs):
        if failures:
            return real(*args, **kwargs)
        failures.append(name)
        raise MemoryError

    monkeypatch.setattr(owner, name, failing)
    return failures


@pytest.mark.parametrize("where", ["a dropped response", "a scan"])
def test_the_supervisor_outlives_an_exception(where, provide, make_client, monkeypatch, caplog):
    client, provider = make_client(), provide("comment_pings")
    waiting = client.start(provider.url, extensions={"liveness": {"stall_timeout": 1.5}})
    client.wait_for_phase("receiving")
    owner, name = (supervisor, "_scan") if where == "a scan" else (Call, "close")
    failures = fails_once(monkeypatch, owner, name)
    client.open(provider.url)
    gc.collect()
    assert isinstance(waiting.exception(10), StreamStalled)
    eventually(lambda: not client.transport.calls() and "MemoryError" in caplog.text)
    assert failures


@pytest.mark.parametrize("stuck_in", ["handshake", "awaiting_headers", "receiving"])
def test_a_call_that_began_without_a_thread(stuck_in, connect, provide, mute_port, monkeypatch):
    def no_thread(*_):
        raise RuntimeError("can't start new thread")

    client = connect(max_call_seconds=0.05)
    url = provide("silence" if stuck_in == "awaiting_headers" else "silence_midway").url
    url = f"https://127.0.0.1:{mute_port}" if stuck_in == "handshake" else url
    eventually(lambda: not supervisor.thread.is_running)
    with monkeypatch.context() as patch:
        patch.setattr(_thread, "start_new_thread", no_thread)
        future = client.start(url, timeout=None)
        client.wait_for_phase("connecting" if stuck_in == "handshake" else stuck_in)
        eventually(lambda: client.transport.status().elapsed_seconds > 0.2)
        assert not future.done()
    assert future.exception(5).outcome == "deadline_exceeded"


def test_the_stall_clock_runs_while_keep_alives_are_judged(monkeypatch):
    attempt, real, spent = make_attempt(), clock.awake, []
    send(attempt), receive_headers(attempt)
    with monkeypatch.context() as patch:
        eventually(lambda: not supervisor.thread.is_running)
        patch.setattr(clock, "awake", lambda: real() + sum(spent))
        patch.setattr(attempt.progress, "add", lambda *_: spent.append(100) or True)
        attempt.deliver(PING), attempt.resume()
        assert attempt.stopwatch.read(clock.awake()) >= 100


class AllowList:
    """Would refuse every connection, if it were asked."""


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_pool_or_backend_of_the_users_is_refused(library, is_async):
    ours, stock = (transport_class(library, is_async, stock) for stock in (False, True))

    class SetsPool(ours):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            self._pool = stock(verify=False)._pool

    class SetsBackend(stock):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            self._pool._network_backend = AllowList()

    class Both(ours, SetsBackend):
        pass

    with pytest.raises(RuntimeError, match=r"cannot honour _pool\._network_backend"):
        ours(verify=False)._pool._network_backend = AllowList()
    with pytest.raises(RuntimeError, match="cannot honour another _pool"):
        SetsPool(verify=False)
    with pytest.raises(RuntimeError, match="cannot honour the network backend AllowList"):
        Both(verify=False)


def test_a_name_lookup_sees_the_callers_context(provide, make_client, monkeypatch):
    variable, real, seen = contextvars.ContextVar("variable"), socket.getaddrinfo, []
    url, client = provide("healthy").url.replace("127.0.0.1", "localhost"), make_client()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a: seen.append(variable.get()) or real(*a))
    variable.set("the caller's")
    client.fetch(url)
    assert seen == ["the caller's"]


def test_a_port_out_of_range_gives_the_stock_error(connect):
    url = f"http://127.0.0.1:{65536 + free_port()}"  # Some resolvers wrap it around.
    ours, stock = (connect(stock=stock).start(url).exception(10) for stock in (False, True))
    assert type(ours) is type(stock) is not type(None)


def test_each_closed_loop_gives_up_its_idle_connection(provide):
    provider = provide("healthy")
    client = httpx.AsyncClient(transport=AsyncLivenessTransport(verify=False))
    for _ in range(3):
        asyncio.run(client.get(provider.url))
    assert all(request.disconnected.wait(2) for request in provider.requests[:2])
    asyncio.run(client.aclose())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("behaviour", ["silence", "silence_midway"])
def test_a_loop_that_is_closed_in_mid_call_keeps_no_slot(behaviour, provide):
    provider, loop = provide(behaviour, "healthy"), asyncio.new_event_loop()
    transport = AsyncLivenessTransport(verify=False, limits=httpx.Limits(max_connections=1))
    client = httpx.AsyncClient(transport=transport)
    task = loop.create_task(client.get(provider.url))
    loop.run_until_complete(asyncio.to_thread(eventually, lambda: provider.requests))
    loop.run_until_complete(asyncio.sleep(0.05))
    loop.close()
    assert asyncio.run(client.get(provider.url)).status_code == 200
    assert provider.requests[0].disconnected.wait(5) and not task.done()
    assert transport.calls() == []
    del task, loop
    gc.collect()  # httpcore's clean-up fails without its loop, which should be reported here.


def test_a_response_can_be_closed_with_no_loop_running(provide):
    """httpx does that when the task of a closed loop is collected."""
    provider, loop = provide("silence_midway"), asyncio.new_event_loop()
    transport, request = AsyncLivenessTransport(verify=False), httpx.Request("GET", provider.url)
    response = loop.run_until_complete(transport.handle_async_request(request))
    loop.close()
    with pytest.raises(StopIteration):
        response.aclose().send(None)
    assert provider.requests[0].disconnected.wait(5) and transport.calls() == []


@posix_only
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_child_of_multiprocessing_writes_its_last_events(method, provide, tmp_path):
    python("-m", "scripts.children", method, provide("healthy").url, tmp_path / "ledger")
    lines = (tmp_path / "ledger").read_text().splitlines()
    assert [json.loads(line)["type"] for line in lines].count("call_finished") == 3


def test_without_a_thread_the_stock_read_timeout_stays(make_client, provide, monkeypatch):
    client, url = make_client(), provide("silence").url
    monkeypatch.setattr(supervisor.thread, "ensure", lambda: False)
    stock = client.client.timeout.read
    monkeypatch.setattr(client.transport._state.library, "_default_timeout", short := stock / 20)
    with pytest.raises(client.lib.ReadTimeout):
        client.fetch(url, timeout=client.lib.Timeout(5.0, read=short))
