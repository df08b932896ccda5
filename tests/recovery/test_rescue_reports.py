"""What real rescues and failures leave in the log, and in the ledger for the commands."""

import json
import logging

import httpx
import pytest
from support.clients import CHAT

from httpx_liveness import LivenessTransport
from httpx_liveness.__main__ import main
from httpx_liveness.testing import Fault


@pytest.fixture
def call(tmp_path):
    def call(provider, **arguments):
        transport = LivenessTransport(verify=False, ledger=tmp_path / "ledger", **arguments)
        with httpx.Client(transport=transport) as client:
            return client.post(provider.url + CHAT, json={"model": "m", "stream": True})

    return call


@pytest.fixture
def show(tmp_path, capsys):
    def show(command, *flags):
        assert main([command, str(tmp_path / "ledger"), *flags]) == 0
        return capsys.readouterr().out

    return show


def test_an_error_behind_a_200(provide, call, show, caplog):
    assert call(provide(Fault("error", "text"))).status_code == 200
    [record] = caplog.records
    assert record.levelname == "WARNING" and "provider_error after" in record.message
    assert show("status", "--failed").startswith("PROVIDER_ERROR after")
    assert "0 answered, 0 rescued, 1 lost" in show("report")


def test_a_held_call_says_how_much_it_holds(provide, call, caplog):
    caplog.set_level(logging.INFO, "httpx_liveness")
    provider = provide("silence_midway", "healthy")
    call(provider, rescue_until="end", stall_timeout=1, heartbeat_interval=0.2)
    assert any(", holding " in message for message in caplog.messages)


def test_a_spare_answers_for_an_origin_that_fails(provide, call, show):
    first, spare = provide("overloaded"), provide("healthy")

    def to_the_spare(request):
        return httpx.Request("POST", spare.url + CHAT, content=request.content)

    call(first, rescue_until="end", hedge=to_the_spare)
    groups = json.loads(show("report", "--json"))["groups"]
    assert [(group["origin"], group["outcomes"], group["rescued"]) for group in groups] == [
        (first.url, {"http_503": 1}, 1),
        (spare.url, {"completed": 1}, 0),
    ]
    assert f"request id req_1 at {spare.url}" in show("status")


def test_a_call_whose_every_attempt_failed_was_not_rescued(provide, call, show):
    call(provide("disconnect", "overloaded"), rescue_until="output", max_attempts=2)
    assert json.loads(show("status", "--json"))["rescued_from"] is None
    assert "0 rescued, 1 lost (http_503); " in show("report")
