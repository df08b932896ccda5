"""The `spare` setting from end to end, through the real SDKs."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import litellm
import openai
import pytest
from drivers import ASK, DRIVERS, ask
from support.bodies import in_turn, sends
from support.checks import ROOT, python
from support.run import RUN

from httpx_liveness import install, status_of, uninstall
from httpx_liveness.testing import ANSWER, Fault, RateLimit

KEY = "sk-of-the-spare"
DROP = Fault("drop", "text")


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SPARE_KEY", KEY)
    yield
    uninstall()


def with_spare(url, **more):
    spare = {"base_url": url + "/v1", "api_key_env": "SPARE_KEY", "model": "other"}
    return {"rescue_until": "end", "hosts": {"127.0.0.1": {"spare": spare}}, **more}


def client_for(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="first", max_retries=0)


def refusal(status, code, message):
    body = {"error": {"message": message, "type": code, "code": code}}
    return in_turn(sends(json.dumps(body).encode(), status=status, content_type="application/json"))


@pytest.mark.parametrize(
    ("fault", "stream", "is_async"),
    [
        (DROP, True, False),
        (DROP, False, True),
        ("overloaded", True, True),
        ("overloaded", False, False),
    ],
)
@pytest.mark.parametrize("sdk", ["openai-chat", "anthropic", "groq", "litellm-anthropic"])
def test_it_answers_when_the_first_provider_fails(sdk, fault, stream, is_async, recipe, provide):
    first, spare = provide(fault, lifetime=100), provide("healthy", lifetime=100)
    names = recipe(DRIVERS[sdk][0], first.url, **with_spare(spare.url))
    assert ask(sdk, names, is_async, stream) == ANSWER
    [request] = spare.requests
    assert json.loads(request.body) == json.loads(first.requests[0].body) | {"model": "other"}
    [header] = [name for name, value in first.requests[0].headers.items() if "key for" in value]
    assert request.headers[header].removeprefix("Bearer ") == KEY
    assert "key for" not in repr(request)
    assert names["transports"][is_async].status().served_model == "other"


def test_a_healthy_call_never_reaches_it(provide):
    spare = provide("healthy")
    install(**with_spare(spare.url))
    with client_for(provide("healthy").url) as client:
        response = client.chat.completions.with_raw_response.create(**ASK).http_response
    assert (status_of(response).served_model, spare.requests) == (None, [])


@pytest.mark.parametrize(
    ("status", "code", "message", "is_served"),
    [
        (429, "insufficient_quota", "You exceeded your current quota.", True),
        (402, "payment_required", "Insufficient credits.", True),
        (400, "invalid_request_error", "Unknown parameter.", False),
        (401, "invalid_api_key", "Incorrect API key provided.", False),
        (429, "budget_exceeded", "Budget has been exceeded! Max budget: 5.0", False),
    ],
)
def test_of_final_errors_it_gets_only_spent_credit(
    status, code, message, is_served, serve, provide
):
    first, spare = refusal(status, code, message), provide("healthy")
    install(**with_spare(spare.url))
    with client_for(serve(first).url) as client:
        try:
            result = client.chat.completions.create(**ASK).choices[0].message.content
        except openai.APIStatusError as error:
            result = error.status_code
    assert result == (ANSWER if is_served else status)
    assert (len(first.seen), len(spare.requests)) == (1, is_served)


MCP = [{"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1"}]


@pytest.mark.parametrize(
    ("api", "arguments", "is_served"),
    [
        ("responses", {"store": False}, True),
        ("responses", {}, False),
        ("responses", {"store": False, "tools": MCP}, False),
        ("embeddings", {}, False),
    ],
)
def test_which_calls_it_serves(api, arguments, is_served, serve, provide):
    first, spare = refusal(500, "server_error", "Try again."), provide("healthy")
    install(**with_spare(spare.url, max_attempts=2))
    with client_for(serve(first).url) as client:
        try:
            result = getattr(client, api).create(model="m", input="Hi", **arguments).output_text
        except openai.InternalServerError:
            result = None
    assert (result, len(spare.requests)) == (ANSWER if is_served else None, is_served)


def test_a_hedge_function_wins(provide):
    first, spare = provide(DROP, "healthy"), provide("healthy")
    install(**with_spare(spare.url), hedge=lambda request: request)
    with client_for(first.url) as client:
        assert client.chat.completions.create(**ASK).choices[0].message.content == ANSWER
    assert (len(first.requests), spare.requests) == (2, [])


def test_it_takes_a_throttled_batchs_overflow(provide):
    first, spare = provide("healthy", limit=RateLimit(requests=5, per=25)), provide("healthy")
    install(**with_spare(spare.url))
    with client_for(first.url) as client, ThreadPoolExecutor(40) as pool:
        answers = list(pool.map(lambda _: client.chat.completions.create(**ASK), range(100)))
    assert {answer.choices[0].message.content for answer in answers} == {ANSWER}
    assert len(spare.requests) == 95


def test_it_takes_its_own_route_from_a_call_that_was_meant_for_aiohttp(provide, monkeypatch):
    first, proxy = provide("overloaded"), provide("healthy")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,fd00::/8")
    install(**with_spare("http://localhost:1"))
    options = {**ASK, "model": "hosted_vllm/m", "api_base": first.url + "/v1", "api_key": "first"}
    litellm.in_memory_llm_clients_cache.flush_cache()
    assert asyncio.run(litellm.acompletion(**options)).choices[0].message.content == ANSWER
    assert [request.target for request in proxy.requests] == [
        "http://localhost:1/v1/chat/completions"
    ]


def test_under_run_a_child_has_it_and_the_other_model_does_not_pass_unnoticed(provide, tmp_path):
    first, spare = provide("overloaded", lifetime=100), provide("healthy", lifetime=100)
    (tmp_path / "limits.toml").write_text(f"""
rescue_until = "end"
ledger = "calls.jsonl"

[hosts."127.0.0.1"]
spare = {{ base_url = "{spare.url}/v1", api_key_env = "SPARE_KEY", model = "other-model" }}
""")
    child = f"""
import openai
client = openai.OpenAI(base_url="{first.url}/v1", api_key="first")
print(client.chat.completions.create(**{ASK}).choices[0].message.content)
"""
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    place = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(ROOT)}}
    result = python(*RUN, "--config=limits.toml", "-c", parent, **place)
    assert result.stdout.strip() == ANSWER
    assert result.stderr.splitlines()[-1].endswith("1 answered by a spare")
    assert "other-model" in python("-m", "httpx_liveness", "report", "calls.jsonl", **place).stdout
    assert KEY not in result.stderr + (tmp_path / "calls.jsonl").read_text()
