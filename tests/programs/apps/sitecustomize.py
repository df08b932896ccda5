"""Keeps the programs here on loopback, whatever their libraries would like to fetch."""

import sys

LOOPBACK = {"127.0.0.1", b"127.0.0.1", "::1", "localhost", None}


def only_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else arguments[1]
    else:
        return
    if host not in LOOPBACK:
        print(f"refused to reach {host}", file=sys.stderr)
        raise PermissionError(f"the tests do not reach {host}")


sys.addaudithook(only_loopback)
