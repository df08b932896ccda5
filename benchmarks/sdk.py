"""`python -m benchmarks.sdk [--work TEXT] [--rounds N]`: whole calls through the openai SDK.

Each call streams 30 tokens over TLS. Each figure comes from a fresh process, and the transports
take turns, so a ratio compares neighbours in time.
"""

import argparse
import asyncio
import contextlib
import importlib
import json
import ssl
import statistics
import sys
import threading
import time

from httpx_liveness._network.pool import TRIAL_SECONDS

from . import server
from .common import allow_many_files, heading, in_new_process, resident_kb, row

ASK = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
TOKENS = 30
ROUND_TRIP = 0.040
CONNECT_TIMEOUT = 300  # Many handshakes at once can take a while.
ROUNDS = 5
IN_A_ROW = 20
PAUSED_STREAMS = 40
SETTLED = TRIAL_SECONDS + 0.1
"""A connection that was closed at `[DONE]` is lent only after one has stayed open this long."""

# name: (target, calls at once or None for sync, calls by each caller, ms between tokens)
CPU = {
    "sync": ("0.80", None, 30, 1),
    "asyncio, 100 at once": ("0.90", 100, 3, 20),
}


def make_sdk(transport, is_async, url, ca):
    """Each transport gets the SDK's pool limits. Ours gets the time limits of a remote host."""
    openai, prefix = importlib.import_module("openai"), "Async" * is_async
    arguments = {
        "verify": ssl.create_default_context(cafile=ca),
        "limits": openai.DEFAULT_CONNECTION_LIMITS,
        "trust_env": False,
    }
    if transport == "ours":
        ours = importlib.import_module("httpx_liveness.httpx2")
        remote = {"stall_timeout": 600, "max_call_seconds": 1800, "probe_interval": 300}
        arguments["connect_timeout"] = CONNECT_TIMEOUT
        arguments = {
            "transport": getattr(ours, f"{prefix}LivenessTransport")(**arguments, **remote)
        }
    name = "DefaultAioHttpClient" if transport == "aiohttp" else f"Default{prefix}HttpxClient"
    return getattr(openai, f"{prefix}OpenAI")(
        base_url=url + "/v1",
        api_key="none",
        max_retries=0,
        timeout=openai.DEFAULT_TIMEOUT
        if transport == "ours"
        else openai.Timeout(600, connect=CONNECT_TIMEOUT),
        http_client=getattr(openai, name)(**arguments),
    )


def call(sdk):
    """The seconds to the first token."""
    started = time.perf_counter()
    times = [time.perf_counter() for _ in sdk.chat.completions.create(**ASK)]
    assert len(times) == TOKENS
    return times[0] - started


async def call_async(sdk):
    started = time.perf_counter()
    times = [time.perf_counter() async for _ in await sdk.chat.completions.create(**ASK)]
    assert len(times) == TOKENS
    return times[0] - started


def calls(transport, url, ca, at_once, count, pause):
    """After one call and a pause: ms of CPU a call, and the median ms to the first token."""

    def figures(started, waits):
        cpu = time.process_time() - started
        return 1000 * cpu / len(waits), 1000 * statistics.median(waits)

    async def caller(sdk):
        return [await call_async(sdk) for _ in range(count)]

    async def main():
        async with make_sdk(transport, True, url, ca) as sdk:
            await call_async(sdk)
            await asyncio.sleep(pause)
            started = time.process_time()
            waits = await asyncio.gather(*(caller(sdk) for _ in range(at_once)))
            return figures(started, [wait for some in waits for wait in some])

    if at_once:
        return asyncio.run(main())
    with make_sdk(transport, False, url, ca) as sdk:
        call(sdk)
        time.sleep(pause)
        return figures(time.process_time(), [call(sdk) for _ in range(count)])


