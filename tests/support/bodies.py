"""Frames, and handlers for `Server` that misbehave in ways the public provider does not."""

import json
import time
import zlib

SSE = "text/event-stream"
PING = b": ping\n\n"
DONE = b"data: [DONE]\n\n"


def data(document):
    return b"data: %b\n\n" % json.dumps(document).encode()


def delta(**fields):
    return data({"id": "c", "model": "m", "choices": [{"index": 0, "delta": fields}]})


def token(text="Hi"):
    return delta(content=text)


ROLE = delta(role="assistant", content="")


def gzipper():
    state = zlib.compressobj(wbits=31)
    return lambda part: state.compress(part) + state.flush(zlib.Z_SYNC_FLUSH)


def repeats(beat, *, first=b"", content_type=SSE, headers=None, gzip=False, interval=0.03):
    """Sends `first`, and then `beat` for ever."""

    def handle(peer):
        encode = gzipper() if gzip else bytes
        encoding = {"Content-Encoding": "gzip"} if gzip else {}
        peer.start(content_type, headers={**encoding, **(headers or {})})
        peer.send(encode(first))
        while True:
            peer.pause(interval)
            peer.send(encode(beat))

    return handle


def sends(*parts, content_type=SSE, headers=None, status=200, interval=0.0, then="finish"):
    """Sends the parts, and then does the `Peer` method that `then` names."""

    def handle(peer):
        peer.start(content_type, status, headers)
        for part in parts:
            peer.pause(interval)
            peer.send(part)
        getattr(peer, then)()

    return handle


def plays(*script, then="finish", **options):
    """Bytes are sent, and a number is a pause."""

    def handle(peer):
        sends(then="read_body", **options)(peer)
        for step in script:
            peer.send(step) if isinstance(step, bytes) else peer.pause(step)
        then(peer) if callable(then) else getattr(peer, then)()

    return handle


def in_turn(*handlers):
    """One handler for each request. The last repeats. `.seen` lists the requests."""

    def handle(peer):
        handle.seen.append(peer.request)
        handlers[min(len(handle.seen), len(handlers)) - 1](peer)

    handle.seen = []
    return handle


def hangs_up(peer):
    peer.read_body()
    peer.hang_up()


def silent(peer):
    peer.pause()


def never_reads(stopped):
    return lambda peer: (stopped.wait(30), peer.hang_up())


def reads_slowly(step, pause):
    """Takes an upload from the socket bit by bit, and answers with its size."""

    def handle(peer):
        left = size = int(peer.request.headers["content-length"])
        left -= len(peer._parser.trailing_data[0])
        while left:
            time.sleep(pause)
            goal = max(0, left - step)
            while left > goal:
                left -= len(peer.sock.recv(left - goal) or peer.hang_up())
        body = b"%d" % size
        peer.sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    return handle
