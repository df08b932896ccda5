"""What many waiting streams cost, and how punctual their verdicts are. Linux only."""

import asyncio
import contextlib
import gc
import importlib
import itertools
import json
import logging
import os
import sys
import threading
import time

from .common import LIBRARIES, heading, in_new_process, make_client, resident_kb, row

PATH = "/waiting/25/v1/chat/completions"
BODY = {"model": "m", "stream": True}
LAST_TOKEN = b"word24"
WAIT_SECONDS = 10
STALL = 8


def census():
    gc.collect()
    return threading.active_count(), len(os.listdir("/proc/self/fd")), resident_kb()


class Streams:
    """Opens streams one after another. Each has a thread or a task that reads it."""

    def __init__(self, client, is_async, url):
        self.client, self.is_async, self.url = client, is_async, url
        self.lateness = []
        self.readers = []

    def _note(self, last_progress):
        self.lateness.append(time.monotonic() - last_progress - STALL)

    def _read_sync(self, opened):
        with contextlib.suppress(Exception), self.client.stream("POST", self.url, json=BODY) as r:
            for part in r.iter_bytes():
                if LAST_TOKEN in part:
                    last_progress = time.monotonic()
                    opened()
        self._note(last_progress)

    async def _read_async(self, opened):
        with contextlib.suppress(Exception):
            async with self.client.stream("POST", self.url, json=BODY) as response:
                async for part in response.aiter_bytes():
                    if LAST_TOKEN in part:
                        last_progress = time.monotonic()
                        opened()
        self._note(last_progress)

    async def open(self, count):
        for _ in range(count):
            if self.is_async:
                opened = asyncio.Event()
                self.readers.append(asyncio.create_task(self._read_async(opened.set)))
                await opened.wait()
            else:
                opened = threading.Event()
                threading.Thread(target=self._read_sync, args=(opened.set,), daemon=True).start()
                opened.wait()


async def cost(count, library, is_async, is_ours, url, ca):
    streams = Streams(make_client(library, is_async, is_ours, ca), is_async, url + PATH)
    before = census()
    await streams.open(1)
    first, started = census(), time.process_time()
    await streams.open(count)
    opening = time.process_time() - started
    await asyncio.sleep(3)  # Past the one look that each stream's last token brings on.
    started = time.process_time()
    await asyncio.sleep(WAIT_SECONDS)
    waiting = (time.process_time() - started) / WAIT_SECONDS
    threads, descriptors, memory = census()
    return {
        "threads": threads - before[0] - (0 if is_async else count + 1),
        "descriptors": (descriptors - first[1]) / count,
        "kB": (memory - first[2]) / count,
        "core": waiting,
        "opening": opening / count,
    }


async def verdicts(count, library, is_async, url, ca):
    logging.disable()
    streams = Streams(
        make_client(library, is_async, True, ca, stall_timeout=STALL), is_async, url + PATH
    )
    await streams.open(count)
    await asyncio.sleep(STALL + 2)
    assert len(streams.lateness) == count
    return sorted(streams.lateness)


async def bare(count, library, url):
    """httpcore's connections alone, with no pool, no httpx and nothing of ours."""
    httpcore, target = importlib.import_module(library.replace("httpx", "httpcore")), url + PATH
    kept, started = [], time.process_time()
    for _ in range(count):
        connection = httpcore.AsyncHTTPConnection(httpcore.URL(target).origin)
        kept.append(stream := connection.stream("POST", target, content=json.dumps(BODY).encode()))
        kept.append(parts := (await stream.__aenter__()).aiter_stream())
        while LAST_TOKEN not in await anext(parts):
            pass
    return (time.process_time() - started) / count


def report(urls, ca):
    heading(
        "1,000 waiting streams over TLS",
        *("client", "extra threads", "share of a core", "descriptors each", "kB each above stock"),
        *("earliest verdict", "p99 late"),
    )
    for library, is_async in itertools.product(LIBRARIES, (False, True)):
        where = (urls["https"], str(ca))
        stock, ours = (
            in_new_process("waiting", "cost", 1000, library, is_async, o, *where) for o in (0, 1)
        )
        late = in_new_process("waiting", "verdicts", 1000, library, is_async, *where)
        row(
            *(f"{library} {'async' if is_async else 'sync'}", ours["threads"] - stock["threads"]),
            *(
                f"{ours['core']:.2%}",
                f"{ours['descriptors']:.2f}",
                f"{ours['kB'] - stock['kB']:+.1f}",
            ),
            *(f"{late[0] * 1000:+.1f} ms", f"{late[989] * 1000:.1f} ms"),
        )


def report_scale(urls, ca):
    heading(
        "CPU time for each stream, async over plain TCP: to open it, and for a second of waiting",
        *("library", "streams", "ours: open", "of which httpcore's connection", "ours: wait"),
        "stock: open",
    )

    def cost_of(library, count, is_ours):
        where = (urls["http"], str(ca))
        return in_new_process("waiting", "cost", count, library, True, is_ours, *where)

    cases = {}
    for library, count in itertools.product(LIBRARIES, (1000, 10_000)):
        connection = in_new_process("waiting", "bare", count, library, urls["http"])
        cases[library, count] = cost_of(library, count, True), connection
    for (library, count), (ours, connection) in cases.items():  # The stock pool takes minutes.
        stock = cost_of(library, count, False)
        times = (ours["opening"], connection, ours["core"] / count, stock["opening"])
        row(library, f"{count:,}", *(f"{t * 1e6:,.{2 * (t < 1e-5)}f} µs" for t in times))


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    result = asyncio.new_event_loop().run_until_complete(globals()[name](*arguments))
    print(json.dumps(result), flush=True)
    os._exit(0)  # Closing 10,000 streams takes the stock pool minutes.
