"""The operating system's errors, in its own codes and words."""

import errno
import socket

import pytest
from support.programs import free_port

from httpx_liveness._network.guarded_socket import GuardedSocket
from httpx_liveness._network.keepalive import peer_given_up


def test_a_refused_connect_reads_as_it_does_from_a_blocking_socket(stack):
    address = ("127.0.0.1", free_port())
    with pytest.raises(ConnectionRefusedError) as stock:
        socket.create_connection(address)
    with pytest.raises(ConnectionRefusedError) as ours:
        GuardedSocket(stack.enter_context(socket.socket())).connect(address, 10)
    assert (ours.value.errno, str(ours.value)) == (stock.value.errno, str(stock.value))


@pytest.mark.parametrize(
    ("winerror", "expected"), [(10053, True), (121, True), (1236, True), (10054, False)]
)
def test_how_windows_gives_a_peer_up(winerror, expected):
    error = Exception()
    error.__cause__ = OSError(errno.EINVAL, "")
    error.__cause__.winerror = winerror
    assert peer_given_up(error) is expected
