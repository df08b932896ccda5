"""An async wire by itself, on each loop, beside the stock backend that it stands in for."""

import asyncio
import contextlib
import gc
import importlib
import os
import socket
import ssl
import struct
import sys
import tempfile
import time
import warnings

import anyio
import httpcore
import pytest
from support.checks import linux_only, posix_only
from support.clients import eventually, in_thread
from support.wires import LOOPS, connected, new_wire, run, stock_backend

MB = 1024 * 1024
on_asyncio = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
on_each_loop = pytest.mark.parametrize("loop", LOOPS)


@pytest.fixture
def accept(listener):
    """Runs `handle` in a thread, on the next connection."""

    def serve(handle, tls):
        with listener.accept()[0] as sock:
            sock.settimeout(10)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with tls.wrap_socket(sock, server_side=True) if tls else sock as peer:
                return handle(peer)

    return lambda handle, tls=None: in_thread(serve, handle, tls)


@pytest.fixture
def port(listener):
    return listener.getsockname()[1]


@pytest.fixture
def opened(port, authority):
    @contextlib.asynccontextmanager
    async def opened(tls=None, backend=None):
        stream = await (backend or new_wire()).connect_tcp("127.0.0.1", port)
        async with contextlib.aclosing(stream):
            yield await stream.start_tls(authority.client(), "localhost") if tls else stream

    return opened


def reset(sock):
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


def read_to_the_end(sock):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while sock.recv(MB):
            pass


def descriptors():
    return set(os.listdir("/dev/fd"))


def after_a_byte(then):
    return lambda sock: (sock.recv(1), then(sock))


def send_a_broken_record(sock):
    socket.socket.sendall(sock, b"\x17\x03\x03\x00\x20" + bytes(32))
    read_to_the_end(sock)


async def ask(stream, _context):
    await stream.write(b"?")
    return await stream.read(10, 0.2)


async def upload(stream, _context):
    for _ in range(200):
        await stream.write(bytes(MB), 0.2)


async def shake_hands(stream, context):
    await stream.start_tls(context, "localhost", 0.2)


async def read_when_closed(stream, _context):
    await stream.aclose()
    await stream.read(1)


async def write_when_closed(stream, _context):
    await stream.aclose()
    await stream.write(b"?")


