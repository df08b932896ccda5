"""The recipes of docs/recipes.md, each against the faults of its job."""

import asyncio
import json
import shlex

import httpx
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


def run_recipe(heading, folder):
    _, *arguments = shlex.split(dict(examples(PAGE, "sh"))[heading])
    (folder / arguments[-1]).write_text(PROGRAM)
    return python("-m", "httpx_liveness", *arguments, cwd=folder)


@pytest.mark.parametrize(
    "heading", ["An unattended agent", "A batch or an eval", "A gateway on a local address"]
)
def test_a_command_rescues_its_program(heading, provider_with, tmp_path):
    provider_with(CUT, "overloaded", "healthy")
    (tmp_path / "gateway.toml").write_text(examples(PAGE, "toml")[-1][1])
    result = run_recipe(heading, tmp_path)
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


def test_the_spare_answers_with_its_own_key(provider_with, provide, monkeypatch, tmp_path):
    home, other = provider_with("overloaded"), provide("healthy", lifetime=100)
    monkeypatch.setenv("SPARE_API_KEY", "spare")
    settings = dict(examples(PAGE, "toml"))["A spare provider"]
    settings = settings.replace("api.openai.com", "127.0.0.1")
    (tmp_path / "spare.toml").write_text(settings.replace("https://spare.example.com", other.url))
    assert run_recipe("A spare provider", tmp_path).stdout.strip() == ANSWER
    (seen,) = other.requests
    assert (seen.headers["authorization"], len(home.requests)) == ("Bearer spare", 1)
    assert json.loads(seen.body)["model"] == "other-model"


def test_a_notebooks_first_cell_can_be_run_twice(provider_with):
    provider_with(CUT, "healthy")
    cell = dict(examples(PAGE))["A notebook"]
    assert python("-c", cell + cell + PROGRAM).stdout.strip() == ANSWER


def test_an_sdks_user_turns_the_rescue_on(provider_with, tmp_path):
    url = provider_with(CUT, "healthy").url + "/v1"
    program = (
        dict(examples(PAGE))["An SDK that pins this library"] + f"print(Acme({url!r}).ask('Hi'))"
    )
    result = python("-m", "httpx_liveness", "run", "--rescue-until", "end", "-c", program)
    assert result.stdout.strip() == ANSWER
