"""The batch that `benchmarks.batch` runs: `batch_program.py KIND URL CALLS RATE`.

It knows nothing of httpx_liveness, and sends all its prompts at once. It prints when each was
answered, in seconds from the first call. Only the kind "aiolimiter" uses `RATE`, in calls a second.
"""

import asyncio
import contextlib
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

KIND, URL, CALLS, RATE = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
MESSAGES = [{"role": "user", "content": "Say hello."}]


def with_openai(client="AsyncOpenAI", **options):
    import openai

    chat = getattr(openai, client)(base_url=URL + "/v1", api_key="dummy", **options).chat
    return lambda: chat.completions.create(model="m", messages=MESSAGES)


def with_anthropic():
    import anthropic

    messages = anthropic.AsyncAnthropic(base_url=URL, api_key="dummy").messages
    return lambda: messages.create(model="m", max_tokens=10, messages=MESSAGES)


def with_genai():
    from google import genai

    client = genai.Client(api_key="dummy", http_options={"base_url": URL})
    return lambda: client.aio.models.generate_content(model="m", contents="Say hello.")


def with_litellm():
    import litellm

    litellm.suppress_debug_info = True
    return lambda: litellm.acompletion("openai/m", MESSAGES, api_base=URL + "/v1", api_key="dummy")


def with_tenacity():
    """Random exponential back-off from 1 s to 60 s, as is usually advised. It never gives up."""
    import tenacity

    ask = with_openai(max_retries=0)

    @tenacity.retry(wait=tenacity.wait_random_exponential(min=1, max=60))
    async def retried():
        await ask()

    return retried


def with_aiolimiter():
    """Evenly spaced, since a burst on top of the full rate would pass a sliding limit."""
    import aiolimiter

    ask, limiter = with_openai(), aiolimiter.AsyncLimiter(1, 1 / RATE)

    async def limited():
        async with limiter:
            await ask()

    return limited


def with_inspect():
    from inspect_ai.model import GenerateConfig, get_model

    model = get_model(
        "openai/m",
        base_url=URL + "/v1",
        api_key="dummy",
        config=GenerateConfig(adaptive_connections=True),
        responses_api=False,
    )
    return lambda: model.generate("Say hello.")


KINDS = {
    "openai": with_openai,
    "openai-threads": lambda: with_openai("OpenAI"),
    "anthropic": with_anthropic,
    "google-genai": with_genai,
    "litellm": with_litellm,
    "tenacity": with_tenacity,
    "aiolimiter": with_aiolimiter,
    "inspect-ai": with_inspect,
}
ask, answered = KINDS[KIND](), []


def in_a_thread(_):
    with contextlib.suppress(Exception):
        ask()
        answered.append(time.monotonic())


async def in_a_task():
    with contextlib.suppress(Exception):
        await ask()
        answered.append(time.monotonic())


async def gather():
    await asyncio.gather(*(in_a_task() for _ in range(CALLS)))


began = time.monotonic()
if KIND.endswith("threads"):
    with ThreadPoolExecutor(CALLS) as pool:
        pool.map(in_a_thread, range(CALLS))
else:
    asyncio.run(gather())
print(json.dumps([round(at - began, 2) for at in answered]))
