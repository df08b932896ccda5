"""What is read of a request's body, and what is not."""

import json
import tracemalloc

import httpx
import pytest

from httpx_liveness._request import body as request_body
from httpx_liveness._request.body import MODEL_CALL_LIMIT, OTHER_LIMIT, RequestBody
from httpx_liveness._request.info import describe_request
from httpx_liveness._request.repeatable import why_unrepeatable

CHAT = "/v1/chat/completions"


def described(path, content):
    body = RequestBody(content)
    request = httpx.Request("POST", "https://api.test" + path)
    return describe_request(request, {b"content-type": b"application/json"}, body), body


def ask(size):
    return b'{"messages": [{"model": "x", "content": "%b"}], "model": "m"}' % (b"x" * size)


@pytest.fixture
def parsed(monkeypatch):
    """The size of each body that is parsed."""
    sizes, parse = [], request_body.json_values.parse
    monkeypatch.setattr(
        request_body.json_values, "parse", lambda data: sizes.append(len(data)) or parse(data)
    )
    return sizes


@pytest.mark.parametrize("start", ["", "\ufeff", " \r\n"])
@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": "\t"}])
def test_any_layout_is_read(start, layout):
    text = start + json.dumps({"model": "é", "stream": True}, ensure_ascii=False, **layout)
    info, _ = described("/api/v9/messages", text.encode())
    assert (info.is_model_call, info.model, info.wants_stream) == (True, "é", True)


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[1]", b"\xff", b'{"a":' * 200_000, b'{"model": 4, "stream": "yes"}'],
    ids=len,
)
def test_other_bodies_say_nothing(content):
    info, _ = described(CHAT, content)
    assert (info.model, info.wants_stream) == (None, False)


def test_a_model_call_is_parsed_once(parsed):
    info, body = described("/proxy/messages", ask(1_000_000))
    assert (info.model, why_unrepeatable(info, body), len(parsed)) == ("m", None, 1)


def test_off_the_paths_of_model_calls_only_a_small_body_is_parsed(parsed):
    info, body = described("/upload", ask(OTHER_LIMIT))
    assert info.model is None and why_unrepeatable(info, body) and not parsed
    assert described("/upload", ask(9))[0].model == "m"


@pytest.mark.parametrize("path", [CHAT, "/proxy/messages"])
def test_past_the_limit_a_model_call_is_guarded_but_not_repeatable(path, parsed):
    info, body = described(path, ask(MODEL_CALL_LIMIT))
    assert info.is_model_call and why_unrepeatable(info, body) and not parsed


@pytest.mark.parametrize("member", ["messages", "contents", "input"])
def test_no_copy_of_the_dialogue_is_kept(member):
    body = RequestBody(json.dumps({member: [{"content": "x" * 1_000_000}]}).encode())
    tracemalloc.start()
    try:
        assert body.members() is not None
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
