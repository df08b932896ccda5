"""Asks a model through each framework, as its manual says to, and knows nothing of our package.

Its argument maps routes to providers' URLs. It prints what each gave: text, or an error.
"""

import asyncio
import inspect
import json
import os
import sys
from functools import partial

HELLO = [{"role": "user", "content": "Hello"}]
AWS = {"aws_access_key_id": "id", "aws_secret_access_key": "key", "aws_region_name": "us-east-1"}
VERTEX = {
    "vertex_project": "project",
    "vertex_location": "us-central1",
    "vertex_credentials": os.environ.get("SERVICE_ACCOUNT"),
}
LITELLM = {  # The model, the path of its base URL, and its credentials.
    "openai": ("openai/gpt-4o", "/v1", {"api_key": "key"}),
    "responses": ("openai/responses/gpt-5", "/v1", {"api_key": "key"}),
    "azure": ("azure/deployment", "", {"api_key": "key", "api_version": "2024-10-21"}),
    "anthropic": ("anthropic/claude-sonnet-4-5", "", {"api_key": "key"}),
    "gemini": ("gemini/gemini-2.5-flash", "/v1beta", {"api_key": "key"}),
    "vertex": ("vertex_ai/gemini-2.5-flash", "", VERTEX),
    "bedrock": ("bedrock/converse/amazon.nova-pro-v1:0", "", AWS),
    "ollama": ("ollama/llama3", "", {}),
    "ollama_chat": ("ollama_chat/llama3", "", {}),
    "openrouter": ("openrouter/openai/gpt-4o", "/v1", {"api_key": "key"}),
    "groq": ("groq/llama-3.3-70b-versatile", "/v1", {"api_key": "key"}),
}


def litellm_arguments(name, url):
    model, path, credentials = LITELLM[name]
    common = {"messages": HELLO, "stream": True, "max_retries": 0}
    return {"model": model, "api_base": url + path, **common, **credentials}


def through_litellm(name, url):
    import litellm

    chunks = litellm.completion(**litellm_arguments(name, url))
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


async def through_litellm_async(name, url):
    import litellm

    chunks = await litellm.acompletion(**litellm_arguments(name, url))
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def litellm_on_its_own_session(url):
    import aiohttp
    import litellm

    async with aiohttp.ClientSession() as session:
        chunks = await litellm.acompletion(
            **litellm_arguments("openai", url), shared_session=session
        )
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


def dspy_model(url, **engine):
    import dspy

    arguments = {"api_base": url + "/v1", "api_key": "key", "cache": False, "num_retries": 0}
    return dspy.LM("openai/gpt-4o", **arguments, **engine)


async def dspy_async(url, **engine):
    return (await dspy_model(url, **engine).acall("Hello"))[0]


async def openai_agents(url):
    import agents

    agents.set_tracing_disabled(True)
    provider = agents.OpenAIProvider(base_url=url + "/v1", api_key="key")
    config = agents.RunConfig(model="gpt-4o", model_provider=provider)
    result = agents.Runner.run_streamed(agents.Agent(name="a"), "Hello", run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


def langchain_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-4o", base_url=url + "/v1", api_key="key", max_retries=0)


async def langchain_async(url):
    return "".join([chunk.text async for chunk in langchain_model(url).astream("Hello")])


async def pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url + "/v1", api_key="key"))
    async with Agent(model).run_stream("Hello") as result:
        return await result.get_output()


def anthropic(url):
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="key", max_retries=0)
    with client.messages.stream(model="m", max_tokens=100, messages=HELLO) as stream:
        return stream.get_final_text()


async def openai_on_aiohttp(url):
    from openai import AsyncOpenAI, DefaultAioHttpClient

    http_client = DefaultAioHttpClient()
    async with AsyncOpenAI(base_url=url + "/v1", api_key="key", http_client=http_client) as client:
        return (await client.responses.create(model="m", input="Hello")).output_text


async def anthropic_on_aiohttp(url):
    from anthropic import AsyncAnthropic, DefaultAioHttpClient

    http_client = DefaultAioHttpClient()
    async with AsyncAnthropic(base_url=url, api_key="key", http_client=http_client) as client:
        message = await client.messages.create(model="m", max_tokens=100, messages=HELLO)
        return message.content[0].text


GUARDED = {
    **{f"litellm-{name}": partial(through_litellm, name) for name in LITELLM},
    **{f"litellm-{name}-async": partial(through_litellm_async, name) for name in LITELLM},
    "dspy": lambda url: dspy_model(url, engine="litellm")("Hello")[0],
    "dspy-async": partial(dspy_async, engine="litellm"),
    "openai-agents": openai_agents,
    "langchain": lambda url: "".join(chunk.text for chunk in langchain_model(url).stream("Hello")),
    "langchain-async": langchain_async,
    "pydantic-ai": pydantic_ai,
    "anthropic": anthropic,
}
UNGUARDED = {
    "litellm-own-session": litellm_on_its_own_session,
    "openai-aiohttp": openai_on_aiohttp,
    "anthropic-aiohttp": anthropic_on_aiohttp,
    "dspy-native": lambda url: dspy_model(url)("Hello")[0],
    "dspy-native-async": dspy_async,
}


async def ask(route, url):
    function = (GUARDED | UNGUARDED)[route]
    try:
        if inspect.iscoroutinefunction(function):
            return {"text": await function(url)}
        return {"text": await asyncio.to_thread(function, url)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


async def main(urls):
    print("\n" + json.dumps({route: await ask(route, url) for route, url in urls.items()}))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
