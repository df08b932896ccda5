"""Test suites forbid the network with pytest-socket, which replaces `socket.socket`."""

import socket

import pytest


def forbid_sockets(monkeypatch):
    class Forbidden(socket.socket):
        def __new__(cls, *_, **__):
            raise RuntimeError("A test tried to use socket.socket.")

    monkeypatch.setattr(socket, "socket", Forbidden)


@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-asyncio", "httpx2-trio"])
def test_closing_a_client_makes_no_socket(connect, provide, monkeypatch):
    client = connect()
    response = client.fetch(provide("healthy").url)
    sock = response.extensions["network_stream"].get_extra_info("socket")
    assert sock.fileno() >= 0
    with monkeypatch.context() as patch:
        forbid_sockets(patch)
        client.close()
    assert sock.fileno() == -1
