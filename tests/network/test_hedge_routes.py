"""What goes to another origin with a hedge, and by which way."""

import httpx
import pytest

from httpx_liveness._transport.hedge_request import hedge_request
from httpx_liveness._transport.library import library_of

PRIVATE = ("x-bf-vk", "x-portkey-config", "OpenAI-Organization", "OpenAI-Project", "X-Team")
HARMLESS = {"anthropic-version": "1", "X-Stainless-Lang": "python", "Accept": "text/event-stream"}


def hedged(make, query="?code=PRIVATE&api-version=1&deployment=one"):
    headers = dict.fromkeys(PRIVATE, "PRIVATE") | HARMLESS
    original = httpx.Request("POST", f"https://first.test/v1{query}", headers=headers, json={})
    return hedge_request(original, library_of(original), make)


def to_the_spare(request):
    request.url = request.url.copy_with(host="spare.test")
    return request


def test_only_what_is_known_to_be_harmless_goes_along():
    request = hedged(to_the_spare)
    assert request.url == "https://spare.test/v1?api-version=1"
    assert "PRIVATE" not in request.headers.values()
    assert all(request.headers[name] == value for name, value in HARMLESS.items())
    assert hedged(to_the_spare, "?key=PRIVATE").url == "https://spare.test/v1"


def test_what_the_function_sets_goes_too():
    def make(request):
        assert "x-team" in request.headers
        request.headers["X-Team"] = request.headers["X-Team"]
        request.url = request.url.copy_set_param("deployment", "two")
        return to_the_spare(request)

    request = hedged(make)
    assert request.url.query == b"api-version=1&deployment=two"
    assert [name for name in PRIVATE if name in request.headers] == ["X-Team"]


@pytest.mark.parametrize("deleted", [(), ("X-Team",)])
def test_at_the_same_origin_all_stays_that_was_not_deleted(deleted):
    def make(request):
        for name in deleted:
            del request.headers[name]
        return request

    request = hedged(make)
    assert b"code=PRIVATE" in request.url.query
    assert tuple(name for name in PRIVATE if name not in request.headers) == deleted
