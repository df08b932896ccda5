"""The recipes of docs/recovery.md, against the faults that they are for."""

import openai
import pytest
from support.bodies import ROLE, token
from support.clients import eventually, in_thread
from support.docs import examples

import httpx_liveness
from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled, find_error
from httpx_liveness.testing import ANSWER, Script

MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def recipe(monkeypatch, stack):
    """Runs the block under a heading, with openai pointed at a provider, and returns its names."""

    def run(heading, provider):
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        names = {}
        exec(dict(examples("docs/recovery.md"))[heading], names)
        stack.callback(names["transport"].close)
        return names

    return run


@pytest.fixture
def answer(recipe):
    """The recipe for a stall in mid-answer, with shorter limits. `.shown` lists its texts."""

    def make(provider, **settings):
        names = recipe("A stall in mid-answer", provider)

        def ask():
            with httpx_liveness.scope(**{"stall_timeout": 0.5, **settings}):
                return names["answer"](MESSAGES, ask.shown.append)

        ask.shown, ask.transport = [], names["transport"]
        return ask

    return make


@pytest.mark.parametrize(
    "fault",
    ["silence_midway", "looping", "truncated", Script(ROLE, token("A"), 0.05, then="disconnect")],
    ids=["stall", "loop", "truncation", "drop"],
)
def test_a_broken_answer_starts_again(fault, answer, provide):
    provider = provide(fault, "healthy")
    ask = answer(provider)
    assert ask() == ask.shown[-1] == ANSWER
    assert "" in ask.shown[ask.shown.index("A") :]
    assert [seen.headers["x-stainless-retry-count"] for seen in provider.requests] == ["0", "0"]


@pytest.mark.parametrize(
    ("fault", "settings", "error", "requests"),
    [
        ("silence_midway", {}, StreamStalled, 3),
        ("endless_drip", {"max_call_seconds": 0.5, "stall_timeout": 9}, CallDeadlineExceeded, 1),
    ],
)
def test_it_gives_up(fault, settings, error, requests, answer, provide):
    provider = provide(fault)
    with pytest.raises(openai.APITimeoutError) as caught:
        answer(provider, **settings)()
    assert isinstance(find_error(caught.value), error) and len(provider.requests) == requests


def test_it_does_not_repeat_an_aborted_call(answer, provide):
    provider = provide("silence_midway")
    ask = answer(provider, stall_timeout=9)
    future = in_thread(ask)
    eventually(lambda: "A" in ask.shown)
    ask.transport.abort_all()
    assert isinstance(find_error(future.exception(5)), CallAborted) and len(provider.requests) == 1
