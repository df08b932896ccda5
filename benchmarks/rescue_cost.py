"""`python -m benchmarks held`: what a healthy call pays for being held until its end."""

import asyncio
import collections
import gc
import json
import logging
import statistics
import sys
import threading
import time
import tracemalloc

import httpx

import httpx_liveness
from httpx_liveness.testing import FaultyProvider, Script

from . import sdk, server
from .common import allow_many_files, heading, in_new_process, resident_kb, row

ROUNDS = 80
HELD = {"rescue_until": "end", "hedge_after": "auto"}  # As on a remote host.
SIDES = {"stock": ("stock", {}), "guarded": ("ours", {}), "held": ("ours", HELD)}
FRAME_BYTES = len(server.token(100).split(b"\r\n")[1])
MANY, EACH_BYTES, LONG_BYTES = 1000, 200_000, 44_000_000
OPENED_AT_ONCE = 20
DROPS, DROPPED_FRAMES, DROPPED_FRAME_BYTES = 4, 2000, 10_000
STARTED = ("threads", "tasks", "connections")
_TOOL = {"name": "look_up", "description": "Looks it up. " * 20, "parameters": {"type": "object"}}
_LONG = {
    "messages": [{"role": "user", "content": "A long conversation. " * 500}] * 40,
    "tools": [{"type": "function", "function": _TOOL}] * 20,
}
# name: (the server's work, more of the request)
WORK = {
    "30 tokens, 1 ms apart": ("answer/1", {}),
    "30 tokens at once": ("burst/30", {}),
    "the same, for a 400 kB prompt with 20 tools": ("burst/30", _LONG),
}


class Caller:
    """Makes calls through a sync or an async client, and counts what they start."""

    def __init__(self, is_async, url, ca, more, transport):
        self._client = sdk.make_sdk(transport, is_async, url, ca)
        self._request = sdk.ASK | more
        self._loop = asyncio.new_event_loop() if is_async else None
        self._started = collections.Counter()
        sys.addaudithook(self._audit)
        if self._loop:
            self._loop.set_task_factory(self._new_task)

    def _audit(self, event, _):
        if event == "socket.connect":
            self._started["connections"] += 1

    def _in_new_thread(self, *_):
        sys.setprofile(None)
        self._started["threads"] += 1

    def _new_task(self, loop, work, **options):
        self._started["tasks"] += work.__qualname__ != self._calls_async.__qualname__
        return asyncio.Task(work, loop=loop, **options)

    async def _calls_async(self, count):
        for _ in range(count):
            stream = await self._client.chat.completions.create(**self._request)
            assert len([part async for part in stream]) == sdk.TOKENS

    def run(self, settings, count):
        """The seconds of CPU that the calls took, and what they started."""
        self._started.clear()
        threading.setprofile(self._in_new_thread)
        began = time.process_time()
        with httpx_liveness.scope(**settings):
            if self._loop:
                self._loop.run_until_complete(self._calls_async(count))
            else:
                for _ in range(count):
                    stream = self._client.chat.completions.create(**self._request)
                    assert len(list(stream)) == sdk.TOKENS
        return time.process_time() - began, self._started.copy()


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


def after_late_drops(is_async):
    """The answer's size, and the most that Python had allocated on the way to it."""
    frames = [
        {
            "choices": [
                {"index": 0, "delta": {"content": f"{number:09} " * (DROPPED_FRAME_BYTES // 10)}}
            ]
        }
        for number in range(DROPPED_FRAMES)
    ]
    attempts = [*[Script(*frames, then="disconnect")] * DROPS, Script(*frames, "data: [DONE]\n\n")]
    prefix = "Async" * is_async
    transport = getattr(httpx_liveness, f"{prefix}LivenessTransport")(rescue_until="end")

    async def read_async(request):
        response = await transport.handle_async_request(request)
        return sum([len(part) async for part in response.aiter_raw()])

    with FaultyProvider(attempts, lifetime=120) as provider:
        request = httpx.Request("POST", f"{provider.url}/v1/chat/completions", json=sdk.ASK)
        tracemalloc.start()
        if is_async:
            size = asyncio.run(read_async(request))
        else:
            size = sum(map(len, transport.handle_request(request).iter_raw()))
        assert len(provider.requests) == DROPS + 1
        return size, tracemalloc.get_traced_memory()[1]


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


def report_drops():
    title = f"An answer that is dropped {DROPS} times just before its end (target: 2.5 times)"
    heading(title, "client", "answer", "peak memory", "ratio")
    for client, is_async in (("sync", False), ("asyncio", True)):
        size, peak = in_new_process("rescue_cost", "after_late_drops", is_async)
        row(client, f"{size / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB", f"{peak / size:.2f}")


def report():
    with server.running() as (urls, ca):
        report_cpu(urls["https"], str(ca))
        report_memory(urls["https"], str(ca))
    report_drops()


if __name__ == "__main__":
    allow_many_files()
    logging.disable()
    name, *arguments = json.loads(sys.argv[1])
    jobs = {job.__name__: job for job in (in_turns, hold_many, hold_one, after_late_drops)}
    result = jobs[name](*arguments)
    json.dump(asyncio.run(result) if asyncio.iscoroutine(result) else result, sys.stdout)
