"""A lean server in a process of its own, so that a client's CPU time is the client's alone."""

import asyncio
import contextlib
import itertools
import json
import ssl
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import trustme

SSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def token(number):
    choice = {"index": 0, "delta": {"content": f" word{number}"}, "finish_reason": None}
    head = {"id": "chatcmpl-0123456789abcdefghijklmnopq", "object": "chat.completion.chunk"}
    frame = {**head, "created": 1790000000, "model": "a-model-2026-01-01", "choices": [choice]}
    return chunk(b"data: %b\n\n" % json.dumps(frame, separators=(",", ":")).encode())


def sized(content_type, length):
    return b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n" % (
        content_type,
        length,
    )


END = chunk(b"data: [DONE]\n\n") + chunk(b"")
PING = b": ping\n\n"


async def answer(work, count, writer, tokens):
    if work == "paced":
        writer.write(SSE)
        for number in range(count):
            await asyncio.sleep(0.02)
            writer.write(tokens[number])
        writer.write(END)
    elif work == "answer":  # 30 tokens, `count` ms apart. The body ends a moment after [DONE].
        writer.write(SSE + tokens[0])
        for part in tokens[1:30]:
            await asyncio.sleep(count / 1000)
            writer.write(part)
        writer.write(chunk(b"data: [DONE]\n\n"))
        await asyncio.sleep(0.001)
        writer.write(chunk(b""))
    elif work == "flood":
        writer.write(SSE)
        block = b"".join(tokens[:count])
        while True:
            writer.write(block)
            await writer.drain()
            await asyncio.sleep(0)
    elif work == "burst":
        writer.write(SSE + b"".join(itertools.islice(itertools.cycle(tokens), count)) + END)
    elif work == "waiting":
        writer.write(SSE + b"".join(tokens[:count]))
    elif work == "download":
        writer.write(sized(b"application/octet-stream", count << 20))
        block = bytes(1 << 20)
        for _ in range(count):
            writer.write(block)
            await writer.drain()
    elif work == "small":
        writer.write(sized(b"application/json", 12) + b'{"ok": true}')
    else:
        raise ValueError(f"no such work: {work}")


async def requests(reader):
    """Yields the work and the number with which each request's path begins."""
    while True:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        await reader.readexactly(int(head.partition("content-length:")[2].partition("\r")[0] or 0))
        work, number = head.split()[1].split("/")[1:3]
        yield work, int(number)


async def answer_all(tokens, reader, writer):
    async for work, count in requests(reader):
        await answer(work, count, writer, tokens)


async def serve(pem, converse):
    async def connection(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            await converse(reader, writer)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    servers = [
        await asyncio.start_server(connection, "127.0.0.1", 0, ssl=tls, backlog=4096, limit=1 << 22)
        for tls in (None, context)
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It stops when its parent does.


@contextlib.contextmanager
def running(module=__name__):
    """Yields the base URLs by scheme, and the path of the authority's certificate."""
    with tempfile.TemporaryDirectory() as folder:
        authority, ca, pem = trustme.CA(), Path(folder, "ca.pem"), Path(folder, "server.pem")
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        command = [sys.executable, "-m", module, pem]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                ports = process.stdout.readline().decode().split()
                yield (
                    {
                        s: f"{s}://127.0.0.1:{p}"
                        for s, p in zip(("http", "https"), ports, strict=True)
                    },
                    ca,
                )
            finally:
                process.kill()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], partial(answer_all, [token(n) for n in range(50_000)])))
