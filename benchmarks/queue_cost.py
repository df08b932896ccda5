"""`python -m benchmarks.queue_cost` measures what the queue costs, and a burst at a slow server.

Linux only.
"""

import asyncio
import contextlib
import json
import logging
import os
import queue
import sys
import threading
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai

import httpx_liveness
from httpx_liveness._queue.place import Place
from httpx_liveness.testing import FaultyProvider, RateLimit
from httpx_liveness.testing._server import Server

from .common import heading, in_new_process, resident_kb, row

ASK = {"model": "m", "messages": [{"role": "user", "content": "Say hello."}]}
IDLE_SECONDS = 10


async def waiting(count, url):
    """All but one of the calls wait for a hint of 100 s."""
    transport = httpx_liveness.AsyncLivenessTransport(rescue_until="end")
    client = httpx.AsyncClient(transport=transport, timeout=600)
    began, memory = time.process_time(), resident_kb()
    calls = [client.post(url + "/v1/chat/completions", json=ASK) for _ in range(count)]
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(1)
    while sum(call.phase == "waiting" for call in transport.calls()) < count - 1:
        await asyncio.sleep(1)
    entered = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    waited = time.process_time()
    held = {"descriptors": len(os.listdir("/proc/self/fd")), "kB": (resident_kb() - memory) / count}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    return held | {"core": (waited - entered) / IDLE_SECONDS, "cpu": time.process_time() - began}


async def healthy(url):
    """The CPU time of a whole call through the openai SDK, and of the queue's part in one."""
    http = httpx_liveness.guard(openai.DefaultAsyncHttpxClient(), rescue_until="end")
    chat = openai.AsyncOpenAI(base_url=url + "/v1", api_key="dummy", http_client=http).chat
    times = []
    for _ in range(10):
        began = time.process_time()
        for _ in range(100):
            await chat.completions.create(**ASK)
        times.append((time.process_time() - began) / 100)

    def use_turn(turn):
        turn.written()
        turn.has_head()
        turn.answered()
        turn.end()

    def pass_through():
        place = Place(url, "m", headers, None, on_turn=use_turn, on_interrupt=print)
        place.ask()
        place.leave()

    headers = {b"authorization": b"Bearer " + b"x" * 160}
    return min(times), min(timeit.repeat(pass_through, timer=time.process_time, number=5000)) / 5000


def report_waiting():
    cells = ("calls", "share of a core", "descriptors in all", "kB each")
    heading(
        "Calls that wait, on asyncio", *cells, f"CPU to begin, wait {IDLE_SECONDS} s and cancel"
    )
    for count in (1000, 10_000):
        with FaultyProvider(limit=RateLimit(requests=1, per=100), lifetime=100) as provider:
            cost = in_new_process("queue_cost", "waiting", count, provider.url)
        cells = f"{cost['core']:.2%}", cost["descriptors"], f"{cost['kB']:.0f}"
        row(f"{count:,}", *cells, f"{cost['cpu']:.2f} s")


def report_healthy():
    heading("A healthy call that is not streamed", "CPU through the openai SDK", "in the queue")
    with FaultyProvider(lifetime=100) as provider:
        call, in_queue = in_new_process("queue_cost", "healthy", provider.url)
    row(f"{call * 1e6:,.0f} µs", f"{in_queue * 1e6:.0f} µs ({in_queue / call:.1%})")


def burst(settings, retries):
    """The server takes 0.1 s a call, one at a time, and finishes those whose client has left."""
    jobs, requests = queue.Queue(), []
    choice = {"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}

    def work():
        while True:
            done = jobs.get()
            time.sleep(0.1)
            done.set()

    def handle(peer):
        requests.append(peer.read_body())
        jobs.put(done := threading.Event())
        done.wait()
        peer.respond("application/json", json.dumps({"choices": [choice]}).encode())

    def ask(at):
        time.sleep(at)
        with contextlib.suppress(openai.APIError):
            return client.chat.completions.create(**ASK)

    threading.Thread(target=work, daemon=True).start()
    http = openai.DefaultHttpxClient()
    if settings:
        httpx_liveness.guard(http, **settings)
    with Server(handle, lifetime=120) as server, ThreadPoolExecutor(72) as pool:
        client = openai.OpenAI(
            base_url=server.url, api_key="dummy", http_client=http, timeout=1.6, max_retries=retries
        )
        ask(0)
        answers = list(pool.map(ask, [0] * 24 + [0.2 + number / 6 for number in range(48)]))
    return f"{sum(map(bool, answers))}; {len(requests) - 1}"


def report_burst():
    title = "24 calls at once at a slow server, and then 48 at 60% of its capacity"
    heading(f"{title}: calls answered, and requests", "", "no SDK retries", "the SDK's two retries")
    rescues = {f'rescue_until="{until}"': {"rescue_until": until} for until in ("text", "end")}
    with ThreadPoolExecutor() as pool:
        for name, settings in {"the SDK alone": None, **rescues}.items():
            row(name, *pool.map(burst, [settings] * 2, (0, 2)))


if __name__ == "__main__":
    logging.disable()
    if sys.argv[1:]:
        name, *arguments = json.loads(sys.argv[1])
        print(json.dumps(asyncio.run(globals()[name](*arguments))))
    else:
        report_waiting()
        report_healthy()
        report_burst()
