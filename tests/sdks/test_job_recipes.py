"""The recipes of docs/recipes.md, each against the faults of its job."""

import asyncio
import json
import shlex

import httpx
import httpx2
import pytest
from support.checks import python
from support.clients import eventually
from support.docs import examples

from httpx_liveness.testing import ANSWER, Fault

PAGE = "docs/recipes.md"
CUT = Fault("drop", "text")
PROGRAM = """
import openai
stream = openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True)
print("".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices))
"""


@pytest.fixture
def provider_with(provide, monkeypatch):
    def start(*behaviours):
        provider = provide(*behaviours, lifetime=100)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        return provider

    return start


def names_of(heading):
    names = {}
    exec(dict(examples(PAGE))[heading], names)
    return names


@pytest.mark.parametrize(
    "heading", ["An unattended agent", "A batch or an eval", "A gateway on a local address"]
)
def test_a_command_rescues_its_program(heading, provider_with, tmp_path):
    provider_with(CUT, "overloaded", "healthy")
    _, *arguments = shlex.split(dict(examples(PAGE, "sh"))[heading])
    (tmp_path / arguments[-1]).write_text(PROGRAM)
    (tmp_path / "gateway.toml").write_text(examples(PAGE, "toml")[0][1])
    result = python("-m", "httpx_liveness", *arguments, cwd=tmp_path)
    assert result.stdout.strip() == ANSWER and "1 rescued" in result.stderr


def chat(names, meanwhile=None):
    async def talk():
        transport = httpx.ASGITransport(names["app"])
        async with names["client"], httpx.AsyncClient(transport=transport) as browser:
            url = "http://chat.test/chats/1"
            asking = asyncio.ensure_future(browser.post(url, params={"question": "Hi"}))
            if meanwhile:
                await meanwhile(browser, url)
            return (await asking).text

    return [json.loads(frame[6:]) for frame in asyncio.run(talk()).split("\n\n") if frame]


def test_the_chat_server_hides_a_failure_before_the_text(provider_with):
    provider_with(Fault("drop", "reasoning"), "healthy")
    messages = chat(names_of("A chat server"))
    assert "".join(message.get("text", "") for message in messages) == ANSWER
    assert messages[-1] == {"status": "done"}


def test_it_says_that_it_is_still_thinking_and_can_be_stopped(provider_with):
    async def stop(browser, url):
        await asyncio.to_thread(eventually, lambda: provider.requests, 30)
        await asyncio.sleep(1)
        assert (await browser.post(url + "/stop")).json() is True

    provider, names = provider_with("comment_pings"), names_of("A chat server")
    names["THINKING_EVERY"] = 0.1
    messages = chat(names, stop)
    assert (messages[0], messages[-1]) == ({"status": "still thinking"}, {"status": "stopped"})
    assert provider.requests[0].disconnected.wait(5) and not names["answering"]


def test_the_spare_answers_with_its_own_key(provider_with, provide, monkeypatch):
    home, other = provider_with("overloaded"), provide("healthy")
    monkeypatch.setenv("SPARE_API_KEY", "spare")
    names = names_of("A spare provider")
    names["SPARE"] = httpx2.URL(other.url)
    with names["client"] as client:
        assert client.responses.create(model="m", input="Hi").output_text == ANSWER
    (seen,) = other.requests
    assert (seen.headers["authorization"], len(home.requests)) == ("Bearer spare", 1)


def test_a_local_model_is_waited_for_with_the_long_limits(provider_with):
    provider_with(CUT, "overloaded", "healthy")
    names = names_of("A local model")
    with names["client"] as client:
        assert client.responses.create(model="m", input="Hi").output_text == ANSWER
    call = names["transport"]._state.newest
    assert (call.limits.stall, call.limits.ceiling) == (1800, float("inf"))


def test_an_sdks_user_turns_the_rescue_on(provider_with, tmp_path):
    url = provider_with(CUT, "healthy").url + "/v1"
    program = (
        dict(examples(PAGE))["An SDK that pins this library"] + f"print(Acme({url!r}).ask('Hi'))"
    )
    result = python("-m", "httpx_liveness", "run", "--rescue-until", "end", "-c", program)
    assert result.stdout.strip() == ANSWER