# name: (whether TLS is up, the server, the client)
ENDINGS = {
    "EOF": (False, after_a_byte(id), ask),
    "ragged EOF": (True, after_a_byte(id), ask),
    "TLS goodbye": (True, after_a_byte(ssl.SSLSocket.unwrap), ask),
    "reset": (False, after_a_byte(reset), ask),
    "reset under TLS": (True, after_a_byte(reset), ask),
    "broken record": (True, after_a_byte(send_a_broken_record), ask),
    "silence": (True, read_to_the_end, ask),
    "reset in an upload": (True, after_a_byte(reset), upload),
    "unread upload": (False, lambda _: time.sleep(1), upload),
    "EOF in a handshake": (False, lambda sock: sock.recv(MB), shake_hands),
    "reset in a handshake": (False, after_a_byte(reset), shake_hands),
    "silent handshake": (False, read_to_the_end, shake_hands),
    "no TLS": (False, lambda sock: (sock.recv(MB), sock.send(b"HTTP/1.1 400\r\n")), shake_hands),
    "read when closed": (False, read_to_the_end, read_when_closed),
    "write when closed": (True, read_to_the_end, write_when_closed),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("loop, library", [("asyncio", "httpcore"), ("uvloop", "httpcore2")])
def test_each_ending_looks_as_it_does_on_stock(ending, loop, library, accept, opened, authority):
    library, (is_tls, server, client) = importlib.import_module(library), ENDINGS[ending]
    if "reset" in ending and sys.platform == "win32":
        pytest.skip("Wine at times reports a reset as EOF")

    async def outcome(backend):
        accept(server, authority.server() if is_tls else None)
        async with opened(is_tls, backend) as stream:
            try:
                return None, await client(stream, authority.client())
            except Exception as error:
                return type(error), str(error)

    async def main():
        kind, text = await outcome(stock_backend(library))
        if kind is ssl.SSLError and library is not httpcore:  # Only older versions let it through.
            kind = library.ReadError
        assert await outcome(new_wire(library)) == (kind, text)

    run(loop, main)


@on_asyncio
@pytest.mark.parametrize("where", ["refused", "no such name", "no such port", "foreign source"])
def test_each_failure_to_connect_looks_as_it_does_on_stock(where, loop, port, stack, monkeypatch):
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    arguments = {
        "refused": closed.getsockname(),
        "no such name": ("unknown.test", port),
        "no such port": ("127.0.0.1", 65536 + closed.getsockname()[1]),
        "foreign source": ("127.0.0.1", port, None, "192.0.2.1"),
    }[where]

    async def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    async def outcome(backend):
        with pytest.raises(Exception) as caught:
            await backend.connect_tcp(*arguments)
        return caught.type, str(caught.value)

    async def main():
        if where == "no such name":
            monkeypatch.setattr(type(asyncio.get_running_loop()), "getaddrinfo", no_such_name)
        assert await outcome(new_wire()) == await outcome(stock_backend())

    run(loop, main)


@on_asyncio
def test_the_extras_are_those_of_stock(loop, accept, opened, tls):
    async def extras(backend):
        accept(read_to_the_end, tls)
        async with opened(tls, backend) as stream:
            info = stream.get_extra_info
            assert info("client_addr") == info("socket").getsockname()
            return type(info("socket")), type(info("ssl_object")), info("server_addr"), info("x")

    async def main():
        assert await extras(new_wire()) == await extras(stock_backend())

    run(loop, main)


@on_each_loop
@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408"])
def test_an_idle_connection_is_readable_once_the_server_ends_it(loop, last_words, listener, opened):
    async def main():
        async with opened() as wire:
            with listener.accept()[0] as peer:
                assert not wire.get_extra_info("is_readable")
                peer.sendall(last_words) if last_words else peer.shutdown(socket.SHUT_WR)
                if sys.platform != "win32":  # There, the loop's pending read takes the bytes.
                    eventually(lambda: wire.get_extra_info("is_readable"))  # The loop is blocked.
                await anyio.sleep(0.05)
                assert wire.get_extra_info("is_readable")

    run(loop, main)


@on_asyncio
def test_little_is_held_for_a_reader_that_stops_and_none_is_lost(loop, accept, opened, tls):
    sent = os.urandom(MB) * 24

    async def main():
        accept(lambda sock: sock.sendall(sent), tls)
        async with opened(tls) as wire:
            parts = [await wire.read(100)]
            while wire._socket.transport.is_reading():
                assert len(wire._socket._held) < MB
                await anyio.sleep(0.001)
            assert len(wire._socket._held) <= MB / 2
            while parts[-1]:
                parts.append(await wire.read(65536, 10))
            assert max(map(len, parts)) <= 65536
            assert b"".join(parts) == sent

    run(loop, main)


@on_each_loop
def test_a_reader_and_a_writer_at_once(loop, accept, opened, tls):
    sent, parts = os.urandom(MB) * 16, []

    def echo(sock):
        while data := sock.recv(MB):
            sock.sendall(data)

    async def main():
        accept(echo, tls)
        async with opened(tls) as wire, anyio.create_task_group() as tasks:
            tasks.start_soon(wire.write, sent, 10)
            left = len(sent)
            while left:
                parts.append(await wire.read(65536, 10))
                left -= len(parts[-1])

    run(loop, main)
    assert b"".join(parts) == sent


@on_asyncio
def test_a_second_writer_is_refused(loop, opened):
    async def main():
        async with opened() as wire, anyio.create_task_group() as tasks:
            tasks.start_soon(wire.write, bytes(32 * MB))
            await anyio.sleep(0)
            with pytest.raises(anyio.BusyResourceError):
                await wire.write(b"!", 1)
            tasks.cancel_scope.cancel()

    run(loop, main)


@on_asyncio
def test_writes_that_never_wait_still_let_other_tasks_run(loop, opened):
    async def main():
        async with opened() as wire:
            turns = []
            asyncio.get_running_loop().call_soon(turns.append, 1)
            for _ in range(10):
                await wire.write(b"x")
            assert turns

    run(loop, main)


@linux_only
@on_asyncio
def test_an_answer_survives_the_reset_that_ends_an_upload(loop, accept, opened, tls):
    async def main():
        server = accept(after_a_byte(lambda sock: (sock.sendall(b"413"), reset(sock))), tls)
        async with opened(tls) as wire:
            await wire.write(b"?")
            server.result(5)  # With the loop blocked, so that a write is first to find out.
            with pytest.raises(httpcore.WriteError):
                await upload(wire, None)
            assert await wire.read(10) == b"413"

    run(loop, main)


@on_each_loop
def test_only_a_wait_with_nothing_to_read_is_starvation(loop, listener, opened):
    async def main():
        async with opened() as wire, anyio.create_task_group() as tasks:
            with listener.accept()[0] as peer:
                peer.sendall(b"ab")
                assert await wire.read(1) == b"a"
                woken = anyio.Event()
                wire.starved_at(woken.set)
                await anyio.sleep(0.02)
                assert await wire.read(1) == b"b"

                tasks.start_soon(wire.read, 1)
                await anyio.sleep(0.01)
                peer.sendall(b"c")
                time.sleep(0.02)  # It waits in the kernel for a blocked loop.
                wire.starved_at(woken.set)
                await anyio.sleep(0.02)
                assert not woken.is_set()

                tasks.start_soon(wire.read, 1)
                await anyio.sleep(0.01)
                assert wire.starved_at(woken.set) < 0
                with anyio.fail_after(5):
                    await woken.wait()
                assert wire.starved_at(woken.set) > 0
                tasks.cancel_scope.cancel()

    run(loop, main)


@on_asyncio
def test_the_server_sees_a_cut_while_a_reader_waits_on_a_blocked_loop(loop, accept, opened):
    async def main():
        server = accept(read_to_the_end)
        async with opened() as wire:
            reader = asyncio.ensure_future(wire.read(1))
            await anyio.sleep(0)
            in_thread(wire.cut)
            server.result(5)
            assert wire.get_extra_info("socket").fileno() >= 0
            with pytest.raises(httpcore.ReadError):
                await reader

    run(loop, main)


@on_asyncio
def test_the_loop_releases_no_descriptor_under_a_strangers_shutdown(loop, listener, monkeypatch):
    from httpx_liveness._network import asyncio_socket

    async def main():
        wire = await connected(listener.getsockname()[1])
        sock, seen = wire.get_extra_info("socket"), []

        def slow_shutdown(*_, **__):
            seen.append(sock.fileno())
            time.sleep(0.2)
            seen.append(sock.fileno())

        monkeypatch.setattr(asyncio_socket, "shut_down", slow_shutdown)
        stranger = in_thread(wire.cut)
        eventually(lambda: seen)
        with listener.accept()[0] as peer:
            reset(peer)  # Which makes the loop close the transport of its own accord.
        while sock.fileno() >= 0:
            await anyio.sleep(0.001)
        stranger.result(5)
        assert seen[1] == seen[0] >= 0

    run(loop, main)


@posix_only
@on_asyncio
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_cancellation_at_any_turn_leaks_no_socket(loop, host, serve, authority):
    port = int(serve(id, tls=authority.server()).url.rpartition(":")[2])

    async def open_one(wire):
        await wire.connect_tcp(host, port, 5)
        await wire.start_tls(authority.client(), "localhost", 5)

    async def main():
        wires = []  # Held, so that no finalizer does the work.
        for turns in [60, *range(1, 20), 30]:
            wires.append(new_wire())
            task = asyncio.ensure_future(open_one(wires[-1]))
            for _ in range(turns):
                await asyncio.sleep(0)
                time.sleep(0.0002)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                await wires[-1].aclose()
            if turns == 60:
                before = descriptors()
        with anyio.fail_after(5):
            while descriptors() - before:
                await anyio.sleep(0.01)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(loop, main)
    assert [str(warning.message) for warning in caught] == []


@linux_only
@on_asyncio
def test_a_dead_address_gets_only_a_head_start(loop, port, stack, monkeypatch):
    dead = stack.enter_context(socket.create_server(("127.0.0.2", port), backlog=0))
    stack.enter_context(socket.create_connection(dead.getsockname()))  # Fills the backlog.

    async def resolve(*_, **__):
        hosts = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port)) for host in hosts]

    async def main():
        monkeypatch.setattr(anyio, "getaddrinfo", resolve)
        await (await connected(port)).aclose()  # uvloop opens a spare descriptor once.
        before = descriptors()
        with pytest.raises(httpcore.ConnectTimeout):
            await new_wire().connect_tcp("127.0.0.2", port, 0.05)
        wire = await new_wire().connect_tcp("provider.test", port, 5)
        assert wire.get_extra_info("server_addr") == ("127.0.0.1", port)
        await wire.aclose()
        await anyio.sleep(0.01)
        assert descriptors() <= before

    run(loop, main)


