"""What a healthy call through openai pays for having hedging on.

One client makes calls with hedging on and off in turn, so a ratio compares
neighbours in time. The CPU is that of all the process's threads.
"""

import asyncio
import collections
import json
import statistics
import sys
import threading
import time

import httpx_liveness

from . import sdk, server
from .common import heading, in_new_process, row

PAIRS = 120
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
ON, OFF = {"hedge_after": "auto"}, {"hedge_after": 0}
AT_ONCE = {"hedge_after": 0.001, "hedge_budget": 1}


class Caller:
    """Makes calls through a sync or an async client, and counts what they start."""

    def __init__(self, is_async, url, ca, more, transport="ours"):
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


def in_pairs(is_async, url, ca, name):
    work, more = WORK[name]
    caller = Caller(is_async, f"{url}/{work}", ca, more)
    caller.run(ON, 10)
    times = {"on": [], "off": []}
    started = {side: collections.Counter() for side in times}
    for turn in range(PAIRS):
        for side in reversed(times) if turn % 2 else times:
            seconds, counts = caller.run(ON if side == "on" else OFF, 1)
            times[side].append(seconds)
            started[side] += counts
    return times, started


def one_hedged(is_async, url, ca):
    """Shows that the counters do count."""
    caller = Caller(is_async, f"{url}/paced/30", ca, {})
    caller.run(OFF, 1)
    return {"off": caller.run(OFF, 1)[1], "on": caller.run(AT_ONCE, 1)[1]}


def _counts(started):
    return (f"{started['on'].get(kind, 0)} / {started['off'].get(kind, 0)}" for kind in STARTED)


def report():
    title = (
        f'{PAIRS} healthy calls over TLS with `hedge_after="auto"` / without: what they '
        f"start, and the median ratio of CPU in pairs, with its quartiles (target 1.03)"
    )
    heading(title, "client", "work", *STARTED, "CPU a call, without", "with")
    with server.running() as (urls, ca):
        for client, is_async in (("sync", False), ("asyncio", True)):
            job = (is_async, urls["https"], str(ca))
            for name in WORK:
                times, started = in_new_process("hedging_cost", "in_pairs", *job, name)
                ratios = [on / off for on, off in zip(times["on"], times["off"], strict=True)]
                low, median, high = statistics.quantiles(ratios)
                cpu = f"{1000 * statistics.median(times['off']):.1f} ms"
                row(client, name, *_counts(started), cpu, f"{median:.3f} ({low:.2f}-{high:.2f})")
            started = in_new_process("hedging_cost", "one_hedged", *job)
            row(client, "for comparison, one call that is hedged", *_counts(started), "", "")


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    json.dump({"in_pairs": in_pairs, "one_hedged": one_hedged}[name](*arguments), sys.stdout)