def held(transport, url, ca):
    """Resident kB a stream, once its consumer has taken one token of an endless flood."""

    async def paused_streams(sdk, count):
        streams = []
        for _ in range(count):
            streams.append(await sdk.chat.completions.create(**ASK))
            await anext(streams[-1])
        await asyncio.sleep(1)
        return streams

    async def main():
        async with make_sdk(transport, True, url, ca) as sdk:
            streams = await paused_streams(sdk, 1)
            before = resident_kb()
            streams += await paused_streams(sdk, PAUSED_STREAMS)
            growth = resident_kb() - before
            for stream in streams:
                await stream.close()
            return growth / PAUSED_STREAMS

    return asyncio.run(main())


class Relay:
    """Puts a server a round trip away, the TCP handshake included, and counts connections."""

    def __init__(self, url):
        self.connections = 0
        self._port = int(url.rpartition(":")[2])
        loop = asyncio.new_event_loop()
        listener = loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _relay(self, reader, writer):
        self.connections += 1
        await asyncio.sleep(ROUND_TRIP)  # The kernel has already told the client "connected".
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))

    async def _carry(self, reader, writer):
        def deliver(data):
            if not writer.is_closing():
                writer.write(data)

        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                asyncio.get_running_loop().call_later(ROUND_TRIP / 2, deliver, data)
            await asyncio.sleep(ROUND_TRIP / 2)


def transports(is_async):
    return ("stock", "ours", "aiohttp") if is_async else ("stock", "ours")


def report_cpu(url, ca, names, rounds):
    title = f"CPU a call, and the median ratio to stock of {rounds} rounds, with its range"
    heading(title, "work", "stock", "ours", "openai's aiohttp backend", "target")
    for name in names:
        target, at_once, count, gap = CPU[name]
        job = (f"{url}/answer/{gap}", ca, at_once, count, 0 if at_once else SETTLED)
        times = {transport: [] for transport in transports(at_once)}
        for turn in range(rounds):
            for transport in reversed(times) if turn % 2 else times:
                times[transport].append(in_new_process("sdk", "calls", transport, *job)[0])
        stock, cells = times.pop("stock"), ["", ""]
        for index, own in enumerate(times.values()):
            ratios = [mine / theirs for mine, theirs in zip(own, stock, strict=True)]
            cells[index] = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        row(name, f"{statistics.median(stock):.1f} ms", *cells, target)


def report_round_trips(url, ca):
    title = f"{IN_A_ROW} calls in a row over a round trip of {1000 * ROUND_TRIP:.0f} ms"
    heading(title, "client", "transport", "connections", "first token", "over stock's")
    relay = Relay(url)
    clients = (("sync, at first", None, 0), ("sync, later", None, SETTLED), ("asyncio", 1, 0))
    for client, at_once, pause in clients:
        stock = None
        for transport in transports(at_once):
            job = (f"{relay.url}/answer/1", ca, at_once, IN_A_ROW - 1, pause)
            before = relay.connections
            wait = in_new_process("sdk", "calls", transport, *job)[1]
            stock = stock or wait
            count = relay.connections - before
            row(client, transport, count, f"{wait:.0f} ms", f"{wait / stock:.2f}")


def report_memory(url, ca):
    heading("Memory a stream whose consumer has stopped reading, on asyncio", *transports(True))
    job = (f"{url}/flood/300", ca)
    row(*(f"{in_new_process('sdk', 'held', name, *job):.0f} kB" for name in transports(True)))


def report(urls, ca, only=None, rounds=ROUNDS):
    url, ca, only = urls["https"], str(ca), only or ""
    if names := [name for name in CPU if only in name]:
        report_cpu(url, ca, names, rounds)
    if only in "round trips":
        report_round_trips(url, ca)
    if only in "memory":
        report_memory(url, ca)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sdk")
    parser.add_argument("--work", help='only "round trips", "memory" or the CPU rows so named')
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("job", nargs="?", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    allow_many_files()
    if options.job:
        name, *arguments = options.job
        json.dump({"calls": calls, "held": held}[name](*arguments), sys.stdout)
    else:
        with server.running() as (urls, ca):
            report(urls, ca, options.work, options.rounds)


if __name__ == "__main__":
    main()
