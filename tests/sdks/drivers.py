"""One way to ask each SDK for an answer, given the names that its recipe defines."""

import asyncio
import inspect
from types import SimpleNamespace

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def chosen_client(names, is_async):
    return names.async_client if is_async else names.client


def chat_text(part):
    choice = part.choices[0]
    return (getattr(choice, "delta", None) or choice.message).content


# Each driver gives a result, a stream or an awaitable of either, and a way to get a part's text.


def chat(names, is_async, stream):
    client = chosen_client(names, is_async).with_options(max_retries=0)
    return client.chat.completions.create(**ASK, stream=stream), chat_text


def responses(names, is_async, stream):
    client = chosen_client(names, is_async).with_options(max_retries=0)
    result = client.responses.create(model="m", input="Hi", stream=stream)
    return result, lambda part: getattr(part, "delta" if stream else "output_text", "")


def messages(names, is_async, stream):
    def text(part):
        return getattr(getattr(part, "delta", None), "text", "") if stream else part.content[0].text

    client = chosen_client(names, is_async).with_options(max_retries=0)
    return client.messages.create(**ASK, max_tokens=9, stream=stream), text


def ollama(names, is_async, stream):
    return chosen_client(names, is_async).chat(**ASK, stream=stream), lambda p: p.message.content


def gemini(names, is_async, stream):
    models = (names.client.aio if is_async else names.client).models
    generate = models.generate_content_stream if stream else models.generate_content
    return generate(model="m", contents="Hi"), lambda part: part.text


def mistral(names, is_async, stream):
    method = ("stream" if stream else "complete") + "_async" * is_async
    result = getattr(names.client.chat, method)(**ASK, server_url=names.url)
    return result, lambda part: chat_text(part.data if stream else part)


def langchain(names, is_async, stream):
    method = "a" * is_async + ("stream" if stream else "invoke")
    return getattr(names.model, method)("Hi"), lambda part: part.content


def pydantic_ai(names, is_async, stream):
    async def streamed():
        async with names.agent.run_stream("Hi") as result:
            async for text in result.stream_text(delta=True):
                yield text

    if stream:
        return streamed() if is_async else names.agent.run_stream_sync("Hi").stream_text(
            delta=True
        ), str
    return (names.agent.run if is_async else names.agent.run_sync)("Hi"), lambda part: part.output


def litellm_openai(names, is_async, stream, **options):
    complete = names.litellm.acompletion if is_async else names.litellm.completion
    return complete(**{**ASK, "model": "openai/m", **options}, stream=stream), chat_text


def litellm_anthropic(names, is_async, stream):
    client = names.async_handler if is_async else names.handler
    return litellm_openai(names, is_async, stream, model="anthropic/m", client=client)


DRIVERS = {
    "openai-chat": ("openai", chat),
    "openai-responses": ("openai", responses),
    "openai_on_httpx-chat": ("openai 1 and 2", chat),
    "openai_on_httpx-responses": ("openai 1 and 2", responses),
    "anthropic": ("anthropic", messages),
    "groq": ("groq", chat),
    "together": ("together", chat),
    "mistral": ("mistral", mistral),
    "ollama": ("ollama", ollama),
    "google-genai": ("google-genai", gemini),
    "langchain-openai": ("langchain-openai", langchain),
    "pydantic-ai": ("pydantic-ai", pydantic_ai),
    "pydantic-ai-google": ("pydantic-ai with Google", pydantic_ai),
    "litellm-openai": ("litellm", litellm_openai),
    "litellm-anthropic": ("litellm", litellm_anthropic),
}


def ask(sdk, names, is_async, stream, **options):
    def begin():
        return DRIVERS[sdk][1](SimpleNamespace(**names), is_async, stream, **options)

    async def ask_async():
        result, text = begin()
        result = await result if inspect.isawaitable(result) else result
        return [text(part) async for part in result] if stream else [text(result)]

    if is_async:
        return "".join(filter(None, asyncio.run(ask_async())))
    result, text = begin()
    return "".join(filter(None, map(text, result if stream else [result])))
