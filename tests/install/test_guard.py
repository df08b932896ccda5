"""`guard` is `install` for one client, and both reach a transport of ours that is already there."""

import inspect
import json
import threading

import httpx
import pytest
from support.bodies import DONE
from support.checks import ends_at, python
from support.clients import CHAT, STREAM, eventually

from httpx_liveness import (
    CallAborted,
    LivenessTransport,
    StreamStalled,
    abort_all,
    guard,
    install,
    status_of,
    uninstall,
)
from httpx_liveness._install import installation, unguarded
from httpx_liveness._network import stock


@pytest.fixture(autouse=True)
def unpatched_afterwards(monkeypatch):
    monkeypatch.setattr(unguarded, "_warned", {})
    yield
    installation._installation._with_guarded_clients.clear()
    uninstall()


def label_of(response):
    status = status_of(response)
    return status.label if status else "unguarded"


def test_it_guards_that_client_and_no_other(provide, connect, tls):
    url = provide("comment_pings", "healthy", tls=tls).url + CHAT
    client = connect(stock=True)
    assert guard(client.client, stall_timeout=0.3) is client.client
    uninstall()
    with ends_at(0.3, StreamStalled):
        client.fetch(url)
    assert client.fetch(url).body.endswith(DONE)
    client.client = type(client.client)(transport=client.transport)
    assert status_of(client.fetch(url)) is None


def test_it_guards_model_calls_and_named_hosts(provide, connect):
    url, client = provide("healthy").url, connect(stock=True)
    guard(client.client, label="first")
    assert [label_of(client.fetch(url + path)) for path in (CHAT, "/")] == ["first", "unguarded"]
    guard(client.client, hosts={"127.0.0.1": {"reconnects": 1}})
    assert [label_of(client.fetch(url + path)) for path in (CHAT, "/")] == ["first", "first"]


def test_clients_that_share_a_transport_keep_their_own_arguments(provide, stack):
    provider, transport = provide("healthy"), httpx.HTTPTransport(verify=False)
    stack.enter_context(transport)
    clients = [guard(httpx.Client(transport=transport), label=name) for name in "abcdef"]
    labels = [label_of(one.post(provider.url + CHAT, json=STREAM)) for one in clients * 2]
    assert "".join(labels) == "abcdef" * 2
    assert len({request.connection for request in provider.requests}) == 1


def test_a_client_inside_its_transport_does_not_change(provide, stack):
    url, inner, seen = provide("healthy").url + CHAT, stack.enter_context(httpx.Client()), []

    def handle(request):
        seen.append(label_of(inner.post(url, json=STREAM)))
        return httpx.Response(204)

    guard(httpx.Client(transport=httpx.MockTransport(handle))).post(url, json=STREAM)
    assert seen == ["unguarded"]


@pytest.mark.parametrize("other", [None, "client", httpx.Client, httpx.MockTransport(print)])
def test_anything_but_a_client_is_refused(other):
    with pytest.raises(TypeError, match="httpx or httpx2 client"):
        guard(other)


def test_it_takes_and_checks_the_arguments_of_install():
    assert [*inspect.signature(guard).parameters][1:] == [*inspect.signature(install).parameters]
    with httpx.Client(verify=False) as client, pytest.raises(ValueError, match="stall_timeout"):
        guard(client, stall_timeout=-1)


@pytest.mark.parametrize("is_made_first", [True, False])
def test_install_reaches_a_transport_of_ours(is_made_first, provide, connect, tmp_path):
    own, theirs, ledger = [], [], tmp_path / "calls.jsonl"
    client = connect(on_event=own.append) if is_made_first else None
    install(stall_timeout=0.3, on_event=theirs.append, ledger=ledger)
    client = client or connect(on_event=own.append)
    with ends_at(0.3, StreamStalled):
        client.fetch(provide("comment_pings").url + CHAT)
    uninstall()
    assert own == theirs and own[-1].call.state == "stalled"
    assert len(ledger.read_text().splitlines()) == len(own)
    client.fetch(provide("healthy").url + CHAT)
    client.close()
    assert len(own) > len(theirs)


