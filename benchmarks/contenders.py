"""The clients of `rescue.py`. Each is a function from base URLs to its `create`.

Their settings are in the seconds of real calls. Time passes `speed` times as fast, so those are
scaled here, and so are the delays that are built into each library.
"""

import asyncio
import logging
import os
import random

import openai

from httpx_liveness._core import back_off, causes, race
from httpx_liveness._policy import pace
from httpx_liveness._queue import line, window
from httpx_liveness._transport import hedging
from httpx_liveness.httpx2 import AsyncLivenessTransport

from .rescue_provider import SPEED

_REMOTE_DEFAULTS = {"stall_timeout": 600, "max_call_seconds": 1800}
_OUR_DELAYS = {
    pace: ("SHORTEST_DELAY", "_UNKNOWN_STREAM_DELAY"),
    hedging: ("_LOOK_AGAIN",),
    causes: ("_QUICK_REFUSAL",),
    back_off: ("SHORTEST", "LONGEST", "FIRST_PATIENCE"),
    race: ("_SHORTEST_FIXED_LIMIT", "_SAME_TIME"),
    line: ("_PATIENCE_ONCE_ANSWERED", "LATEST_ACCEPTANCE"),
    window: ("_SOONEST_ACCEPTANCE", "LATEST_ACCEPTANCE", "_LONGEST_PAUSE_AT_FIRST"),
}
_LITELLM_DELAYS = {"INITIAL_RETRY_DELAY": 0.5, "MAX_RETRY_DELAY": 8.0, "JITTER": 0.75}


def _through_openai(url, http_client, speed, **options):
    client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http_client, **options)
    delay = client._calculate_retry_timeout
    client._calculate_retry_timeout = lambda *args, **named: delay(*args, **named) / speed
    return client.chat.completions.create


def stock(urls, timeout, speed=SPEED):
    http_client = openai.DefaultAsyncHttpxClient(trust_env=False)
    timeout = openai.Timeout(timeout / speed, connect=5)
    return _through_openai(urls[0], http_client, speed, timeout=timeout)


def retry_loop(urls, timeout, speed=SPEED, attempts=5):
    """What a careful program does: it reads the whole answer, checks it, and otherwise asks again.

    The SDK keeps its own two retries inside the loop.
    """
    create = stock(urls, timeout, speed)

    async def replay(parts):
        for part in parts:
            yield part

    async def create_whole(**request):
        for attempt in range(attempts):
            try:
                parts = [part async for part in await create(**request)]
                if parts and parts[-1].choices[0].finish_reason:
                    return replay(parts)
            except openai.OpenAIError:
                pass
            if attempt < attempts - 1:
                await asyncio.sleep(0.5 * 2**attempt * (1 + random.random()) / speed)
        raise openai.OpenAIError(f"{attempts} attempts failed")

    return create_whole


def ours(urls, *, speed=SPEED, rescue_until, **times):
    for module, names in _OUR_DELAYS.items():
        for name in names:
            setattr(module, name, getattr(module, name) / speed)
    times = _REMOTE_DEFAULTS | times
    transport = AsyncLivenessTransport(
        trust_env=False,
        limits=openai.DEFAULT_CONNECTION_LIMITS,
        rescue_until=rescue_until,
        **{name: time if time == "auto" else time / speed for name, time in times.items()},
    )
    http_client = openai.DefaultAsyncHttpxClient(transport=transport)
    return _through_openai(urls[0], http_client, speed)


def litellm_router(urls, timeout, speed=SPEED):
    """Every remedy that it has: two fallbacks, each with two retries and a limit on silence.

    A fallback continues a broken answer from where it stopped.
    """
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ.update({name: str(seconds / speed) for name, seconds in _LITELLM_DELAYS.items()})
    import litellm

    litellm.suppress_debug_info, litellm.telemetry = True, False
    logging.disable()
    deployment = {"model": "openai/gpt-4o", "api_base": urls[0], "api_key": "none"}
    deployment["stream_ttft_timeout"] = deployment["stream_timeout"] = timeout / speed
    info = {"supports_assistant_prefill": True}
    names = ["m", "second", "third"]
    router = litellm.Router(
        model_list=[
            {"model_name": name, "litellm_params": dict(deployment), "model_info": dict(info)}
            for name in names
        ],
        fallbacks=[{"m": names[1:]}, {"second": names[2:]}],
        num_retries=2,
        enable_mid_stream_fallback_continuation=True,
        disable_cooldowns=True,  # Faults fall at random, so there is no bad deployment to avoid.
    )
    return router.acompletion
