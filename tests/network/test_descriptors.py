"""The descriptor rule, leaks and fork. Each runs in a process of its own."""

import socket
import threading
import types

import pytest
from support.checks import linux_only, posix_only, python
from support.clients import eventually, in_thread

from httpx_liveness._network import guarded_socket, readiness
from httpx_liveness._network.guarded_socket import GuardedSocket


@linux_only
@pytest.mark.parametrize("kind", ["httpx-sync", "httpx2-sync"])
def test_the_stock_transport_corrupts_the_canary(kind):
    assert int(python("-m", "scripts.canary", kind, "stock").stdout) > 0


@posix_only
def test_ours_never_does(kind):
    assert int(python("-m", "scripts.canary", kind, "ours").stdout) == 0


@posix_only
def test_hundreds_of_aborts_leak_no_descriptor_or_thread(kind):
    assert python("-m", "scripts.leaks", kind).stdout.split() == ["0", "0"]


@posix_only
@pytest.mark.parametrize("kind", ["httpx-sync", "httpx2-sync", "httpx-asyncio", "httpx2-asyncio"])
def test_a_forked_child_never_ends_its_parents_stream(kind, provide):
    slow, healthy, pings = (
        provide("slow", interval=0.2),
        provide("healthy"),
        provide("comment_pings"),
    )
    python("-m", "scripts.forking", kind, slow.url, healthy.url, pings.url)
    parent, child, parent_again = (request.connection for request in healthy.requests)
    assert parent == parent_again != child


def test_the_last_thread_out_releases_the_descriptor(stack, monkeypatch):
    ours, theirs = (stack.enter_context(sock) for sock in socket.socketpair())
    inside, leave = threading.Event(), threading.Event()
    monkeypatch.setattr(
        guarded_socket, "waiter", lambda *_, **__: lambda _: inside.set() or leave.wait(10)
    )
    sock = GuardedSocket(ours)
    reader = in_thread(sock.recv, 10, 20)
    assert inside.wait(5)
    sock.close()
    assert theirs.recv(1) == b""
    assert ours.fileno() >= 0
    leave.set()
    reader.exception(5)
    assert ours.fileno() == -1


def test_where_a_shutdown_wakes_nobody_the_slices_do(stack, monkeypatch):
    """Windows: no `poll`, and a shutdown that may go unnoticed."""
    ours, _ = (stack.enter_context(sock) for sock in socket.socketpair())
    monkeypatch.delattr(readiness._NATIVE, "poll", raising=False)
    monkeypatch.setattr(guarded_socket, "shut_down", lambda *_, **__: None)
    monkeypatch.setattr(guarded_socket, "SLICE", 0.05)
    sock = GuardedSocket(ours)
    reader = in_thread(sock.recv, 10, None)
    eventually(lambda: sock.starved_at() > 0)
    sock.close()
    assert isinstance(reader.exception(5), OSError)


def test_where_a_shutdown_wakes_nobody_a_blocking_handshake_is_abandoned(stack, monkeypatch):
    ours, _ = (stack.enter_context(sock) for sock in socket.socketpair())
    monkeypatch.setattr(guarded_socket, "_SHUTDOWN_WAKES", False)
    monkeypatch.setattr(guarded_socket, "SLICE", 0.05)
    sock, held, release = GuardedSocket(ours), [], threading.Event()

    def wrap(duplicate):
        held.append(duplicate)
        release.wait(10)
        raise ConnectionResetError

    owner = in_thread(sock.replace, wrap, None)
    eventually(lambda: held)
    sock.close()
    assert isinstance(owner.exception(5), OSError)
    assert ours.fileno() == -1 and held[0].fileno() >= 0
    release.set()
    eventually(lambda: held[0].fileno() == -1)


def test_slices_that_run_long_do_not_lengthen_a_timeout(stack, monkeypatch):
    waited = []

    def wait(milliseconds):
        waited.append(milliseconds and milliseconds / 1000 + 0.025)

    monkeypatch.setattr(guarded_socket, "waiter", lambda *_, **__: wait)
    monkeypatch.setattr(guarded_socket, "SLICE", 0.1)
    monkeypatch.setattr(guarded_socket, "clock", types.SimpleNamespace(awake=lambda: sum(waited)))
    with pytest.raises(TimeoutError):
        GuardedSocket(stack.enter_context(socket.socket())).recv(10, 60)
    assert 60 <= sum(waited) <= 60.025