@linux_only
@on_asyncio
def test_a_unix_socket_with_a_full_backlog_is_waited_for(loop, stack):
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "s")
    listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX, backlog=0))
    stack.enter_context(socket.socket(socket.AF_UNIX)).connect(path)

    async def main():
        with pytest.raises(httpcore.ConnectTimeout):
            await new_wire().connect_unix_socket(path, 0.05)
        asyncio.get_running_loop().call_later(0.05, lambda: listener.accept()[0].close())
        async with contextlib.aclosing(await new_wire().connect_unix_socket(path, 5)) as wire:
            await wire.write(b"!")
            assert stack.enter_context(listener.accept()[0]).recv(1) == b"!"

    run(loop, main)


@on_asyncio
def test_a_dropped_wire_closes_its_connection(loop, accept, port):
    async def main():
        server = accept(read_to_the_end)
        await connected(port)
        gc.collect()
        await asyncio.wait_for(asyncio.wrap_future(server), 5)

    run(loop, main)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_that_runs_the_loop_takes_none_of_the_parents_bytes(listener, port):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        wire = loop.run_until_complete(connected(port))
        with listener.accept()[0] as peer:
            peer.sendall(b"for the parent")
            if not (child := os.fork()):
                try:
                    wire.disown()
                    loop.run_until_complete(asyncio.sleep(0.05))
                    wire.cut()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            assert loop.run_until_complete(wire.read(100, 5)) == b"for the parent"
            loop.run_until_complete(wire.write(b"!"))
            assert peer.recv(1) == b"!"
        loop.run_until_complete(wire.aclose())


def test_a_loop_that_moves_to_another_thread_shares_no_buffer_with_the_first(port):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        wire = loop.run_until_complete(connected(port))
        get_buffer = wire._socket.get_buffer
        assert in_thread(get_buffer, -1).result(5).obj is not get_buffer(-1).obj
        loop.run_until_complete(wire.aclose())
