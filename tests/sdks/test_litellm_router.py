"""A rescue does not keep litellm's Router waiting for a deployment when it has another."""

import asyncio

import httpx
import litellm
import pytest

from httpx_liveness import install, uninstall
from httpx_liveness._policy.ambient import has_somewhere_better
from httpx_liveness.testing import ANSWER, Fault

HELLO = [{"role": "user", "content": "Hello"}]


def router_for(groups, urls, **options):
    litellm.in_memory_llm_clients_cache.flush_cache()
    models = [
        {"model_name": name, "litellm_params": {"model": "openai/m", "api_base": url + "/v1"}}
        for name, url in zip(groups, urls, strict=True)
    ]
    for number, model in enumerate(models):
        model["litellm_params"]["api_key"] = f"key {number}"
    return litellm.Router(model_list=models, num_retries=0, **options)


def ask(router, is_async, **options):
    if is_async:
        return asyncio.run(router.acompletion(model="a", messages=HELLO, **options))
    return router.completion(model="a", messages=HELLO, **options)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("groups", "of_router", "of_call", "expected"),
    [
        ("ab", {}, {}, [False]),
        ("aa", {}, {}, [True]),
        ("abc", {"fallbacks": [{"a": ["b", "c"]}]}, {}, [True, True, False]),
        ("ab", {"fallbacks": [{"b": ["a"]}]}, {}, [False]),
        ("ab", {"default_fallbacks": ["b"]}, {}, [True, False]),
        ("ab", {}, {"fallbacks": [{"a": ["b"]}]}, [True, False]),
        ("ab", {}, {"fallbacks": ["b"]}, [True, False]),
        ("abc", {}, {"fallbacks": ["b", "c"]}, [True, True, False]),
        ("ab", {}, {"fallbacks": [{"model": "b"}]}, [True, False]),
        ("ab", {"fallbacks": [{"a": ["b"]}]}, {"disable_fallbacks": True}, [False]),
    ],
)
def test_whether_each_attempt_has_somewhere_better(
    groups, of_router, of_call, expected, is_async, monkeypatch
):
    seen = []

    def refuse(request):
        seen.append(has_somewhere_better())
        return httpx.Response(503, json={"error": {"message": "down"}})

    transport = httpx.MockTransport(refuse)
    monkeypatch.setattr("litellm.client_session", httpx.Client(transport=transport))
    monkeypatch.setattr("litellm.aclient_session", httpx.AsyncClient(transport=transport))
    router = router_for(groups, ["http://127.0.0.1"] * len(groups), **of_router)
    with pytest.raises(Exception, match="down"):
        ask(router, is_async, **of_call)
    assert seen == expected
    assert not has_somewhere_better()


@pytest.fixture
def rescued():
    install(rescue_until="end")
    yield
    uninstall()


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("refusal", ["overloaded", Fault(429, retry_after=10)], ids=["503", "429"])
def test_a_refusal_goes_to_the_fallback_at_once(refusal, is_async, rescued, provide):
    dead, alive = provide(refusal), provide("overloaded", "healthy")
    router = router_for("ab", [dead.url, alive.url], fallbacks=[{"a": ["b"]}])
    assert ask(router, is_async).choices[0].message.content == ANSWER
    # The last fallback has nowhere better to go, so its own refusal is waited out.
    assert (len(dead.requests), len(alive.requests)) == (1, 2)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_spoiled_answer_is_still_rescued_where_it_was_sent(is_async, rescued, provide):
    first, other = provide(Fault("drop", "text"), "healthy"), provide("healthy")
    router = router_for("ab", [first.url, other.url], fallbacks=[{"a": ["b"]}])
    assert ask(router, is_async).choices[0].message.content == ANSWER
    assert (len(first.requests), len(other.requests)) == (2, 0)
