"""A signal handler can run on entering any function, and on the return from any written in C.

Each test plays one connection's life once for each such point, with a handler at that point.
"""

# ruff: noqa: B023

import contextlib
import gc
import itertools
import socket
import ssl
import sys
import time

import pytest
from support.clients import eventually, in_thread

from httpx_liveness._network.guarded_socket import GuardedSocket
from httpx_liveness._network.tls import TLSChannel

TIMEOUT = 10
UPLOAD = bytes(100_000)


class Life:
    """A connection to a peer that answers one upload, and then stays silent until the end."""

    def __init__(self, listener, layer, contexts):
        self.listener, self.layer = listener, layer
        self.client_context, self.server_context = contexts
        self.sock = GuardedSocket(socket.socket())
        self.sock.raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16384)
        self.sock.raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.last_wait = 0
        self.peer = in_thread(self._serve)

    def _serve(self):
        peer = self.listener.accept()[0]
        peer.settimeout(TIMEOUT)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError, ssl.SSLError):
            stack.enter_context(peer)
            if self.layer != "tcp":
                peer = stack.enter_context(self.server_context.wrap_socket(peer, server_side=True))
            received = 0
            while data := peer.recv(65536):
                received += len(data)
                if received == len(UPLOAD):
                    peer.sendall(b"answer")

    def _wrap(self, sock):
        # `wrap_socket` is not ours to make safe: for a moment, two objects own its descriptor.
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            return self.client_context.wrap_socket(sock, server_hostname="localhost")
        finally:
            sys.setprofile(profile)

    def play(self):
        sock = channel = self.sock
        sock.connect(self.listener.getsockname(), TIMEOUT)
        if self.layer == "memory":
            channel = TLSChannel(sock, self.client_context, "localhost")
            channel.handshake(TIMEOUT)
        elif self.layer == "socket":
            sock.replace(self._wrap, TIMEOUT)
        channel.send(UPLOAD, TIMEOUT)
        channel.recv(100, TIMEOUT)
        channel.is_readable()
        sock.tcp_info()
        with contextlib.suppress(TimeoutError):
            channel.recv(100, self.last_wait)
        sock.close()

    def assert_released(self):
        assert self.sock.raw.fileno() == -1
        socket.create_connection(self.listener.getsockname()).close()  # In case ours never came.
        self.peer.result(TIMEOUT / 2)


def interrupt(frame):
    raise KeyboardInterrupt


def run_with_handler(work, point, handler):
    """Returns whether `work` got as far as that point."""
    points, ran = itertools.count(), []

    def profile(frame, event, function):
        # The interpreter means to run no handler between taking a lock and its `with` block.
        is_point = event == "call" or (event == "c_return" and function.__name__ != "__enter__")
        if is_point and frame.f_code.co_filename != __file__ and next(points) == point:
            ran.append(True)
            handler(frame)

    gc.disable()  # Or the handler may land in the finalizer of some other test's garbage.
    sys.setprofile(profile)
    try:
        work()
    except (KeyboardInterrupt, OSError):
        assert ran
    finally:
        sys.setprofile(None)
        gc.enable()
    return bool(ran)


@pytest.fixture(params=["tcp", "memory", "socket"])
def lives(request, authority):
    contexts = (authority.client(), authority.server())

    def each():
        for point in itertools.count():
            with socket.create_server(("127.0.0.1", 0)) as listener:
                yield point, Life(listener, request.param, contexts)

    with contextlib.closing(each()) as lives:
        yield lives


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # A duplicate that we never got to hold.
def test_after_a_keyboard_interrupt_close_still_ends_the_connection(lives):
    for point, life in lives:
        ran = run_with_handler(life.play, point, interrupt)
        assert life.sock.starved_at() < 0
        in_thread(life.sock.close).result(TIMEOUT)  # Another thread, to find a lock left held.
        life.assert_released()
        if not ran:
            break
    assert point > 50


def test_a_close_from_a_signal_handler_leaves_nobody_waiting(lives):
    io = {"_connect", "_recv", "_send", "_replace", "is_ready", "parse_tcp_info"}
    released_in_use = []

    def close(frame):
        life.sock.close()
        life.last_wait = TIMEOUT
        while frame:
            if frame.f_code.co_name in io and life.sock.raw.fileno() == -1:
                released_in_use.append(point)
            frame = frame.f_back

    for point, life in lives:
        started = time.monotonic()
        # On a new thread: an `SSLSocket` whose write fails can leave its error in OpenSSL's queue
        # for this thread, where Python 3.13 takes it for the error of the next connection.
        ran = in_thread(run_with_handler, life.play, point, close).result()
        assert time.monotonic() - started < TIMEOUT
        life.assert_released()
        if not ran:
            break
    assert point > 50 and not released_in_use


@pytest.mark.parametrize("wait", ["recv", "send"])
def test_an_interrupted_close_can_be_repeated_to_wake_the_owner(wait, stack):
    argument = 100 if wait == "recv" else bytes(20_000_000)
    for point in itertools.count():
        ours, _ = map(stack.enter_context, socket.socketpair())
        sock = GuardedSocket(ours)
        owner = in_thread(getattr(sock, wait), argument, None)
        eventually(lambda: sock.starved_at() > 0)
        ran = run_with_handler(sock.close, point, interrupt)
        sock.close()
        owner.exception(TIMEOUT)
        assert ours.fileno() == -1
        if not ran:
            break
    assert point > 5
