"""The clients of `hedging.py`. Each is a function from two base URLs to its `create`.

Their settings are in the seconds of real calls, and are scaled here.
"""

import logging
import os

import openai

from httpx_liveness._policy import pace
from httpx_liveness.httpx2 import AsyncLivenessTransport

from .hedging_provider import SPEED

_REMOTE_DEFAULTS = {"stall_timeout": 600, "max_call_seconds": 1800}


def _through_openai(url, http_client, **options):
    client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http_client, **options)
    back_off = client._calculate_retry_timeout
    client._calculate_retry_timeout = lambda *args, **named: back_off(*args, **named) / SPEED
    return client.chat.completions.create


def stock(urls, timeout):
    http_client = openai.DefaultAsyncHttpxClient(trust_env=False)
    return _through_openai(urls[0], http_client, timeout=openai.Timeout(timeout / SPEED, connect=5))


def ours(urls, *, max_retries=2, elsewhere=False, reconnects=0, hedge_budget=None, **times):
    def to_the_other_origin(request):
        request.url = request.url.copy_with(port=type(request.url)(urls[1]).port)
        return request

    pace._SHORTEST_DELAY /= SPEED
    pace._UNKNOWN_STREAM_DELAY /= SPEED
    times = _REMOTE_DEFAULTS | times
    transport = AsyncLivenessTransport(
        trust_env=False,
        hedge=to_the_other_origin if elsewhere else None,
        hedge_budget=hedge_budget,
        reconnects=reconnects,
        **{name: time if time == "auto" else time / SPEED for name, time in times.items()},
    )
    http_client = openai.DefaultAsyncHttpxClient(transport=transport)
    return _through_openai(urls[0], http_client, max_retries=max_retries)


def litellm_router(urls, timeout):
    """Three attempts, like the SDK. As fallbacks, they follow each other without a back-off."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm

    litellm.suppress_debug_info, litellm.telemetry = True, False
    logging.disable()
    deployment = {
        "model": "openai/gpt-4o",
        "api_base": urls[0],
        "api_key": "none",
        "stream_ttft_timeout": timeout / SPEED,
    }
    names = ["m", "second", "third"]
    router = litellm.Router(
        model_list=[{"model_name": name, "litellm_params": dict(deployment)} for name in names],
        fallbacks=[{"m": names[1:]}, {"second": names[2:]}],
        num_retries=0,
        disable_cooldowns=True,  # Hangs fall at random, so there is no bad deployment to avoid.
    )
    return router.acompletion
