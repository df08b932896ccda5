"""Closes a TLS call from another thread while its reader is blocked, and counts damaged files.

A released descriptor goes to the next `open()`. The server then sends a broken record, and a
reader whose OpenSSL still holds the number answers with an alert, into that file.
"""

import os
import pathlib
import queue
import socket
import sys
import tempfile
import time

from support.bodies import SSE, token
from support.clients import Client, in_thread
from support.tls import Authority

from httpx_liveness.testing._server import Server

CONTENT = b"canary " * 100


def trial(kind, how, is_stock, authority, canary):
    closed = queue.Queue()

    def handle(peer):
        peer.start(SSE)
        peer.send(token())
        closed.get(timeout=10)
        socket.socket.send(peer.sock, b"\x17\x03\x03\x00\x20")
        time.sleep(0.03)
        peer.hang_up()

    canary.write_bytes(CONTENT)
    with (
        Server(handle, tls=authority.server()) as server,
        Client(kind, stock=is_stock, verify=authority.client()) as client,
    ):
        stream = client.open(server.url, timeout=None)
        stream.next()
        reader = in_thread(stream.rest)
        time.sleep(0.05)
        stream.close() if how == "response" else client.close()
        files = [os.open(canary, os.O_RDWR) for _ in range(8)]
        closed.put(True)
        error = reader.exception(10)
    for file in files:
        os.close(file)
    assert is_stock or type(error).__name__ == "CallAborted", error
    return canary.read_bytes() != CONTENT


if __name__ == "__main__":
    kind, transport = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        arguments = (transport == "stock", Authority(), pathlib.Path(folder, "canary"))
        print(sum(trial(kind, how, *arguments) for how in ("response", "client") * 5))
