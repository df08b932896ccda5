"""An abort works in every phase, from any thread, and only on its own call."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
import threading
import time
import warnings

import anyio
import httpx
import pytest
from support.bodies import DONE, data, in_turn, never_reads, sends, silent, token
from support.checks import linux_only, posix_only, python
from support.clients import CHAT, KINDS, eventually, in_thread, require_trio

import httpx_liveness
from httpx_liveness import AsyncLivenessTransport, CallAborted
from httpx_liveness._watchdog.supervisor import supervisor

ASYNC_KINDS = [kind for kind in KINDS if not kind.endswith("-sync")]
MID_BODY = sends(token(), headers={"Connection": "close"}, then="pause")


@pytest.fixture(
    params=["queued", "lookup", "handshake", "sending", "awaiting_headers", "receiving"]
)
def stuck(request, connect, serve, authority, names, mute_port, stack):
    """A client, a way to start a call on it that will get stuck, and the phase where it does."""
    where, arguments, done = request.param, {}, threading.Event()
    client = connect(limits=connect().lib.Limits(max_connections=1))
    handlers = {"sending": never_reads(done), "awaiting_headers": silent}
    url = serve(handlers.get(where, MID_BODY), tls=authority.server()).url
    stack.callback(done.set)
    if where == "queued":
        stack.callback(client.open(url).close)
    elif where == "sending":
        arguments["content"] = bytes(30_000_000)
    url = {"lookup": "http://hangs.test", "handshake": f"https://127.0.0.1:{mute_port}"}.get(
        where, url
    )
    phase = "connecting" if where in ("lookup", "handshake") else where

    def start(**more):
        future = client.start(url, timeout=None, **arguments, **more)
        call = client.wait_for_phase(phase)
        time.sleep(0.05)  # Into the blocking part of the phase. The result is the same before it.
        return future, call

    return client, start, phase


def test_abort_in_every_phase(stuck):
    client, start, phase = stuck
    future, call = start()
    assert client.transport.abort(call.call_id, "user pressed stop") is True
    with pytest.raises(CallAborted, match="user pressed stop") as caught:
        future.result(5)
    assert isinstance(caught.value, client.lib.RequestError)
    assert (caught.value.call.phase, caught.value.call.state) == (phase, "aborted")
    assert client.transport.abort(call.call_id) is False


def test_closing_the_client_in_every_phase(stuck):
    client, start, _ = stuck
    future, _ = start()
    client.close()
    with pytest.raises(CallAborted):
        future.result(5)
    assert client.transport.calls() == []


@pytest.mark.parametrize("kind", ASYNC_KINDS)
def test_the_callers_own_cancellation_passes_through(stuck):
    client, start, _ = stuck
    future, call = start()
    client.last_task.cancel()
    eventually(lambda: call.call_id not in [other.call_id for other in client.transport.calls()])
    assert client.transport.status().state == "closed"
    assert httpx_liveness.find_error(future.exception(5)) is None


@pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio counts cancellations from 3.11")
def test_a_cancellation_that_comes_with_an_abort_is_not_swallowed(serve):
    async def main(url):
        transport = AsyncLivenessTransport(verify=False)
        async with httpx.AsyncClient(transport=transport) as client:
            task = asyncio.create_task(client.get(url))
            while [call.phase for call in transport.calls()] != ["awaiting_headers"]:
                await asyncio.sleep(0.01)
            transport.abort_all()
            asyncio.get_running_loop().call_soon(task.cancel)
            await asyncio.wait([task])
            assert task.cancelled()

    asyncio.run(main(serve(silent).url))


def test_closing_a_response_under_its_reader(serve, connect, tls):
    handle, client = in_turn(MID_BODY), connect()
    stream = client.open(serve(handle, tls=tls).url)
    reader = in_thread(stream.rest)
    eventually(lambda: client.transport.status().bytes_received)
    eventually(lambda: client.transport._state.newest.attempt.stopwatch.running)
    stream.close()
    with pytest.raises(CallAborted):
        reader.result(5)
    assert handle.seen[0].disconnected.wait(5)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.endswith("-sync")])
def test_closing_a_response_from_another_loop(serve, connect):
    require_trio()
    handle, client = in_turn(MID_BODY), connect()
    stream = client.open(serve(handle).url)
    stream.next()
    anyio.run(stream.response.aclose, backend="asyncio" if client.mode == "trio" else "trio")
    assert handle.seen[0].disconnected.wait(5)
    with pytest.raises(CallAborted):
        stream.rest()


def test_reading_on_after_a_close_is_no_clean_end(serve, connect):
    client = connect()
    stream = client.open(serve(MID_BODY).url)
    stream.next()
    stream.close()
    assert client.transport.status().state == "closed"
    with pytest.raises(CallAborted):
        stream.rest()


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/v1/responses", "/api/chat"])
def test_a_close_after_the_last_frame_is_a_completed_call(path, provide, connect):
    client, provider = connect(drain_timeout=0), provide("healthy", "left_open")
    size = len(client.fetch(provider.url + path).body)
    stream = client.open(provider.url + path)
    while size:
        size -= len(stream.next())
    stream.close()
    assert client.transport.status().state == "completed"


def test_abort_all_ends_the_calls_of_its_transport_alone(provide, connect):
    provider = provide("silence")
    client, other = connect(limits=connect().lib.Limits(max_connections=2)), connect()
    futures = [client.start(provider.url, timeout=None) for _ in range(4)]
    other.start(provider.url)
    foreign = other.wait_for_phase("awaiting_headers")
    client.wait_for_phase("queued", 2), client.wait_for_phase("awaiting_headers", 2)
    assert client.transport.abort(foreign.call_id) is False
    assert client.transport.abort_all() == 4
    assert all(isinstance(future.exception(5), CallAborted) for future in futures)
    assert other.transport.status().active
    eventually(lambda: len(provider.requests) == 3)


def test_a_scope_aborts_its_calls_its_nested_ones_and_later_ones(provide, connect):
    provider, client, job = provide("comment_pings"), connect(), httpx_liveness.scope()

    class Nested:
        def __enter__(self):
            self.inner = job.__enter__(), httpx_liveness.scope(label="inner").__enter__()

        def __exit__(self, *exc_info):
            for scope in reversed(self.inner):
                scope.__exit__()

    futures = [client.start(provider.url, scope=scope) for scope in (job, job, Nested())]
    client.start(provider.url)
    client.wait_for_phase("receiving", 4)  # So their `with` blocks have been left.
    assert (job.abort("enough"), job.aborted) == (3, True)
    assert all("enough" in str(future.exception(5)) for future in futures)
    with pytest.raises(CallAborted, match="enough"):
        client.fetch(provider.url, scope=job)
    assert (len(provider.requests), len(client.transport.calls())) == (4, 1)


def test_a_late_abort_never_hurts_the_next_call(provide, connect):
    provider, client = provide("healthy"), connect()
    late, done = [], threading.Event()

    def abort_again_and_again():
        while not done.wait(0.0005):
            for call_id in late[-2:]:
                client.transport.abort(call_id)

    aborter = in_thread(abort_again_and_again)
    try:
        for _ in range(40):

            def note(chunk):
                if chunk.endswith(DONE):
                    late.append(client.transport.status().call_id)

            try:
                client.fetch(provider.url, on_chunk=note)
            except CallAborted as error:
                assert error.call.call_id == late[-1]
            assert client.fetch(provider.url).body.endswith(DONE)
    finally:
        done.set()
    aborter.result(5)
    assert len({request.connection for request in provider.requests}) < 80


@linux_only
def test_an_aborted_upload_is_not_delivered_afterwards(connect, stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client = connect()
    future = client.start(f"http://127.0.0.1:{listener.getsockname()[1]}", content=bytes(200_000))
    received, sock = 0, stack.enter_context(listener.accept()[0])
    eventually(lambda: len(sock.recv(1000, socket.MSG_PEEK)) == 1000)  # The body has begun.
    client.transport.abort_all()
    assert isinstance(future.exception(5), CallAborted)
    with pytest.raises(ConnectionResetError):
        while part := sock.recv(65536):
            received += len(part)
    assert received < 100_000


@pytest.mark.parametrize("kind", ASYNC_KINDS)
def test_an_upload_iterator_that_hangs(provide, connect):
    async def parts():
        yield b"a"
        await anyio.sleep(20)

    client = connect(max_call_seconds=0.3)
    with pytest.raises(httpx_liveness.CallDeadlineExceeded):
        client.start(provide("healthy").url, content=parts()).result(5)


@pytest.mark.parametrize("kind", ASYNC_KINDS)
def test_the_server_sees_an_abort_although_the_loop_is_blocked(provide, connect):
    provider, client = provide("comment_pings"), connect()
    stream = client.open(provider.url)
    client.portal.start_task_soon(provider.requests[0].disconnected.wait, 10)
    client.transport.abort_all()
    assert provider.requests[0].disconnected.wait(5)
    stream.close()


def test_uvloop(provide, make_client, tls):
    pytest.importorskip("uvloop")
    client, provider = make_client("httpx2-uvloop"), provide("comment_pings", tls=tls)
    with pytest.raises(httpx_liveness.StreamStalled):
        client.fetch(provider.url, extensions={"liveness": {"stall_timeout": 0.2}})
    assert provider.requests[0].disconnected.wait(5)


@posix_only
def test_abort_from_a_signal_handler(provide, make_client):
    client, provider = make_client(), provide("silence")
    previous = signal.signal(signal.SIGUSR1, lambda *_: client.transport.abort_all("signal"))
    main = threading.get_ident()
    try:
        in_thread(
            lambda: (
                eventually(lambda: provider.requests) and signal.pthread_kill(main, signal.SIGUSR1)
            )
        )
        with pytest.raises(CallAborted, match="signal"):
            client.fetch(provider.url)
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("read_first", [False, True])
def test_a_dropped_response_leaves_nothing_behind(read_first, provide, connect):
    provider, client = provide("comment_pings"), connect()
    stream = client.open(provider.url)
    if read_first:
        stream.next()
    del stream
    eventually(lambda: (gc.collect(), not supervisor.calls(client.transport._state))[1])
    assert client.transport.status().state == "closed"
    assert provider.requests[0].disconnected.wait(5)


def test_an_upgraded_connection_is_the_callers(serve, connect, tls):
    def echo(peer):
        peer.sock.sendall(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
        while part := peer.sock.recv(100):
            peer.sock.sendall(part)
        peer.hang_up()

    handle, client = in_turn(echo), connect(stall_timeout=0.5, max_call_seconds=0.6)
    headers = {"Connection": "upgrade", "Upgrade": "echo"}
    stream = client.open(serve(handle, tls=tls).url, "GET", headers=headers)
    assert (client.transport.calls(), client.transport.status().state) == ([], "completed")
    wire = stream.response.extensions["network_stream"]
    run = client.portal.call if client.is_async else lambda work, *args: work(*args)
    reply = in_thread(run, wire.read, 100)
    time.sleep(0.7)
    run(wire.write, b"hello")
    assert reply.result(5) == b"hello"
    stream.close()
    assert handle.seen[0].disconnected.wait(5)


def test_a_close_after_one_answer_of_many_is_no_clean_end(serve, connect):
    client, reply = connect(), data({"jsonrpc": "2.0", "id": 1, "result": {}})
    stream = client.open(serve(sends(reply, then="pause")).url)
    assert stream.next() == reply
    stream.close()
    with pytest.raises(CallAborted):
        stream.rest()


def test_closing_the_client_closes_its_idle_connections(provide, connect, tls):
    provider, client = provide("healthy", tls=tls), connect()
    client.fetch(provider.url)
    client.last_task = None
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        client.close()
    assert not caught
    assert provider.requests[0].disconnected.wait(5)


@pytest.mark.parametrize("turns", range(6))
def test_an_anyio_cancellation_just_after_an_abort_stays_in_its_scope(turns, mute_port):
    async def interfere(transport, scope):
        while [call.phase for call in transport.calls()] != ["connecting"]:
            await asyncio.sleep(0.01)
        transport.abort_all()
        for _ in range(turns):
            await asyncio.sleep(0)
        scope.cancel()

    async def main():
        transport = AsyncLivenessTransport(verify=False)
        async with httpx.AsyncClient(transport=transport) as client:
            with anyio.CancelScope() as scope, contextlib.suppress(CallAborted):
                task = asyncio.create_task(interfere(transport, scope))
                await client.get(f"https://127.0.0.1:{mute_port}")
            await task
        return transport.status().state

    assert asyncio.run(main()) == "aborted"


@posix_only
def test_a_storm_of_aborting_signals_deadlocks_nothing(provide):
    python("-m", "scripts.signal_storm", provide("healthy", lifetime=100).url)
