"""Runs inside a network namespace of its own, and drops a provider's packets without a word.

Prints, for each client, how its call ended and how long after the loss began.
"""

import json
import socket
import ssl
import subprocess
import sys
import time

from support.bodies import SSE, reads_slowly, token
from support.clients import KINDS, Client, eventually
from support.tls import Authority

from httpx_liveness import TCPKeepalive
from httpx_liveness.testing._server import Server

KEEPALIVE = TCPKeepalive(idle=1, interval=1, count=2)


class SocketsOnly(ssl.SSLContext):
    def wrap_socket(self, *args, **kwargs):
        return super().wrap_socket(*args, **kwargs)


def drop_packets(nft, port):
    # On input, so that the sender learns nothing.
    rules = f"type filter hook input priority 0; tcp sport {port} drop; tcp dport {port} drop;"
    script = f"table inet loss {{ chain input {{ {rules} }}; }}"
    subprocess.run([nft, "-f", "-"], input=script, text=True, check=True)


def handler(case, waiting):
    def handle(peer):
        peer.read_body()
        if peer.request.target == "/warm":
            return peer.respond("text/plain", b"ok")
        if case != "headers":
            peer.start(SSE, headers={"Connection": "close"} if case == "close-delimited" else None)
            peer.send(token())
        waiting.append(peer)
        return peer.pause()

    def slow_reader(peer):
        time.sleep(7)  # At a zero window, for twice the keepalive budget.
        reads_slowly(10**9, 0)(peer)

    return slow_reader if case == "slow-reader" else handle


def main(case, ip, nft):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    authority, waiting, results = Authority(), [], {}
    contexts = {kind: authority.client() for kind in KINDS}
    clients = {
        kind: Client(kind, verify=c, tcp_keepalive=KEEPALIVE) for kind, c in contexts.items()
    }
    clients["SSLSocket"] = Client(
        KINDS[0], verify=authority.client(SocketsOnly), tcp_keepalive=KEEPALIVE
    )
    with Server(handler(case, waiting), tls=authority.server(), lifetime=40) as server:
        if case.startswith("pooled"):
            for client in clients.values():
                client.fetch(server.url + "/warm")
            drop_packets(nft, server._address[1])
        size = 20_000_000 if case in ("slow-reader", "pooled-upload") else 10
        futures = {name: c.start(server.url, content=bytes(size)) for name, c in clients.items()}
        if case in ("headers", "body", "close-delimited"):
            eventually(lambda: len(waiting) == len(clients))
            time.sleep(0.3)
            drop_packets(nft, server._address[1])
        started = time.monotonic()
        for name, future in futures.items():
            error = future.exception(30)
            results[name] = [type(error).__name__, time.monotonic() - started]
    for client in clients.values():
        client.__exit__()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