def test_what_is_named_twice_hears_once(provide, stack, tmp_path, monkeypatch):
    events = []
    monkeypatch.chdir(tmp_path)
    install(on_event=events.append, ledger=tmp_path / "calls.jsonl")
    twice = {"on_event": events.append, "ledger": "./calls.jsonl"}
    client = guard(httpx.Client(transport=LivenessTransport(verify=False, **twice)), **twice)
    with client:
        client.post(provide("healthy").url + CHAT, json=STREAM)
    assert [event.type for event in events] == ["call_started", "response_started", "call_finished"]
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 3


def test_a_call_is_heard_to_its_end_after_uninstall(provide, make_client):
    events = []
    install(on_event=events.append)
    stream = make_client().open(provide("comment_pings").url + CHAT)
    uninstall()
    threading.Thread(target=abort_all).start()
    with pytest.raises(CallAborted):
        stream.rest()
    eventually(lambda: events[-1].type == "call_finished")


LEVELS = ["environment", "install", "its hosts", "its models", "guard", "transport"]


@pytest.mark.parametrize("winner", LEVELS)
def test_each_level_fills_in_what_the_next_leaves_unset(winner, provide, monkeypatch):
    def at(level):
        return {"label": level} if LEVELS.index(level) <= LEVELS.index(winner) else {}

    monkeypatch.setenv("HTTPX_LIVENESS_LABEL", "environment")
    install(**at("install"), hosts={"127.*": at("its hosts")}, models={"m": at("its models")})
    transport = LivenessTransport(verify=False, **at("transport"))
    with guard(httpx.Client(transport=transport), **at("guard")) as client:
        assert label_of(client.post(provide("healthy").url + CHAT, json=STREAM)) == winner


@pytest.mark.parametrize(
    "pattern", ["https://a.test", "a.test:8080", "localhost:80", "*.test:*", "a.test/v1", "[::1]"]
)
def test_a_host_pattern_that_could_never_match_is_refused(pattern):
    for make in (install, LivenessTransport):
        with pytest.raises(ValueError, match="host alone") as caught:
            make(hosts={pattern: {}})
        assert pattern in str(caught.value)
    install(hosts={one: {} for one in ("::1", "fe80:*", "fd::8", "::ffff:1.2.3.4", "[ab].test")})


@pytest.mark.parametrize("way", ["its version", "a part that has moved"])
def test_an_unsupported_httpx_warns_once_and_runs_unguarded(way, provide, monkeypatch, caplog):
    if way == "its version":
        monkeypatch.setattr(httpx, "__version__", "0.23.3")
    else:
        monkeypatch.setattr(stock, "pool_arguments", lambda pool, _: stock._require(pool, "_gone"))
    install()
    with guard(httpx.Client(verify=False)) as client:
        for _ in range(2):
            assert status_of(client.post(provide("healthy").url + CHAT, json=STREAM)) is None
    [warning] = caplog.messages
    assert "httpx are not guarded" in warning


def test_run_reaches_a_transport_inside_a_dependency(provide, tmp_path):
    program = """
import sys, httpx, httpx_liveness
client = httpx.Client(transport=httpx_liveness.LivenessTransport(verify=False))
client.post(sys.argv[1], json={"model": "m", "stream": True})
"""
    flags = ("--stall-timeout", "0.2", "--ledger", tmp_path / "calls.jsonl")
    url = provide("comment_pings").url + CHAT
    process = python("-m", "httpx_liveness", "run", *flags, "-c", program, url, check=False)
    assert "StreamStalled" in process.stderr
    assert json.loads(flags[-1].read_text().splitlines()[-1])["call"]["state"] == "stalled"


def test_the_transports_are_not_loaded_before_a_model_call(provide):
    program = """
import sys, httpx, httpx_liveness
httpx_liveness.install()
client = httpx_liveness.guard(httpx.Client(verify=False))
for path in sys.argv[2:]:
    client.post(sys.argv[1] + path)
    print("httpx_liveness._core.call" in sys.modules)
"""
    assert python("-c", program, provide("healthy").url, "/", CHAT).stdout.split() == [
        "False",
        "True",
    ]
