"""Client CPU time, all threads, against the stock transport's: the median of interleaved pairs.

The baseline is strict: it reads bytes and drops them, where an SDK would parse each event.
"""

import asyncio
import functools
import gc
import itertools
import json
import statistics
import sys
import time

from .common import LIBRARIES, heading, in_new_process, make_client, resident_kb, row

CHAT = "/v1/chat/completions"
STREAM = {"json": {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}}


@functools.cache
def large_request():
    """In the order that openai writes: the prompt, and then the model."""
    text = 'Some "quoted" words about a model, and a stream of others.\n' * 170
    return {"messages": [{"role": "user", "content": text}] * 970, "model": "m", "stream": True}


def encoded_request():
    return {"content": json.dumps(large_request()).encode()}


ASYNC_TARGET = {"paced tokens": 1.00, "50,000 events": 1.00, "small requests": 1.00}

# name: (target, pairs, method, path, requests a run, the request's arguments)
WORK = {
    "paced tokens": (1.05, 9, "POST", "/paced/125" + CHAT, 1, lambda: STREAM),
    "50,000 events": (1.15, 9, "POST", "/burst/50000" + CHAT, 1, lambda: STREAM),
    "small requests": (1.25, 15, "POST", "/small/1" + CHAT, 300, lambda: STREAM),
    "10 MB request": (1.10, 15, "POST", "/small/1" + CHAT, 2, lambda: {"json": large_request()}),
    "the same, already encoded": (1.10, 15, "POST", "/small/1" + CHAT, 8, encoded_request),
    "1 GB download": (1.10, 5, "GET", "/download/1024", 1, dict),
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
    """The ratio, and how many kB the process's peak memory grew."""
    _, pairs, method, path, count, make_arguments = WORK[work]
    settings = {"models": {"m*": {"stall_timeout": 900}}}
    clients = [make_client(library, is_async, ours, ca, **settings) for ours in (False, True)]
    loop, arguments = asyncio.new_event_loop(), make_arguments()

    def cpu_time(client, path=path, count=count):
        gc.collect()
        job, started = (client, method, base_url + path, count, arguments), time.process_time()
        loop.run_until_complete(run_async(*job)) if is_async else run_sync(*job)
        return time.process_time() - started

    ratios, memory = [], None
    for pair in range(pairs):
        times = {}
        for index in (0, 1) if pair % 2 else (1, 0):
            cpu_time(clients[index], "/small/1", 1)  # So that the connection is open.
            memory = memory or resident_kb("VmHWM")
            times[index] = cpu_time(clients[index])
        ratios.append(times[1] / times[0])
    return statistics.median(ratios), resident_kb("VmHWM") - memory


def report(urls, ca, only=None):
    clients = list(itertools.product(LIBRARIES, (False, True)))
    names = [f"{library} {'async' if is_async else 'sync'}" for library, is_async in clients]
    title = "CPU time over the stock transport's, as plain TCP / TLS"
    heading(title, "work", "target: sync; async", *names)
    growth = []
    for work in filter(lambda work: only is None or only in work, WORK):
        cells = []
        for client in clients:
            results = [in_new_process("cpu", work, *client, url, str(ca)) for url in urls.values()]
            cells.append(" / ".join(f"{ratio:.2f}" for ratio, _ in results))
            growth += [kilobytes for _, kilobytes in results if "download" in work]
        target = WORK[work][0]
        row(work, f"{target:.2f}; {ASYNC_TARGET.get(work, target):.2f}", *cells)
    if growth:
        print(f"\nPeak memory grew by at most {max(growth) / 1000:.1f} MB during the downloads.")


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
