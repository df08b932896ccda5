"""What goes to another origin with a hedge, and which way a hedge or a probe takes."""

import socket

import httpx
import pytest
from support.clients import CHAT, Client, eventually, transport_class

from httpx_liveness import install, uninstall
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


@pytest.fixture
def hedge_to(stack, kind, provide):
    """Sends a call that hangs, through a client with these mounts. Says whether a hedge won."""
    stack.callback(uninstall)

    def send(spare_url, is_installed, mounts, **arguments):
        def make(request):
            request.url = type(request.url)(spare_url + CHAT)
            return request

        hedging = {"hedge": make, "hedge_after": 0.05, "hedge_budget": 1}
        if is_installed:
            install(**hedging)
        own = {"stock": True} if is_installed else hedging
        client = Client(kind, verify=False, client={"mounts": mounts}, **own, **arguments)
        try:
            stack.enter_context(client).fetch(provide("silence").url + CHAT, timeout=1.5)
        except client.lib.ReadTimeout:
            return False
        return True

    return send


def stock_transport(kind, **arguments):
    library, mode = kind.split("-")
    return transport_class(library, mode != "sync", stock=True)(**arguments)


@pytest.mark.parametrize("is_installed", [False, True])
def test_it_takes_the_clients_proxy_for_that_origin(is_installed, hedge_to, provide, kind):
    proxy, spare = provide("healthy"), provide("healthy")
    mounts = {spare.url: stock_transport(kind, proxy=proxy.url, verify=False)}
    assert hedge_to(spare.url, is_installed, mounts)
    assert (len(proxy.requests), len(spare.requests)) == (1, 0)


@pytest.mark.parametrize("is_installed", [False, True])
def test_it_leaves_the_first_proxy_and_tls_behind(is_installed, hedge_to, provide, kind, authority):
    proxy, spare = provide("silence"), provide("healthy", tls=authority.server())
    mounts = {spare.url: stock_transport(kind, verify=authority.client())}
    assert hedge_to(spare.url, is_installed, mounts, proxy=proxy.url)
    assert (len(proxy.requests), len(spare.requests)) == (1, 1)


@pytest.mark.parametrize("what", ["a subclass", "socket options"])
def test_it_is_not_sent_where_we_cannot_go_as_the_client_would(what, hedge_to, provide, kind):
    spare, options = provide("healthy"), [(socket.IPPROTO_IP, socket.IP_TTL, 33)]
    theirs = stock_transport(kind, verify=False, socket_options=options * (what != "a subclass"))
    if what == "a subclass":
        theirs.__class__ = type("Signing", (type(theirs),), {})
    assert not hedge_to(spare.url, True, {spare.url: theirs})
    assert spare.requests == []


def test_a_probe_takes_its_calls_route(connect, provide, monkeypatch):
    proxy, origin = provide("healthy"), provide("silence")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    connect(client={"trust_env": False}, probe_interval=0.05).start(origin.url + CHAT)
    eventually(lambda: origin.probes or proxy.probes)
    assert not proxy.probes
