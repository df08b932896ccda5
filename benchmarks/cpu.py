"""Client CPU time, all threads, against the stock transport's: the median of interleaved pairs.

The baseline is strict: it reads bytes and drops them, where an SDK would parse each event.
"""

import asyncio
import gc
import itertools
import json
import statistics
import sys
import time
from typing import NamedTuple

from .common import LIBRARIES, heading, in_new_process, make_client, resident_kb, row

CHAT = "/v1/chat/completions"
STREAM = {"json": {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}}


def long_request():
    """380 kB, as an agent's request is after many turns."""
    text = 'Some "quoted" words about a model, and a stream of others.\n' * 60
    return {"json": {**STREAM["json"], "messages": [{"role": "user", "content": text}] * 100}}


class Work(NamedTuple):
    method: str
    path: str
    arguments: dict
    requests: int
    """In each run."""
    units: int
    """The frames, requests or megabytes in a run, over which the added time is spread."""
    pairs: int
    target: str = ""


SMALL = "/small/1" + CHAT
WORK = {
    "a frame in a burst": Work("POST", "/burst/20000" + CHAT, STREAM, 1, 20_000, 5, "8 µs more"),
    "a small request": Work("POST", SMALL, STREAM, 150, 150, 9, "1.25 times; async 1.00"),
    "a 380 kB request": Work("POST", SMALL, long_request(), 20, 20, 7),
    "a megabyte of a download": Work("GET", "/download/128", {}, 1, 128, 3),
}


def run_sync(client, method, url, count, arguments):
    for _ in range(count):
        with client.stream(method, url, **arguments) as response:
            for _ in response.iter_bytes():
                pass


async def run_async(client, method, url, count, arguments):
    for _ in range(count):
        async with client.stream(method, url, **arguments) as response:
            async for _ in response.aiter_bytes():
                pass


def measure(work, library, is_async, base_url, ca):
    """The ratio, the µs added for each unit, and how many kB the process's peak memory grew."""
    method, path, arguments, count, units, pairs, _ = WORK[work]
    settings = {"models": {"m*": {"stall_timeout": 900}}}
    clients = [make_client(library, is_async, ours, ca, **settings) for ours in (False, True)]
    loop = asyncio.new_event_loop()

    def cpu_time(client, path=path, count=count):
        gc.collect()
        job, started = (client, method, base_url + path, count, arguments), time.process_time()
        loop.run_until_complete(run_async(*job)) if is_async else run_sync(*job)
        return time.process_time() - started

    ratios, added, memory = [], [], None
    for pair in range(pairs):
        times = {}
        for index in (0, 1) if pair % 2 else (1, 0):
            cpu_time(clients[index], "/small/1", 1)  # So that the connection is open.
            memory = memory or resident_kb("VmHWM")
            times[index] = cpu_time(clients[index])
        ratios.append(times[1] / times[0])
        added.append(1e6 * (times[1] - times[0]) / units)
    return statistics.median(ratios), statistics.median(added), resident_kb("VmHWM") - memory


def report(urls, ca, only=None):
    clients = list(itertools.product(LIBRARIES, (False, True)))
    names = [f"{library} {'async' if is_async else 'sync'}" for library, is_async in clients]
    title = "CPU time over TLS: the ratio to the stock transport's, and the time added"
    heading(title, "work", "target", *names)
    growth = []
    for work in filter(lambda work: only is None or only in work, WORK):
        cells = []
        for client in clients:
            ratio, added, kilobytes = in_new_process("cpu", work, *client, urls["https"], str(ca))
            cells.append(f"{ratio:.2f}; {added:+.1f} µs")
            growth += [kilobytes] if "download" in work else []
        row(work, WORK[work].target, *cells)
    if growth:
        print(f"\nPeak memory grew by at most {max(growth) / 1000:.1f} MB during the downloads.")


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
