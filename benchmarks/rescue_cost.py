"""`python -m benchmarks held`: what a healthy call pays for being held until its end."""

import asyncio
import collections
import gc
import json
import logging
import statistics
import sys
import time

import httpx_liveness

from . import sdk, server
from .common import allow_many_files, heading, in_new_process, resident_kb, row
from .hedging_cost import STARTED, WORK, Caller

ROUNDS = 80
HELD = {"rescue_until": "end", "hedge_after": "auto"}  # As on a remote host.
SIDES = {"stock": ("stock", {}), "guarded": ("ours", {}), "held": ("ours", HELD)}
FRAME_BYTES = len(server.token(100).split(b"\r\n")[1])
MANY, EACH_BYTES, LONG_BYTES = 1000, 200_000, 44_000_000
OPENED_AT_ONCE = 20


def in_turns(is_async, url, ca, name):
    work, more = WORK[name]
    callers = {
        side: Caller(is_async, f"{url}/{work}", ca, more, transport)
        for side, (transport, _) in SIDES.items()
    }
    times = {side: [] for side in SIDES}
    started = {side: collections.Counter() for side in SIDES}
    for side, caller in callers.items():
        caller.run(SIDES[side][1], 10)
    for turn in range(ROUNDS):
        for side in reversed(SIDES) if turn % 2 else SIDES:
            seconds, counts = callers[side].run(SIDES[side][1], 1)
            times[side].append(seconds)
            started[side] += counts
    return times, started


class Blocks:
    """The most CPU time that one callback of the event loop has taken, apart from the collector."""

    def __init__(self):
        self.longest = self.longest_collection = self._collecting = 0.0
        run = asyncio.Handle._run

        def timed(handle):
            began, self._collecting = time.thread_time(), 0.0
            run(handle)
            self.longest = max(self.longest, time.thread_time() - began - self._collecting)

        asyncio.Handle._run = timed
        gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase, _):
        if phase == "start":
            self._began = time.thread_time()
        else:
            self._collecting += (seconds := time.thread_time() - self._began)
            self.longest_collection = max(self.longest_collection, seconds)


async def _warm_client(url, ca):
    client = sdk.make_sdk("ours", True, f"{url}/burst/{sdk.TOKENS}", ca)
    await sdk.call_async(client)
    gc.freeze()  # What was imported is not the hold's.
    return client


async def hold_many(url, ca, frames):
    """The provider sends each call its frames, and then waits, so that all are held at once."""
    client = (await _warm_client(url, ca)).with_options(base_url=f"{url}/waiting/{frames}/v1")
    transport, tasks = client._client._transport, []
    blocks, before = Blocks(), resident_kb()
    size = sum(len(server.token(n).split(b"\r\n")[1]) for n in range(frames))
    with httpx_liveness.scope(rescue_until="end") as job:
        while len(tasks) < MANY:
            calls = (client.chat.completions.create(**sdk.ASK) for _ in range(OPENED_AT_ONCE))
            tasks += map(asyncio.create_task, calls)
            # In a thread, since listing a thousand calls would itself block the loop.
            await asyncio.to_thread(_wait_until_held, transport, len(tasks) * size)
    result = MANY * size, 1024 * (resident_kb() - before), blocks.longest, blocks.longest_collection
    job.abort()
    await asyncio.gather(*tasks, return_exceptions=True)
    return result


def _wait_until_held(transport, size):
    deadline = time.monotonic() + 60
    while sum(call.held_bytes for call in transport.calls()) < size:
        assert time.monotonic() < deadline, "the calls were not held"
        time.sleep(0.2)


async def hold_one(url, ca, frames):
    client = (await _warm_client(url, ca)).with_options(base_url=f"{url}/burst/{frames}/v1")
    blocks, before, count = Blocks(), resident_kb(), 0
    await asyncio.sleep(0)  # So that the next step of this task is timed.
    with httpx_liveness.scope(rescue_until="end"):
        stream = await client.chat.completions.create(**sdk.ASK)
    held = client._client._transport.status().bytes_received
    async for _ in stream:
        count += 1
    await asyncio.sleep(0)
    assert count == frames
    return held, 1024 * (resident_kb("VmHWM") - before), blocks.longest, blocks.longest_collection


def _ratio(times, side):
    ratios = [own / stock for own, stock in zip(times[side], times["stock"], strict=True)]
    low, median, high = statistics.quantiles(ratios)
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def report_cpu(url, ca):
    title = (
        f"{ROUNDS} healthy calls over TLS: what they start, {' / '.join(SIDES)}; and the median "
        "ratio of CPU to stock's, with its quartiles (target 1.00)"
    )
    heading(title, "client", "work", *STARTED, "CPU a call, stock", "guarded", "held")
    for client, is_async in (("sync", False), ("asyncio", True)):
        for name in WORK:
            times, started = in_new_process("rescue_cost", "in_turns", is_async, url, ca, name)
            counts = (" / ".join(str(started[s].get(kind, 0)) for s in SIDES) for kind in STARTED)
            cpu = f"{1000 * statistics.median(times['stock']):.1f} ms"
            row(client, name, *counts, cpu, _ratio(times, "guarded"), _ratio(times, "held"))


def report_memory(url, ca):
    title = "Held through openai's async client (targets: 1.5 times the bytes held, and 50 ms)"
    columns = ("bytes held", "memory", "ratio", "longest block of the loop", "longest collection")
    heading(title, "calls", *columns)
    jobs = {
        f"for comparison, {MANY:,} of one frame": ("hold_many", 1),
        f"{MANY:,} of {EACH_BYTES // 1000} kB": ("hold_many", EACH_BYTES // FRAME_BYTES),
        f"one of {LONG_BYTES // 10**6} MB": ("hold_one", LONG_BYTES // FRAME_BYTES),
    }
    for name, (job, frames) in jobs.items():
        held, memory, *seconds = in_new_process("rescue_cost", job, url, ca, frames)
        sizes = (f"{size / 1e6:.0f} MB" for size in (held, memory))
        ratio = f"{memory / held:.2f}" if frames > 1 else ""
        row(name, *sizes, ratio, *(f"{1000 * s:.0f} ms" for s in seconds))


def report():
    with server.running() as (urls, ca):
        report_cpu(urls["https"], str(ca))
        report_memory(urls["https"], str(ca))


if __name__ == "__main__":
    allow_many_files()
    logging.disable()
    name, *arguments = json.loads(sys.argv[1])
    result = {"in_turns": in_turns, "hold_many": hold_many, "hold_one": hold_one}[name](*arguments)
    json.dump(asyncio.run(result) if asyncio.iscoroutine(result) else result, sys.stdout)
