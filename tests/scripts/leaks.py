"""Ends hundreds of calls with the collector off, and prints the descriptors and threads gained."""

import gc
import os
import socket
import sys
import threading

from support.clients import Client, eventually
from support.tls import Authority

from httpx_liveness import CallAborted, StreamStalled
from httpx_liveness.testing import FaultyProvider


def census():
    return len(os.listdir("/dev/fd")), threading.active_count()


def end_calls(client, provider, mute, rounds):
    for _ in range(rounds):
        unread = client.open(provider.url)
        futures = [client.start(provider.url) for _ in range(4)] + [client.start(mute)]
        client.wait_for_phase("receiving", 5), client.wait_for_phase("connecting")
        assert client.transport.abort_all() == 6
        assert all(isinstance(future.exception(10), CallAborted) for future in futures)
        stalled = client.start(provider.url, extensions={"liveness": {"stall_timeout": 0.005}})
        assert isinstance(stalled.exception(10), StreamStalled)
        kept.append((unread, futures, stalled))  # So no finalizer can do the cleaning.


if __name__ == "__main__":
    gc.disable()
    authority, kept = Authority(), []
    with (
        FaultyProvider(["comment_pings"], tls=authority.server(), lifetime=90) as provider,
        socket.create_server(("127.0.0.1", 0)) as listener,
        Client(sys.argv[1], verify=authority.client()) as client,
    ):
        before = census()
        end_calls(client, provider, f"https://127.0.0.1:{listener.getsockname()[1]}", 40)
        try:
            eventually(lambda: census() == before, timeout=15)
        finally:
            print(*(now - then for now, then in zip(census(), before, strict=True)))
