"""Makes calls through libraries that have a switch, with and without a choice of the user's."""

import asyncio
import json
import logging
import os
import sys

import httpx_liveness

URL = sys.argv[2]


async def through_langchain():
    httpx_liveness.install(rescue_until="end")
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    def timers(**chosen):
        arguments = {"model": "m", "api_key": "key", "base_url": URL, **chosen}
        return [kind(**arguments).stream_chunk_timeout for kind in (ChatOpenAI, ChatAnthropic)]

    results = {"default": timers(), "chosen": timers(stream_chunk_timeout=7)}
    results["variables"] = [name for name in os.environ if name.startswith("LANGCHAIN")]
    httpx_liveness.install(label="again")
    results["again"] = timers()
    os.environ["LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S"] = "8"
    results["by variable"] = timers()
    del os.environ["LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S"]
    httpx_liveness.install(hosts={"a.test": {"rescue_until": "off"}})
    results["but for one host"] = timers()
    httpx_liveness.install(hosts={"a.test": {"rescue_until": "end"}})
    httpx_liveness.install(enforce=False)
    results["not enforced"] = timers()
    httpx_liveness.install(enforce=True)
    httpx_liveness.uninstall()
    results["uninstalled"] = timers()
    httpx_liveness.install(hosts={"a.test": {"rescue_until": "end"}})
    return {**results, "for one host": timers()}


async def round_httpx():
    httpx_liveness.install()
    import aiohttp
    import boto3
    import requests

    body, keys = {"model": "m"}, {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=URL, **keys)
    statuses = []
    async with aiohttp.ClientSession(URL) as session:
        for _ in range(2):
            statuses.append(requests.post(URL + "/v1/messages", json=body).status_code)
            answer = bedrock.converse(modelId="m", messages=[])
            statuses.append(answer["ResponseMetadata"]["HTTPStatusCode"])
            async with session.post("/v1/messages", json=body) as response:
                statuses.append(response.status)
    return statuses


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
