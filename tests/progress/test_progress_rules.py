"""Each rule of docs/progress.md, on bytes alone."""

import gzip
import json
import zlib

import brotli
import pytest
import zstandard
from support.bodies import DONE, PING, data, delta, gzipper, token
from support.progress import number, watch

from httpx_liveness import Frame
from httpx_liveness._progress import body_progress, decoding
from httpx_liveness._progress.framing import FRAME_LIMIT

NDJSON = "application/x-ndjson"


def last(*chunks, **options):
    return number(watch(*chunks, **options).last)


def gemini(part, **fields):
    return data({"candidates": [{"content": {"role": "model", "parts": [part]}, **fields}]})


KEEP_ALIVES = [
    PING,
    b":\n",
    b"\n\n\n",
    b"id: 7\nretry: 100\n\n",
    b"data:\n\n",
    b"data\n\n",
    b"data:   \n\n",
    b"data: { }\n\n",
    b"event: ping\ndata: anything\n\n",
    b"event:PING \ndata: 1\n\n",
    b"event: response.Keep-Alive\ndata: 1\n\n",
    data({"type": "session.heartbeat", "n": 1}),
    data({"jsonrpc": "2.0", "id": 1, "method": "keep_alive"}),
    data({"id": "m", "message_type": "ping"}),
    data({"event_type": "heartbeat"}),
    delta(),
    delta(content="", reasoning=None, refusal=False, tool_calls=[{"index": 0, "id": "t"}]),
    data({"choices": [], "created": 5, "padding": "xxxx", "usage": {"total_tokens": None}}),
    data({"choices": [{"delta": {}, "content_filter_results": {"hate": {"severity": "safe"}}}]}),
    data({"type": "content_block_delta", "index": 3, "delta": {"type": "text_delta", "text": ""}}),
    data({"type": "response.output_text.delta", "item_id": "i", "delta": ""}),
    gemini({"text": ""}, index=0),
    b'data: {"choices":\ndata: []}\n\n',
    b"data: not finished\n",
]
PROGRESS = [
    token(" "),
    token("event: ping"),
    delta(reasoning_content="hm"),
    delta(tool_calls=[{"function": {"arguments": "{"}}]),
    delta(vendor={"step": 0}),
    delta(tool_call_id="t"),
    delta(role="assistant"),
    data({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
    data({"choices": [], "error": "overloaded"}),
    data({"choices": [], "error": {"type": "overloaded"}}),
    data({"choices": [], "usage": {"total_tokens": 3}}),
    data({"type": "response.output_text.delta", "delta": "a"}),
    data({"type": "ping.result"}),
    data({"type": "shopping"}),
    data({"unknown": None}),
    data([]),
    gemini({"text": "", "thoughtSignature": "x"}),
    b"data: {broken\n\n",
    b"data: \xff\xfe\n\n",
    b"event: output\ndata:  \n\n",
    b"data: " + b"[" * 100_000 + b"\n\n",
    DONE,
]


@pytest.mark.parametrize("path", ["", "/v1/chat/completions"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_frames_are_judged_alike_with_any_line_end(line_end, bom, path):
    for frame in KEEP_ALIVES:
        assert last(bom + frame.replace(b"\n", line_end), path=path) is None, frame
    for frame in PROGRESS:
        assert last(bom + frame.replace(b"\n", line_end), PING, path=path) == 1, frame[:80]


def test_progress_is_stamped_when_its_frame_is_whole():
    body = watch(PING, token()[:9], token()[9:-1], b"\n", PING, token(), delta(), PING)
    assert (number(body.first), number(body.last)) == (4, 6)


@pytest.mark.parametrize(
    "beat",
    [
        delta(role="assistant", content=""),
        data({"choices": [], "usage": {"total_tokens": 3}}),
        data({"type": "response.in_progress", "response": {"instructions": "x" * 9000}}),
    ],
)
def test_a_repeat_counts_once(beat):
    assert last(beat, beat, PING, beat) == 1
    assert last(token(), beat, beat, beat) == (1 if b"role" in beat else 2)


def test_changed_usage_counts():
    beats = [data({"choices": [], "usage": {"total_tokens": n}}) for n in (1, 1, 2, 2)]
    assert last(*beats) == 3


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ({"model": "m", "response": "", "done": False}, False),
        ({"model": "m", "response": "a", "done": False}, True),
        ({"model": "m", "response": "", "thinking": "a", "done": False}, True),
        ({"model": "m", "response": "", "done": True}, True),
        ({"model": "m", "message": {"content": ""}, "done": False}, False),
        ({"status": "pulling", "completed": 5}, True),
        ({"type": "ping"}, False),
    ],
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_ndjson(line, counts, line_end):
    chunks = [line_end, json.dumps(line).encode() + line_end, b"  " + line_end]
    assert last(*chunks, content_type=NDJSON) == (2 if counts else None)


@pytest.mark.parametrize("content_type", ["application/json", "application/problem+json", ""])
def test_white_space_is_padding_only_before_a_json_document(content_type):
    assert last(b"\xef", b"\xbb\xbf\n", b" \r\n\t", content_type=content_type) is None
    assert last(b" ", b"{", b" ", content_type=content_type) == 3


def test_a_body_without_a_type_is_sse_if_it_starts_like_it():
    assert last(b"\nev", b"ent: ping\n\n", PING, content_type="") is None
    assert last(b"da", token()[2:], PING, content_type="") == 2
    assert last(b"da", b"ngerous", b" ", content_type="") == 3


@pytest.mark.parametrize("content_type", ["Text/Event-Stream", " text/event-stream ; charset=x"])
def test_the_spelling_of_the_type_does_not_matter(content_type):
    assert last(token(), PING, content_type=content_type) == 1


def test_in_other_bodies_every_byte_counts():
    assert last(b" ", PING, content_type="text/plain") == 2


def test_a_large_frame_is_progress_while_it_arrives():
    start = b'data: {"choices": [{"delta": {"content": "'
    assert last(start, b"x" * 3000) is None
    assert last(start, b"x" * 3000, b"x" * 3000, b"x") == 4
    assert last(start, b"x" * 6000 + b'"}}]}\n', b": comment\n", b": comment") == 2
    assert last(b'{"a": "', b"x" * 6000, content_type=NDJSON) == 2
    assert last(b" " * 6000, b" " * 6000, content_type=NDJSON) is None


@pytest.mark.parametrize("start", [b"event: ping\ndata: ", b'data: {"type": "ping", "x": "', b":"])
@pytest.mark.parametrize("size", [9000, FRAME_LIMIT + 9])
def test_a_large_ping_is_not(start, size):
    assert last(start, b"x" * size, b"x") is None
    assert last(start, b"x" * size, b'"}\n\n') is None


def test_the_hook_overrides_defers_or_fails_safe():
    def hook(frame):
        return {"yes": True, "no": False, None: None}[frame.event]

    assert last(b"event: yes\ndata: {}\n\n", hook=hook) == 1
    assert last(b"event: no\n" + token(), hook=hook) is None
    assert last(token(), delta(), PING, hook=hook) == 1
    assert last(b"event: ping\ndata: {}\n\n", hook=hook) == 1


def test_the_hook_sees_the_name_and_the_joined_data():
    seen = []
    watch(b"event: e\r\ndata: a\r\ndata:b\r\n\r\n", hook=seen.append)
    assert seen == [Frame("e", b"a\nb")]


@pytest.mark.parametrize(
    ("path", "frame", "complete"),
    [
        ("/v1/chat/completions", DONE, True),
        ("/v1/completions/", DONE, True),
        ("/v1/messages", data({"type": "message_stop"}), True),
        ("/v1/responses", b"event: response.failed\ndata: {}x\n\n", True),
        ("/v1/responses", data({"type": "response.completed", "x": "x" * 300_000}), True),
        ("/v1/other", DONE, False),
        ("/v1/chat/completions", token("[DONE]"), False),
        ("/v1/messages", data({"type": "x", "text": "message_stop"}), False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_which_frames_complete_an_answer(path, frame, complete):
    assert watch(token(), frame, PING, path=path).complete is complete


def test_an_answer_is_not_complete_in_the_middle_of_a_frame():
    assert not watch(token(), DONE, b"data: mo", path="/completions").complete


def zlib_parts(wbits):
    state = zlib.compressobj(wbits=wbits)
    return lambda part: state.compress(part) + state.flush(zlib.Z_SYNC_FLUSH)


def brotli_parts():
    state = brotli.Compressor(quality=4)
    return lambda part: state.process(part) + state.flush()


def zstd_parts():
    state = zstandard.ZstdCompressor().compressobj()
    return lambda part: state.compress(part) + state.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)


ENCODERS = {
    "gzip": ("gzip", gzipper),
    "gzip members": (" GZip", lambda: gzip.compress),
    "deflate": ("deflate", lambda: zlib_parts(15)),
    "bare deflate": ("identity, deflate", lambda: zlib_parts(-15)),
    "br": ("br", brotli_parts),
    "zstd": ("zstd", zstd_parts),
    "zstd frames": ("zstd", lambda: zstandard.compress),
}


@pytest.fixture(params=["standard library", "zstandard"])
def zstd_package(request, monkeypatch):
    if request.param == "zstandard":
        real = decoding._installed
        hidden = lambda *names: None if "backports.zstd" in names else real(*names)  # noqa: E731
        monkeypatch.setattr(decoding, "_installed", hidden)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_compressed_body_is_judged_by_what_it_holds(name, zstd_package):
    encoding, make = ENCODERS[name]
    parts = list(map(make(), [PING, PING * 20_000 + token(), delta(), PING]))
    assert last(*parts, encoding=encoding) == 2
    single_bytes = [bytes([byte]) for byte in b"".join(parts)]
    assert len(parts[0]) < last(*single_bytes, encoding=encoding) <= len(parts[0] + parts[1])


@pytest.mark.parametrize("name", ENCODERS)
def test_after_a_bomb_every_byte_counts(name, zstd_package):
    encoding, make = ENCODERS[name]
    encode = make()
    bomb = encode(b":" * (body_progress.INFLATED_LIMIT + 200_000))
    assert last(bomb, encode(PING), encoding=encoding) == 2


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "compress", "gzip, br"])
def test_what_cannot_be_inflated_counts_byte_by_byte(encoding):
    assert last(b"\xff" * 64, PING, encoding=encoding) == 2


@pytest.mark.parametrize(("extra", "stamp"), [(0, None), (1, 2)])
def test_a_compressed_chunk_may_hold_only_so_many_lines(extra, stamp):
    encode = gzipper()
    flood = encode(PING * (body_progress.LINES_LIMIT // 2 + extra))
    assert last(flood, encode(PING), encoding="gzip") == stamp
