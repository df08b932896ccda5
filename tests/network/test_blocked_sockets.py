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


def forbid_connecting(monkeypatch):
    def connect(sock, address):
        sock.close()
        raise RuntimeError("A test tried to use socket.socket.connect().")

    monkeypatch.setattr(socket.socket, "connect", connect)


@pytest.mark.parametrize("forbid", [forbid_sockets, forbid_connecting])
@pytest.mark.parametrize("kind", ["httpx-asyncio", "httpx2-asyncio"])
def test_a_forbidden_call_ends_as_it_does_on_stock(forbid, connect, monkeypatch, mute_port):
    def error(client):
        with monkeypatch.context() as patch:
            forbid(patch)
            with pytest.raises(Exception) as caught:
                client.fetch(f"http://127.0.0.1:{mute_port}", timeout=0.2)
            client.close()
        return repr(caught.value)

    assert error(connect()) == error(connect(stock=True))
