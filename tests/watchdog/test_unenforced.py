"""With `enforce=False`, a limit is reported once, and ends nothing."""

import re

import pytest
from support.bodies import DONE, PING, ROLE, in_turn, plays, sends, token
from support.checks import ends_at
from support.clients import CHAT, eventually

from httpx_liveness import CallAborted


@pytest.fixture
def events():
    return []


def exceeded(events):
    details = [event.detail for event in events if event.type == "limit_exceeded"]
    return sorted(re.search(r"\((\w+)=[\d.]+\)$", detail)[1] for detail in details)


def test_each_limit_is_reported_once_and_the_call_goes_on(events, serve, connect):
    script = (PING, 0.5, ROLE, token(), 0.4, token(), 0.4, DONE, 0.4)
    names = ["drain", "first_output", "first_progress", "stall"]
    limits = {f"{name}_timeout": 0.1 for name in names} | {"max_call_seconds": 0.2}
    client = connect(enforce=False, on_event=events.append, reconnects=1, **limits)
    body = client.fetch(serve(plays(*script)).url + CHAT).body
    assert body == b"".join(step for step in script if isinstance(step, bytes))
    status = client.transport.status()
    assert status.state == "completed" and status.elapsed_seconds >= 1.7
    client.close()
    assert exceeded(events) == sorted(limits)


@pytest.mark.parametrize("setting", ["probe_failures", "connect_timeout"])
def test_only_an_abort_ends_it(setting, events, provide, connect, mute_port):
    limits = {"probe_interval": 0.05, "probe_timeout": 0.05, "probe_failures": 1}
    url = provide("unreachable").url
    if setting == "connect_timeout":
        limits, url = {setting: 0.05}, f"https://127.0.0.1:{mute_port}"
    client = connect(enforce=False, on_event=events.append, **limits)
    future = client.start(url, timeout=None)
    eventually(lambda: exceeded(events) and client.transport.status().elapsed_seconds > 0.4)
    assert client.transport.abort_all() == 1
    assert isinstance(future.exception(5), CallAborted) and exceeded(events) == [setting]


def test_a_breaker_that_would_be_open_refuses_nothing(events, serve, make_client):
    client = make_client(enforce=False, on_event=events.append, breaker_threshold=1)
    url = serve(in_turn(sends(then="pause"), sends(token(), DONE))).url + CHAT
    client.start(url, extensions={"liveness": {"stall_timeout": 0.05}})
    eventually(lambda: client.transport._state.breaker._circuits)
    assert client.fetch(url).body == token() + DONE
    client.close()
    assert exceeded(events) == ["breaker_threshold", "stall_timeout"]


def test_the_clients_stock_timeouts_stay(provide, make_client, monkeypatch):
    monkeypatch.setenv("HTTPX_LIVENESS_ENFORCE", "Off")
    client = make_client()
    with ends_at(5, client.lib.ReadTimeout):
        client.fetch(provide("silence").url)
    assert client.transport.status().state == "failed"
