import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from httpx_liveness._request import body as request_body
from httpx_liveness._request.body import RequestBody

MIB = 1024 * 1024
LAYOUTS = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 2}, {"indent": "\t"}]
texts = st.lists(
    st.sampled_from(['"', "\\", "{", "}", "]", ":", "\n", "é", "model", '"stream": true', "x" * 40])
).map("".join)


def read(content):
    body = RequestBody(content)
    return body.model, body.stream


def documents(*names):
    keys = st.sampled_from([*names, "messages", f'a"{names[0]}', "\\", "{"])
    values = st.recursive(
        st.none() | st.booleans() | st.sampled_from(names) | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=12,
    )
    return st.dictionaries(keys, values, min_size=2)


@st.composite
def bodies(draw, documents):
    text = json.dumps(draw(documents), **draw(st.sampled_from(LAYOUTS)))
    text = draw(st.sampled_from(["", "\ufeff", " \n"])) + text
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))).encode()


def at_every_scale(function, body):
    """The results with windows so small that their edges fall everywhere, and without."""
    results = {function(body)}
    for window in (1, 2, 3, 7, 64):
        with mock.patch.multiple(request_body, _SMALL=24, _WINDOW=window):
            results.add(function(body))
    return results


@given(bodies(documents("model", "stream")))
def test_it_reads_what_a_full_parse_would(body):
    model, stream = map(json.loads(body).get, ["model", "stream"])
    expected = (
        model[:256] if isinstance(model, str) else None,
        stream if isinstance(stream, bool) else None,
    )
    assert at_every_scale(read, body) == {expected}


SCHEMA = {"properties": {"model": {"type": "string"}, "stream": {"type": "boolean"}}}
TOOLS = [{"name": f"tool_{number}", "input_schema": SCHEMA} for number in range(128)]
PROMPTS = {
    "code": lambda: 'print({"model": "x", "path": "C:\\\\"}, "stream")\n' * 50_000,
    "images": lambda: [{"type": "image", "data": "iVBORw0K" * 250_000}] * 10,
    "turns": lambda: [{"type": "text", "text": "Go on."}] * 50_000,
    "tool calls": lambda: [{"input": {"model": "x", "stream": False, "text": "x" * 999}}] * 500,
}


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize(
    "order",
    [
        "model stream messages tools",
        "messages model stream tools",
        "model messages tools stream",
        "tools model stream messages",
        "messages model stream system tools",
    ],
)
def test_large_requests_as_sdks_make_them(prompt, order):
    content = PROMPTS[prompt]()
    members = {"model": "m", "stream": True, "tools": TOOLS}
    body = json.dumps({key: members.get(key, content) for key in order.split()})
    assert read(body.encode()) == ("m", True)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[1]", b"\xff", b'{"a":' * 20_000, b'{"model": 4, "stream": "yes"}']
)
def test_other_bodies_say_nothing(body):
    assert read(body) == (None, None)


@pytest.mark.parametrize("limit", ["_SEARCH_LIMIT", "_NAMESAKE_LIMIT", "_NESTING_LIMIT"])
def test_what_lies_past_a_limit_is_unknown(limit, monkeypatch):
    rows = [{"stream": "x" * 200}] * 300
    body = json.dumps({"model": "m", "a": rows, "stream": True, "b": rows}).encode()
    assert read(body) == ("m", True)
    monkeypatch.setattr(request_body, limit, 200)
    assert read(body) == ("m", None)


@pytest.mark.parametrize(
    ("start", "record", "end"),
    [
        (b'{"rows":[', b'{"model":"x","stream":"y","v":[1,2,3,4,5,6,7,8]},', b"{}]}"),
        (b'{"model":[', b'"a long list",', b"0]}"),
    ],
)
def test_a_body_is_never_parsed_or_copied_whole(start, record, end):
    body = start + record * (20 * MIB // len(record)) + end
    tracemalloc.start()
    try:
        assert read(body) == (None, None)
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


@given(bodies(documents("background", "conversation", "prompt", "tools")))
def test_other_members_do_not_depend_on_how_the_body_is_read(body):
    def members(content):
        return repr([RequestBody(content).get(key) for key in ("background", "prompt", "tools")])

    assert len(at_every_scale(members, body)) == 1
