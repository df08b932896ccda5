"""A provider whose attempts fail at any point of the answer, in a process of its own.

An attempt's fate follows from its call's number and its own, so every contender meets the same
faults and the same slow answers. Times are on the scale of real calls, and pass `SPEED` times as
fast.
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
import time

from .faults import Weather
from .server import END, SSE, chunk, token

SPEED = float(os.environ.get("LIVENESS_BENCHMARK_SPEED", "20"))
MEDIAN = 2.0
"""A healthy first token's time is log-normal. Part of its spread is the prompt's, which a second
attempt shares, and part is luck."""
PROMPT_SIGMA, LUCK_SIGMA = 0.8, 0.6
WARM_UP = -1
TOKENS = 5
WORDS = " ".join(f"word{number}" for number in range(TOKENS))
WRITING_MEDIAN, WRITING_SIGMA = 8.0, 0.6
"""The time from the first token to the last is log-normal, and belongs to the prompt."""
LONGEST_SILENCE = 630.0
"""It hangs up on a silent attempt after this long, which is past every contender's limit."""


def frame(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return chunk(b"data: %b\n\n" % json.dumps({**head, "choices": [choice]}).encode())


_ERROR = b'{"error": {"type": "server_error", "code": 503, "message": "Overloaded"}}'
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_ERROR), _ERROR)
)
_ENDINGS = {
    None: frame({}, "stop") + END,
    "truncation": chunk(b""),
    "error": chunk(b"data: %b\n\n" % _ERROR) + chunk(b""),
}


class Provider:
    def __init__(self, weather, speed):
        self._weather, self._speed = weather, speed
        self._attempts = collections.Counter()
        self._began = None
        self.counts = {"times": [], "tokens": 0}

    async def _wait(self, seconds, reader):
        if await leaves_within(seconds / self._speed, reader):
            raise EOFError

    async def _answer(self, messages, reader, writer):
        call = int(messages[0]["content"])
        if call == WARM_UP:
            await self._wait(MEDIAN, reader)
            writer.write(SSE + b"".join(map(token, range(TOKENS))) + _ENDINGS[None])
            return
        self._began = self._began or time.monotonic()
        now = (time.monotonic() - self._began) * self._speed
        self.counts["times"].append(now)
        self._attempts[call] += 1
        prompt, luck = random.Random(call), random.Random(f"{call} {self._attempts[call]}")
        first = MEDIAN * math.exp(prompt.gauss(0, PROMPT_SIGMA) + luck.gauss(0, LUCK_SIGMA))
        gap = WRITING_MEDIAN * math.exp(prompt.gauss(0, WRITING_SIGMA)) / (TOKENS - 1)
        manner, share = self._weather.draw(luck, now) or (None, 1.0)
        if manner == "status":
            writer.write(_REFUSAL)
            return

        writer.write(SSE + frame({"role": "assistant", "content": ""}))
        # Asked to go on from half an answer, it does so without a slip, as no real model need.
        said = len(messages[-1]["content"].split()) if messages[-1]["role"] == "assistant" else 0
        count = math.ceil(share * (TOKENS - said - bool(manner)))
        for number in range(said, said + count):
            await self._wait(first if number == said else gap, reader)
            writer.write(token(number))
            self.counts["tokens"] += 1
        if manner == "silence":
            await self._wait(LONGEST_SILENCE, reader)
        elif manner and not count:
            await self._wait(first * luck.random(), reader)
        if manner not in _ENDINGS:
            raise EOFError
        writer.write(_ENDINGS[manner])

    async def connection(self, reader, writer):
        endings = (OSError, EOFError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                size = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
                request = json.loads(await reader.readexactly(size))
                await self._answer(request["messages"], reader, writer)


async def leaves_within(seconds, reader):
    try:
        with contextlib.suppress(ConnectionError):
            await asyncio.wait_for(reader.read(1), seconds)
    except asyncio.TimeoutError:
        return False
    return True


async def serve(weather, speed):
    provider = Provider(Weather(*weather), speed)
    server = await asyncio.start_server(provider.connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It stops when its parent says so, or dies.
    print(json.dumps(provider.counts), flush=True)


@contextlib.contextmanager
def running(weather, speed):
    """Yields the base URLs, and a dict that gets the provider's counts at the end."""
    command = [sys.executable, "-m", __name__, json.dumps((weather, speed))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            ports, counts = process.stdout.readline().decode().split(), {}
            yield [f"http://127.0.0.1:{port}/v1" for port in ports], counts
            process.stdin.close()
            counts.update(json.loads(process.stdout.readline()))
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(serve(*json.loads(sys.argv[1])))
