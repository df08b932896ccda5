"""The `spare` setting: its checks, and the request that it makes of a call."""

import gzip
import json

import httpx
import httpx2
import pytest

from httpx_liveness import LivenessTransport, install, scope
from httpx_liveness._settings import check
from httpx_liveness._transport.library import library_of
from httpx_liveness._transport.spare import request_for

KEY = "sk-of-the-spare"
GIVEN = {"base_url": "https://spare.test/api/v1/", "api_key_env": "SPARE_KEY", "model": "other"}
BODY = {"model": "m", "messages": [{"role": "user", "content": "Grüße"}]}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SPARE_KEY", f"{KEY}\r\n")


def checked(**changes):
    return check({"spare": GIVEN | changes}, is_for_a_host=True)["spare"]


def made(path="/v1/chat/completions", spare=(), library=httpx, **arguments):
    request = library.Request("POST", "https://first.test" + path, **{"json": BODY} | arguments)
    before = (str(request.url), request.headers.raw, request.read())
    result = request_for(checked(**dict(spare)), request, library_of(request))
    assert (str(request.url), request.headers.raw, b"".join(request.stream)) == before
    return result


def test_it_is_refused_outside_hosts(provide, make_client):
    provider, setting = provide("healthy"), {"spare": GIVEN}
    for attempt in (
        lambda: LivenessTransport(**setting),
        lambda: LivenessTransport(models={"*": setting}),
        lambda: install(**setting),
        lambda: scope(**setting),
        lambda: make_client().fetch(provider.url, extensions={"liveness": setting}),
    ):
        with pytest.raises(TypeError, match="belongs in an entry of hosts"):
            attempt()
    assert not provider.requests


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"api_key": KEY}, "unknown key api_key of spare.*api_key_env"),
        ({"api_key_env": "NO_SUCH_KEY"}, "NO_SUCH_KEY, which is not set"),
        ({"api_key_env": KEY}, "api_key_env .* an environment variable, which is not set"),
        ({"api_key_env": "TWO_LINES"}, "TWO_LINES, whose value cannot be sent"),
        ({"model": 4}, "model of spare"),
        ({"model": " "}, "model of spare"),
        *(
            ({"base_url": url}, "base_url .* must be a URL")
            for url in (None, "spare.test/v1", "ftp://a", "https://", "http://a:b", "http://a b")
        ),
        ({"base_url": f"https://me:{KEY}@spare.test"}, "no user or password"),
        ({"base_url": "https://spare.test/v1/Messages/"}, "must not end in /messages"),
    ],
)
def test_a_mistake_is_named_at_the_start_and_shows_no_key(changes, message, monkeypatch):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\n{KEY}")
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        LivenessTransport(hosts={"first.test": {"spare": GIVEN | changes}})
    assert "hosts['first.test']" in str(caught.value)
    assert KEY not in str(caught.value)


def test_its_repr_shows_no_key():
    shown = repr(checked(base_url=f"https://spare.test/v1?key={KEY}"))
    assert shown == "<Spare at https://spare.test/v1, model='other'>"


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_spare_gets_the_prompt_and_none_of_the_calls_credentials(library):
    headers = dict.fromkeys(("Authorization", "Cookie", "X-Gateway-Token"), "secret")
    path = "/openai/deployments/d/chat/completions?api-version=1&key=secret"
    request = made(path, library=library, headers=headers)
    assert request.url == "https://spare.test/api/v1/chat/completions?api-version=1"
    assert json.loads(request.read()) == BODY | {"model": "other"}
    assert dict(request.headers) == {
        "host": "spare.test",
        "authorization": f"Bearer {KEY}",
        "content-type": "application/json",
        "content-length": str(len(request.content)),
    }


@pytest.mark.parametrize(
    ("path", "used", "expected"),
    [
        ("/v1/messages", "X-Api-Key", {"x-api-key": KEY}),
        ("/v1/messages", "Authorization", {"authorization": f"Bearer {KEY}"}),
        ("/v1/chat/completions", "api-key", {"api-key": KEY}),
        ("/v1/messages", "X-Other", {"x-api-key": KEY}),
        ("/v1/Chat/Completions/", "X-Other", {"authorization": f"Bearer {KEY}"}),
    ],
)
def test_the_key_goes_in_the_kind_of_header_that_the_call_used(path, used, expected):
    headers = made(path, headers={used: "secret"}).headers
    assert {name: value for name, value in headers.items() if KEY in value} == expected
    assert "secret" not in headers.values()


def test_without_a_key_of_its_own_only_the_same_origin_gets_the_calls():
    bare, headers = {"api_key_env": None, "model": None}, {"Authorization": "Bearer first"}
    elsewhere = made(spare=bare, headers=headers)
    assert "authorization" not in elsewhere.headers
    assert json.loads(elsewhere.read()) == BODY
    same = made(spare=bare | {"base_url": "https://first.test/v2"}, headers=headers)
    assert same.headers["authorization"] == "Bearer first"


def test_another_key_at_the_same_origin_goes_without_the_first_ones_account():
    headers = {"Authorization": "Bearer first", "OpenAI-Project": "first"}
    request = made(spare={"base_url": "https://first.test/v1"}, headers=headers)
    assert request.headers.get_list("authorization") == [f"Bearer {KEY}"]
    assert "openai-project" not in request.headers


def test_the_base_urls_own_path_and_query_are_kept():
    request = made(spare={"base_url": "https://spare.test/a%2Fb?tenant=7"})
    assert request.url.raw_path == b"/a%2Fb/chat/completions?tenant=7"


@pytest.mark.parametrize(
    ("is_served", "path", "arguments"),
    [
        (True, "/v1/responses", {"json": {"store": False, "previous_response_id": None}}),
        (False, "/v1/responses", {"json": {}}),
        (False, "/v1/responses", {"json": {"store": False, "previous_response_id": "r"}}),
        (False, "/v1/embeddings", {}),
        (False, "/v1/messages/count_tokens", {}),
        (False, "/v1beta/models/m:generateContent", {}),
        (False, "/v1/messages", {"json": []}),
        (False, "/v1/messages", {"content": gzip.compress(b"{}")}),
    ],
)
def test_which_calls_it_serves(is_served, path, arguments):
    assert (made(path, **arguments) is not None) is is_served
