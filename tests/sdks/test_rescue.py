"""A rescued call, as each SDK's own accumulator puts it together: one attempt, and all of it."""

import asyncio
import inspect
import itertools
import json
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from drivers import ASK, chosen_client

from httpx_liveness import find_error
from httpx_liveness.testing import ANSWER, Fault
from httpx_liveness.testing._dialects.base import ARGUMENTS, REASONING, TOOL

SCHEMA = {"type": "object", "properties": {name: {"type": "string"} for name in ARGUMENTS}}
FUNCTION = {"name": TOOL, "description": "Gives a forecast.", "parameters": SCHEMA}
CHAT = {**ASK, "tools": [{"type": "function", "function": FUNCTION}]}


class Turn(NamedTuple):
    reasoning: str
    text: str
    calls: list[tuple[str, str, dict]]
    """The id, name and arguments of each."""


async def awaited(result):
    return await result if inspect.isawaitable(result) else result


async def parts_of(stream, is_async):
    stream = await awaited(stream)
    return [part async for part in stream] if is_async else list(stream)


async def accumulated(resource, final, streams, **request):
    if not streams:
        return await awaited(resource.create(**request))
    manager = resource.stream(**request)
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, final)()
    with manager as stream:
        return getattr(stream, final)()


def chat_turn(completion):
    message = completion.choices[0].message
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    return Turn(message.reasoning_content, message.content, calls)


async def chat(names, is_async, streams):
    resource = chosen_client(names, is_async).with_options(max_retries=0).chat.completions
    strict = [{"type": "function", "function": {**FUNCTION, "strict": True}}]
    return chat_turn(
        await accumulated(resource, "get_final_completion", streams, **ASK, tools=strict)
    )


async def responses(names, is_async, streams):
    resource = chosen_client(names, is_async).with_options(max_retries=0).responses
    request = {"model": "m", "input": "Hi", "tools": [{"type": "function", **FUNCTION}]}
    response = await accumulated(resource, "get_final_response", streams, **request)
    reasoning, _, *calls = response.output
    calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]
    return Turn(reasoning.summary[0].text, response.output_text, calls)


async def messages(names, is_async, streams):
    resource = chosen_client(names, is_async).with_options(max_retries=0).messages
    request = {**ASK, "max_tokens": 9, "tools": [{"name": TOOL, "input_schema": SCHEMA}]}
    message = await accumulated(resource, "get_final_message", streams, **request)
    thinking, text, *calls = message.content
    return Turn(thinking.thinking, text.text, [(call.id, call.name, call.input) for call in calls])


async def gemini(names, is_async, streams):
    """A chat session is its accumulator: the history has every part of the model's turn."""
    config = {"tools": [{"function_declarations": [FUNCTION]}]}
    session = (names.client.aio if is_async else names.client).chats.create(
        model="m", config=config
    )
    if streams:
        await parts_of(session.send_message_stream("Hi"), is_async)
    else:
        await awaited(session.send_message("Hi"))
    parts = [part for content in session.get_history()[1:] for part in content.parts]
    calls = [part.function_call for part in parts if part.function_call]
    return Turn(
        "".join(part.text for part in parts if part.thought),
        "".join(part.text or "" for part in parts if not part.thought),
        [(call.id, call.name, call.args) for call in calls],
    )


async def litellm_openai(names, is_async, streams, model="openai/m", **options):
    complete = names.litellm.acompletion if is_async else names.litellm.completion
    result = complete(**{**CHAT, "model": model}, stream=streams, max_retries=0, **options)
    if streams:
        return chat_turn(names.litellm.stream_chunk_builder(await parts_of(result, is_async)))
    return chat_turn(await awaited(result))


async def litellm_anthropic(names, is_async, streams):
    handler = names.async_handler if is_async else names.handler
    return await litellm_openai(names, is_async, streams, "anthropic/m", client=handler)


RECIPES = {
    chat: "openai",
    responses: "openai",
    messages: "anthropic",
    gemini: "google-genai",
    litellm_openai: "litellm",
    litellm_anthropic: "litellm",
}
MANNERS = ["drop", "stall", "loop", "truncation", "error", 529]
PHASES = ["tool_call", "text", "reasoning", "opening", "before_headers"]
with_each_sdk = pytest.mark.parametrize("sdk", RECIPES)


def whole_turn(request_number):
    return Turn(REASONING, ANSWER, [(f"call_{request_number}", TOOL, ARGUMENTS)])


@pytest.fixture
def ask(recipe):
    def ask(sdk, provider, is_async=False, streams=True, **settings):
        names = SimpleNamespace(**recipe(RECIPES[sdk], provider.url, **settings))
        return asyncio.run(sdk(names, is_async, streams))

    return ask


def cases():
    """Each SDK meets every manner and every phase. With `--full` it meets every pair of them."""
    for (s, sdk), (m, manner), (p, phase) in itertools.product(
        *map(enumerate, (RECIPES, MANNERS, PHASES))
    ):
        marks = () if (s + m) % len(PHASES) == p else pytest.mark.full
        yield pytest.param(sdk, manner, phase, bool(m % 2), marks=marks)


@pytest.mark.parametrize(("sdk", "manner", "phase", "is_async"), list(cases()))
def test_a_spoiled_stream_is_replaced_unseen(sdk, manner, phase, is_async, ask, provide):
    provider = provide(Fault(manner, phase), "tool_call", interval=0.01, lifetime=100)
    limits = {"stall_timeout": 0.5} if manner in ("stall", "loop") else {}
    assert ask(sdk, provider, is_async, rescue_until="end", **limits) == whole_turn(2)
    assert len(provider.requests) == 2


@with_each_sdk
def test_a_spoiled_document_is_replaced_unseen(sdk, ask, provide):
    provider = provide(Fault("drop", "tool_call"), Fault("error"), "tool_call", lifetime=100)
    assert ask(sdk, provider, streams=False, rescue_until="output") == whole_turn(3)


@with_each_sdk
def test_reasoning_is_held_until_there_is_text(sdk, ask, provide):
    provider = provide(Fault("truncation", "reasoning"), "tool_call", lifetime=100)
    assert ask(sdk, provider, is_async=True, rescue_until="text") == whole_turn(2)


@with_each_sdk
def test_without_a_rescue_the_same_fault_reaches_the_program(sdk, ask, provide):
    provider = provide("tool_call", Fault("truncation", "tool_call"), lifetime=100)
    assert ask(sdk, provider) == whole_turn(1)
    with pytest.raises(Exception) as caught:
        ask(sdk, provider)
    assert find_error(caught.value).outcome == "truncated"
    assert len(provider.requests) == 2
