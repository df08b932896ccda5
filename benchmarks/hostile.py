"""Bodies made to hurt: what reading them costs, and what that does to a bystander."""

import asyncio
import logging
import struct
import time
import tracemalloc
import zlib

import brotli
import httpx
import zstandard

from httpx_liveness import AsyncLivenessTransport, StreamStalled
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._progress.dialects.responses import RESPONSES
from httpx_liveness._progress.eventstream import MEDIA as BINARY
from httpx_liveness.testing import FaultyProvider, _dialects
from httpx_liveness.testing._server import Server

from .common import heading, row

SSE, NDJSON, MB = "text/event-stream", "application/x-ndjson", 1_000_000
JSON = "application/json"
LIMIT = 0.05


def gzip(body):
    state = zlib.compressobj(wbits=31)
    return state.compress(body) + state.flush()


def numbered_pings(size):
    return b"".join(b'data: {"type": "ping", "n": %8d}\n\n' % n for n in range(size // 39))


def loop(dialect):
    return lambda size: b"".join(map(dialect.token, "\n" * (size // len(dialect.token("\n")))))


def lying_length(size):
    lengths = struct.pack(">II", 2**25 - 1, 0)
    return lengths + struct.pack(">I", zlib.crc32(lengths)) + bytes(size)


# name: (type, encoding, the body for an inflated size)
BODIES = {
    "an SSE frame without end": (SSE, "", lambda size: b"data: " + b"x" * size),
    "an endless run of `data` lines": (SSE, "", lambda size: b"data: x\n" * (size // 8)),
    "an NDJSON line without end": (NDJSON, "", lambda size: b"x" * size),
    "frames nested 200,000 deep": (
        SSE,
        "",
        lambda size: b"data: %b\n\n" % (b"[" * 200_000) * (size // 200_000),
    ),
    "pings that all differ": (SSE, "", numbered_pings),
    "a loop of one delta": (SSE, "", loop(_dialects.Chat("m"))),
    "a loop of numbered deltas": (SSE, "", loop(_dialects.Responses("m"))),
    "a loop of binary deltas": (BINARY, "", loop(_dialects.Converse("m"))),
    "a binary frame that claims 32 MiB": (BINARY, "", lying_length),
    "a document without end": (JSON, "", lambda size: b'{"output": "' + b"x" * size),
    "gzip bomb of pings": (SSE, "gzip", lambda size: gzip(b"data: {}\n\n" * (size // 10))),
    "gzip bomb of `data` lines": (SSE, "gzip", lambda size: gzip(b"data\n" * (size // 5))),
    "br bomb of blank lines": (SSE, "br", lambda size: brotli.compress(b"\n" * size, quality=3)),
    "zstd bomb of one comment": (SSE, "zstd", lambda size: zstandard.compress(b":" * size)),
}


def judge(media, encoding, body):
    watched = BodyProgress(media, [encoding] if encoding else [], dialect=RESPONSES)
    started = time.process_time()
    for start in range(0, len(body), 65536):
        watched.add((1, 1), body[start : start + 65536])
    watched.end()
    return time.process_time() - started


async def worst_lateness(media, encoding, body):
    """Of calls that stall on the same event loop while the body is read."""

    def handle(peer):
        peer.start(media, headers={"Content-Encoding": encoding or "identity"})
        peer.pause(LIMIT / 2)
        peer.send(body)
        peer.finish()

    async def read(url):
        async with client.stream("POST", url + "/v1/responses", json={}) as response:
            async for _ in response.aiter_raw():
                pass

    with (
        Server(handle, lifetime=100) as server,
        FaultyProvider(["silence"], lifetime=100) as silent,
    ):
        async with httpx.AsyncClient(
            transport=AsyncLivenessTransport(trust_env=False, require_complete=False)
        ) as client:
            await client.head(silent.url)  # So that no first use is timed.
            reading, worst = asyncio.create_task(read(server.url)), 0.0
            while not reading.done():
                try:
                    await client.get(silent.url, extensions={"liveness": {"stall_timeout": LIMIT}})
                except StreamStalled as error:
                    worst = max(worst, error.call.idle_seconds - LIMIT)
            await reading
            return worst


def report():
    logging.disable()
    heading(
        "Hostile bodies",
        "body",
        "CPU, 5 MB",
        "CPU, 20 MB",
        "peak memory",
        "a bystander is late by",
    )
    for name, (media, encoding, make) in BODIES.items():
        small, large = make(5 * MB), make(20 * MB)
        times = [f"{judge(media, encoding, body) * 1000:,.0f} ms" for body in (small, large)]
        tracemalloc.start()
        judge(media, encoding, large if media == JSON else small)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        late = asyncio.run(worst_lateness(media, encoding, small))
        row(name, *times, f"{peak / MB:.1f} MB", f"{late * 1000:.0f} ms")
