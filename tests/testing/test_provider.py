"""What `FaultyProvider` sends, as a stock client and the providers' own decoders see it."""

import base64
import itertools
import json
import time

import httpx
import pytest
from support.progress import CONVERSE, INVOKE, STREAM_PATHS, flags, watch

from httpx_liveness.testing import ANSWER, FaultyProvider, Script


@pytest.fixture(scope="module")
def stock():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.mark.parametrize("path", STREAM_PATHS, ids=lambda path: path[-20:])
def test_the_faults_of_an_answer_come_in_every_dialect(path, stock):
    def follow(chunks=None, **options):
        with stock.stream("POST", provider.url + path, json={"stream": True}) as response:
            body = list(itertools.islice(response.iter_raw(), chunks))
            kind = response.headers["content-type"]
        return watch(*body, content_type=kind, path=path, end=True, **options), len(body)

    names = ["slow_start", "truncated", "looping", "endless_drip"]
    with FaultyProvider(names, interval=0.001) as provider:
        assert flags(follow()[0]) & {"finished", "truncated"} == {"finished"}
        assert flags(follow()[0]) == {"truncated"}
        loop, count = follow(12, repeat_limit=2)
        assert loop.last[0] < 6 < count
        drip, count = follow(12, repeat_limit=1)
        assert drip.last[0] == count


def test_a_slow_start_pauses_after_its_opening_frames(stock):
    with FaultyProvider(["slow_start"], interval=10) as provider:
        body = b""
        with (
            stock.stream("POST", provider.url, timeout=httpx.Timeout(10, read=0.5)) as response,
            pytest.raises(httpx.ReadTimeout),
        ):
            for chunk in response.iter_raw():
                body += chunk
    progress = watch(body, path="/completions")
    assert progress.first and not progress.first_output


def test_botocore_accepts_the_binary_frames(stock):
    eventstream = pytest.importorskip("botocore.eventstream")

    def events(path):
        buffer = eventstream.EventStreamBuffer()
        buffer.add_data(stock.post(provider.url + path, json={}).content)
        return [(event.headers[":event-type"], json.loads(event.payload)) for event in buffer]

    with FaultyProvider() as provider:
        converse, chunks = events(CONVERSE), events(INVOKE)
    assert (converse[0][0], converse[-1][0]) == ("messageStart", "metadata")
    wrapped = [json.loads(base64.b64decode(chunk["bytes"])) for _, chunk in chunks]
    for frames in ([event for _, event in converse], wrapped):
        assert "".join(frame.get("delta", {}).get("text", "") for frame in frames) == ANSWER


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/model/m/converse", lambda whole: whole["output"]["message"]["content"][0]["text"]),
        ("/model/m/invoke", lambda whole: whole["content"][0]["text"]),
        ("/v1/models/m:rawPredict", lambda whole: whole["content"][0]["text"]),
        ("/v1/chat", lambda whole: whole["text"]),
        ("/v2/chat", lambda whole: whole["message"]["content"][0]["text"]),
    ],
)
def test_a_path_that_asks_for_no_stream_gets_a_document(path, text, stock):
    with FaultyProvider() as provider:
        assert text(stock.post(provider.url + path, json={}).json()) == ANSWER


def test_a_script_gives_its_frames_pauses_status_and_headers(stock):
    script = Script({"a": 1}, 0.1, "é", b"\xff", status=529, headers={"content-type": "a/b"})
    with FaultyProvider([script, script, "overloaded"]) as provider:
        started = time.monotonic()
        sse, lines, named = (stock.post(provider.url + path) for path in ("", "/api/chat", ""))
    assert time.monotonic() - started >= 0.2
    assert sse.content == b'data: {"a": 1}\n\n\xc3\xa9\xff'
    assert lines.content == b'{"a": 1}\n\xc3\xa9\xff'
    assert (sse.status_code, sse.headers["content-type"], named.status_code) == (529, "a/b", 503)


@pytest.mark.parametrize(
    ("then", "error"), [("hold", httpx.ReadTimeout), ("disconnect", httpx.RemoteProtocolError)]
)
def test_a_script_need_not_end_cleanly(then, error, stock):
    with FaultyProvider(Script("a", then=then)) as provider, pytest.raises(error):
        stock.post(provider.url, timeout=0.3 if then == "hold" else 10)


def test_a_script_can_repeat_its_last_frame(stock):
    with (
        FaultyProvider(Script("a", "b", then="repeat"), interval=0.001) as provider,
        stock.stream("POST", provider.url) as response,
    ):
        assert next(response.iter_raw(5)) == b"abbbb"


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([["a"]], {}, "a step is"),
        ([-1], {}, "a pause is"),
        ([], {"then": "stop"}, "'stop'.*hold"),
        (["a", 1], {"then": "repeat"}, "needs a frame"),
        ([], {"status": 20}, "a status is"),
    ],
)
def test_a_bad_script_is_refused_at_once(steps, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Script(*steps, **options)
