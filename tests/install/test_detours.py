"""A model call that goes round httpx gets one warning, and is otherwise left as it is."""

import http.client
import urllib.request

import pytest
from support.clients import CHAT

from httpx_liveness import install, uninstall
from httpx_liveness._install import unguarded

BODY = b'{"model": "m"}'


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    before = http.client.HTTPConnection.request
    monkeypatch.setattr(unguarded, "_warned", {})
    install()
    yield
    uninstall()
    assert http.client.HTTPConnection.request is before


@pytest.fixture
def connection(provide):
    provider = provide("healthy")
    connection = http.client.HTTPConnection(provider.url.removeprefix("http://"))
    connection.seen = provider.requests
    yield connection
    connection.close()


@pytest.mark.parametrize(
    ("is_model_call", "method", "path", "body", "headers"),
    [
        (True, "POST", CHAT + "?key=secret", BODY, {}),
        (True, "POST", "/api/chat", BODY.decode(), {}),
        (True, "POST", "/v1/messages", b"{}", {"Anthropic-Version": b"1"}),
        (True, "POST", CHAT, [BODY], {}),
        (False, "POST", "/channels/1/messages", b"{}", {"Content-Type": "application/json"}),
        (False, "POST", "/cars", BODY, {}),
        (False, "GET", CHAT, b"", {}),
    ],
)
def test_which_requests_get_it(is_model_call, method, path, body, headers, connection, caplog):
    for _ in range(2):
        connection.request(method, path, iter(body) if type(body) is list else body, headers)
        connection.getresponse().read()
    expected = "a call to 127.0.0.1 is not guarded, since it goes through http.client."
    assert [line.partition(" Only")[0] for line in caplog.messages] == [expected] * is_model_call
    sent = body[0] if type(body) is list else body.encode() if type(body) is str else body
    assert [(request.target, request.body) for request in connection.seen] == [(path, sent)] * 2


def test_behind_a_proxy_it_names_the_provider(provide, caplog):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": provide("healthy").url})
    )
    opener.open("http://localhost:1" + CHAT, BODY).close()
    assert "a call to localhost is" in caplog.text


def test_wrong_arguments_get_the_librarys_own_error(connection):
    with pytest.raises(TypeError, match=r"HTTPConnection.request\(\) missing"):
        connection.request("POST")
