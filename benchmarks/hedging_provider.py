"""A provider whose attempts sometimes hang, in a process of its own, and a sound one beside it.

An attempt's fate follows from the seed, its call's number and its own, so every contender meets
the same hangs and the same slow answers. Times are on the scale of real calls, and pass `SPEED`
times as fast.
"""

import asyncio
import collections
import contextlib
import json
import math
import os
import random
import subprocess
import sys
from typing import NamedTuple

from .server import END, PING, SSE, chunk, token

SPEED = float(os.environ.get("LIVENESS_BENCHMARK_SPEED", "20"))
MEDIAN = 2.0
"""A healthy first token's time is log-normal. Part of its spread is the prompt's, which a second
attempt shares, and part is luck."""
PROMPT_SIGMA, LUCK_SIGMA = 0.8, 0.6
PING_INTERVAL = 15.0
LIFETIME = 630.0
"""It hangs up on a hung attempt after this long, which is past every contender's limit."""
WORDS = "word0 word1 word2"

HANGS = ("silence", "pings", "an opening frame")
WARM_UP = -1


def frame(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return chunk(b"data: %b\n\n" % json.dumps({**head, "choices": [choice]}).encode())


_OPENING = SSE + frame({"role": "assistant", "content": ""})
_ANSWER = _OPENING + b"".join(map(token, range(3))) + frame({}, "stop") + END


class Weather(NamedTuple):
    calls: int
    rate: float
    """Calls a second. They come on time, however the earlier ones fare."""
    hang_share: float = 0.0
    outages: tuple[tuple[float, float], ...] = ()
    """From when until when every new attempt hangs."""
    seed: int = 1


class Provider:
    def __init__(self, weather):
        self._weather = weather
        self._attempts = collections.Counter()
        self._answered = set()
        self._began = None
        self.counts = {"requests": 0, "elsewhere": 0, "killed": 0}

    def _fate(self, call, is_sound):
        """One of `HANGS`, or the seconds to the first token."""
        weather, now = self._weather, asyncio.get_running_loop().time() * SPEED
        self._began = self._began or now
        self._attempts[call] += 1
        prompt = random.Random(f"{weather.seed} {call}")
        luck = random.Random(f"{weather.seed} {call} {self._attempts[call]}")
        seconds = MEDIAN * math.exp(prompt.gauss(0, PROMPT_SIGMA) + luck.gauss(0, LUCK_SIGMA))
        is_out = any(start <= now - self._began < end for start, end in weather.outages)
        hangs = not is_sound and (is_out or luck.random() < weather.hang_share)
        return luck.choice(HANGS) if hangs else seconds

    async def _answer(self, call, is_sound, reader, writer):
        self.counts["requests"] += 1
        self.counts["elsewhere"] += is_sound
        fate = self._fate(call, is_sound)
        if fate in HANGS:
            await _hang(fate, reader, writer)
        elif await leaves_within(fate / SPEED, reader):
            self.counts["killed"] += call not in self._answered  # Otherwise it lost to an answer.
        else:
            self._answered.add(call)
            writer.write(_ANSWER)
            return
        raise EOFError

    async def connection(self, is_sound, reader, writer):
        endings = (OSError, EOFError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                size = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
                call = int(json.loads(await reader.readexactly(size))["messages"][0]["content"])
                if call == WARM_UP:
                    await asyncio.sleep(MEDIAN / SPEED)
                    writer.write(_ANSWER)
                else:
                    await self._answer(call, is_sound, reader, writer)


async def leaves_within(seconds, reader):
    try:
        with contextlib.suppress(ConnectionError):
            await asyncio.wait_for(reader.read(1), seconds)
    except asyncio.TimeoutError:
        return False
    return True


async def _hang(kind, reader, writer):
    writer.write({"silence": b"", "pings": SSE, "an opening frame": _OPENING}[kind])
    for _ in range(round(LIFETIME / PING_INTERVAL)):
        if await leaves_within(PING_INTERVAL / SPEED, reader):
            return
        if kind == "pings":
            writer.write(chunk(PING))


async def serve(weather):
    provider = Provider(weather)
    servers = [
        await asyncio.start_server(
            lambda *streams, is_sound=is_sound: provider.connection(is_sound, *streams),
            "127.0.0.1",
            0,
            backlog=4096,
        )
        for is_sound in (False, True)
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It stops when its parent says so, or dies.
    print(json.dumps(provider.counts), flush=True)


@contextlib.contextmanager
def running(weather, module=__name__):
    """Yields the base URLs, and a dict that gets the provider's counts at the end."""
    command = [sys.executable, "-m", module, json.dumps(weather)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            ports, counts = process.stdout.readline().decode().split(), {}
            yield [f"http://127.0.0.1:{port}/v1" for port in ports], counts
            process.stdin.close()
            counts.update(json.loads(process.stdout.readline()))
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(serve(Weather(*json.loads(sys.argv[1]))))
