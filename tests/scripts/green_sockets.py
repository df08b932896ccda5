"""A guarded socket under gevent or eventlet, patched before or after our import."""

# ruff: noqa: E402

import _thread
import importlib
import sys
import time

library, order, layer, authority_file, server_file = sys.argv[1:]
start_native_thread = _thread.start_new_thread
if order == "after":
    importlib.import_module("httpx_liveness._network.guarded_socket")
if library == "gevent":
    from gevent import monkey, spawn

    monkey.patch_all(select=order != "sockets-only")
else:
    from eventlet import monkey_patch, spawn

    monkey_patch(**({"socket": True, "time": True} if order == "sockets-only" else {}))

import contextlib
import socket
import ssl

import greenlet

from httpx_liveness._network.guarded_socket import GuardedSocket, shut_down
from httpx_liveness._network.patched import has_patched_sync_connect, needs_a_socket
from httpx_liveness._network.tls import TLSChannel

listener = socket.socket()
listener.bind(("127.0.0.1", 0))
listener.listen()
client_context = ssl.create_default_context(cafile=authority_file)
server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
server_context.load_cert_chain(server_file)
assert not needs_a_socket(client_context)
assert not has_patched_sync_connect(importlib.import_module("httpcore"))


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def connect():
    """The peer is a greenlet, so a wait of ours that blocked the thread would time out."""
    peers = []

    def accept():
        peer = listener.accept()[0]
        if layer != "tcp":
            peer = server_context.wrap_socket(peer, server_side=True)
        peer.sendall(peer.recv(100).upper())
        peers.append(peer)

    spawn(accept)
    sock = channel = GuardedSocket(socket.socket())
    sock.connect(listener.getsockname(), 10)
    if layer == "memory":
        channel = TLSChannel(sock, client_context, "localhost")
        channel.handshake(10)
    elif layer == "socket":
        sock.replace(lambda raw: client_context.wrap_socket(raw, server_hostname="localhost"), 10)
    channel.send(b"hello", 10)
    assert (channel.recv(2, 10), channel.recv(100, 10)) == (b"HE", b"LLO")
    until(lambda: peers)
    return sock, channel, peers[0]


def check_a_stranger_ends(wait, run_stranger):
    sock, channel, peer = connect()
    ended, answers, switches = [], [], []

    def owner():
        with contextlib.suppress(OSError):
            wait(channel)
        ended.append(True)

    def stranger():
        greenlet.settrace(lambda *event: switches.append(event))
        sock.starved_at()
        info = sock.tcp_info()
        sock.close(reset=True)
        greenlet.settrace(None)
        answers.append(info)

    spawn(owner)
    until(lambda: sock.starved_at() > 0)
    run_stranger(stranger)
    until(lambda: ended and answers)
    assert not switches and sock.raw.fileno() == -1
    assert sys.platform != "linux" or answers[0]
    peer.close()


for run_stranger in (spawn, lambda work: start_native_thread(work, ())):
    check_a_stranger_ends(lambda channel: channel.recv(100, None), run_stranger)
    check_a_stranger_ends(lambda channel: channel.send(bytes(20_000_000), None), run_stranger)

sock, channel, peer = connect()
shut_down(peer, reset=False)
assert layer == "tcp" or peer.cipher(), "the shutdown dropped TLS"
assert channel.recv(100, 10) == b""
sock.close()
shut_down(sock.raw, reset=True)
print("ok")
