"""The same faults and healthy calls through what people use today: `python -m benchmarks.compare`.

Each contender gets a one-second idle limit and a five-second total, where it has such a setting,
and no retries. A provider gives up after ten seconds.
"""

import asyncio
import logging
import os
import time
from importlib.metadata import version

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_MAX_STREAMING_DURATION_SECONDS"] = "5"

import aiohttp
import anthropic
import litellm
import openai
from langchain_openai import ChatOpenAI

from httpx_liveness.httpx2 import AsyncLivenessTransport
from httpx_liveness.testing import FaultyProvider

from .common import heading, row

IDLE, TOTAL, LIFETIME = 1.0, 5.0, 10.0
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
HANGS = {
    "silence": "silence",
    "comment pings": "comment_pings",
    "ping events": "ping_events",
    "empty deltas": "empty_deltas",
    "padded JSON": "padded_json",
    "endless drip": "endless_drip",
}
HEALTHY = ("slow tokens", "slow consumer")


async def parts_of(result, stream):
    if stream:
        async for part in result:
            yield part


async def with_openai(url, stream, **options):
    options = options or {"timeout": IDLE}
    async with openai.AsyncOpenAI(
        base_url=url + "/v1", api_key="k", max_retries=0, **options
    ) as client:
        async for part in parts_of(
            await client.chat.completions.create(**ASK, stream=stream), stream
        ):
            yield part


async def with_anthropic(url, stream):
    async with anthropic.AsyncAnthropic(
        base_url=url, api_key="k", max_retries=0, timeout=IDLE
    ) as client:
        result = await client.messages.create(**ASK, max_tokens=9, stream=stream)
        async for part in parts_of(result, stream):
            yield part


async def with_litellm(url, stream):
    options = {"api_base": url + "/v1", "api_key": "k", "max_retries": 0, "stream": stream}
    limits = {"timeout": IDLE, "stream_timeout": IDLE}
    result = await litellm.acompletion("openai/m", ASK["messages"], **options, **limits)
    async for part in parts_of(result, stream):
        yield part


async def with_langchain(url, stream):
    limits = {"timeout": IDLE, "stream_chunk_timeout": IDLE, "max_retries": 0}
    model = ChatOpenAI(model="m", base_url=url + "/v1", api_key="k", **limits)
    async for part in parts_of(
        model.astream("Hi") if stream else await model.ainvoke("Hi"), stream
    ):
        yield part


async def with_aiohttp(url, stream):
    timeout, body = (
        aiohttp.ClientTimeout(total=TOTAL, sock_read=IDLE, ceil_threshold=60),
        {**ASK, "stream": stream},
    )
    async with (
        aiohttp.ClientSession(timeout=timeout) as session,
        session.post(url + "/v1/chat/completions", json=body) as response,
    ):
        async for line in response.content:
            yield line


async def with_timeout_on_each_chunk(url, stream):
    parts = with_openai(url, stream)
    while True:
        async with asyncio.timeout(IDLE):
            part = await anext(parts, None)
        if part is None:
            return
        yield part


def with_ours(url, stream):
    transport = AsyncLivenessTransport(stall_timeout=IDLE, max_call_seconds=TOTAL)
    return with_openai(url, stream, http_client=openai.DefaultAsyncHttpxClient(transport=transport))


# name: (the call, the asyncio.timeout around it)
CONTENDERS = {
    "openai, `timeout=1`": (with_openai, None),
    "anthropic, `timeout=1`": (with_anthropic, None),
    "litellm, timeouts 1, max duration 5": (with_litellm, None),
    "langchain-openai, `stream_chunk_timeout=1`": (with_langchain, None),
    "aiohttp, `sock_read=1, total=5`": (with_aiohttp, None),
    "openai in `asyncio.timeout(5)`": (with_openai, TOTAL),
    "the same, plus `asyncio.timeout(1)` on each chunk": (with_timeout_on_each_chunk, TOTAL),
    "openai in `asyncio.timeout(1)`": (with_openai, IDLE),
    "**httpx_liveness**, stall 1, ceiling 5": (with_ours, None),
}


async def attempt(call, total, case):
    with FaultyProvider([HANGS.get(case, "slow")], interval=0.3, lifetime=LIFETIME) as provider:
        started, error, pause = time.monotonic(), None, 1.5 * (case == "slow consumer")
        try:
            async with asyncio.timeout(total):
                async for _ in call(provider.url, case != "padded JSON"):
                    await asyncio.sleep(pause)
                    pause = 0
        except Exception as caught:
            error = caught
        elapsed = time.monotonic() - started
        if case in HEALTHY:
            return "**killed**" if error else "ok"
        if provider.stopped.is_set():
            return "**hangs**"
        return f"{elapsed:.1f} s" if error else "**no error**"


async def main():
    logging.disable()
    litellm.suppress_debug_info = True
    packages = ("openai", "anthropic", "litellm", "langchain-openai", "aiohttp")
    heading(", ".join(f"{name} {version(name)}" for name in packages), "", *HANGS, *HEALTHY)
    for name, (call, total) in CONTENDERS.items():
        with FaultyProvider() as provider:  # So that no first use is timed.
            for stream in (True, False):
                async for _ in call(provider.url, stream):
                    pass
        tasks = []
        for case in (*HANGS, *HEALTHY):
            tasks.append(asyncio.create_task(attempt(call, total, case)))
            await asyncio.sleep(0.2)  # Nor one client's construction in another's time.
        row(name, *await asyncio.gather(*tasks))


if __name__ == "__main__":
    asyncio.run(main())
