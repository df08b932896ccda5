"""Makes calls through libraries that have a switch, with and without a choice of the user's."""

import asyncio
import json
import logging
import os
import sys

import httpx_liveness

URL = sys.argv[2]
HELLO = [{"role": "user", "content": "Hello"}]


async def outcome(call):
    """An aborted scope ends a guarded call before it is sent, and means nothing to any other."""
    with httpx_liveness.scope() as job:
        job.abort()
        try:
            await call
        except Exception as error:
            if not httpx_liveness.find_error(error):
                raise
            return "guarded"
    return "unguarded"


async def through_litellm():
    httpx_liveness.install()
    import litellm

    def ask():
        litellm.in_memory_llm_clients_cache.flush_cache()
        arguments = {"api_base": URL + "/v1", "api_key": "key", "max_retries": 0}
        return outcome(litellm.acompletion("openai/gpt-4o", HELLO, **arguments))

    results = {"default": await ask()}
    pool = litellm.llms.custom_httpx.http_handler.AsyncHTTPHandler().client._transport._pool
    results["connections"] = pool._max_connections
    litellm.disable_aiohttp_trust_env = True
    results["no proxies"] = await ask()
    litellm.disable_aiohttp_trust_env = litellm.disable_aiohttp_transport = False
    results["attribute"] = await ask()
    httpx_liveness.install()
    results["attribute, installed again"] = await ask()
    httpx_liveness.uninstall()
    httpx_liveness.install()
    results["imported first"] = await ask()
    httpx_liveness.uninstall()
    results["switch after uninstall"] = litellm.disable_aiohttp_transport
    os.environ["DISABLE_AIOHTTP_TRANSPORT"] = "False"
    httpx_liveness.install()
    results["variable"] = await ask()
    httpx_liveness.uninstall()
    del litellm.disable_aiohttp_transport
    httpx_liveness.install()
    litellm.disable_aiohttp_transport = False
    return results


async def through_genai():
    import aiohttp
    from google import genai

    def make(**options):
        return genai.Client(api_key="key", http_options={"base_url": URL, **options})

    def ask(client):
        return outcome(client.aio.models.generate_content(model="m", contents="Hello"))

    early = make()
    httpx_liveness.install()
    late = make()
    results = {"made first": await ask(early), "default": await ask(late)}
    results["is limited"] = (
        late._api_client._async_httpx_client._transport._pool._max_connections < 1000
    )
    async with aiohttp.ClientSession() as session:
        results["session"] = await ask(make(aiohttp_client=session))
    results["arguments"] = await ask(make(async_client_args={"read_bufsize": 2**16}))
    httpx_liveness.uninstall()
    results["after uninstall"] = await ask(late)
    return results


async def through_langchain():
    httpx_liveness.install(rescue_until="end")
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    def timers(**chosen):
        arguments = {"model": "m", "api_key": "key", "base_url": URL, **chosen}
        return [kind(**arguments).stream_chunk_timeout for kind in (ChatOpenAI, ChatAnthropic)]

    results = {"default": timers(), "chosen": timers(stream_chunk_timeout=7)}
    httpx_liveness.install()
    return {**results, "no hold": timers()}


async def beside_sentry():
    import socket

    import httpx
    import sentry_sdk
    from sentry_sdk.integrations.socket import SocketIntegration

    original = socket.create_connection
    dsn = os.environ["DD_TRACE_AGENT_URL"].replace("//", "//key@") + "/1"
    sentry_sdk.init(dsn, default_integrations=False, integrations=[SocketIntegration()])
    httpx_liveness.install(stall_timeout=0.3)
    try:
        httpx.post(URL + "/v1/chat/completions", json={"model": "m", "stream": True})
    except httpx_liveness.StreamStalled:
        return {"is patched": socket.create_connection is not original}


logging.basicConfig()
print("\n" + json.dumps(asyncio.run(globals()[sys.argv[1]]())))
