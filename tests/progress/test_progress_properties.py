import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bodies import DONE, PING, SSE, data, delta, gzipper, token
from support.progress import (
    CHAT,
    CONVERSE,
    INVOKE,
    flags,
    make_progress,
    number,
    speaker,
    watch,
)

from httpx_liveness._progress.body_progress import BodyProgress

PIECES = [
    *(PING, DONE, token(), delta(), delta(role="assistant"), token("x" * 5000)),
    *(data({"choices": [], "usage": {"n": n}}) for n in (1, 2)),
    data({"choices": [], "padding": "x" * 5000}),
    data({"type": "response.in_progress"}),
    *(data({"choices": [{"index": n, "finish_reason": "stop"}]}) for n in (0, 1)),
    *(b"\n", b"\r", b"\r\n", b":", b" ", b"data", b"data:", b"event: ping\n", b"event: x\n"),
    *(b"\xef\xbb\xbf", b"{}", b'{"response": "", "done": false}\n', b"x" * 4090),
    *(token()[:-1], DONE[:-1], b"error: x\n"),
]
bodies = st.lists(st.sampled_from(PIECES) | st.binary(max_size=6), max_size=25).map(b"".join)
media_types = st.sampled_from(
    [SSE, SSE, "application/x-ndjson", "application/json", "text/plain", ""]
)
paths = st.sampled_from(["", CHAT, CHAT, "/v1/responses"])


def verdict(media, path, body, cuts):
    """Each chunk is stamped with the offset of its end."""
    watched = make_progress(media, path=path, repeat_limit=2)
    for start, end in itertools.pairwise([0, *cuts]):
        watched.add((end, 0), body[start:end])
    before = flags(watched), bool(watched.first), bool(watched.first_output)
    last = number(watched.last)
    watched.end()
    return last, before, flags(watched), watched.is_misleading


def check_splits(media, path, body, draws):
    cuts = sorted({*draws.draw(st.lists(st.integers(1, len(body)))), len(body)})
    last, *rest = verdict(media, path, body, range(1, len(body) + 1))
    split_last, *split_rest = verdict(media, path, body, cuts)
    assert split_rest == rest
    assert split_last == (last and next(cut for cut in cuts if cut >= last))


@given(media_types, paths, bodies.filter(bool), st.data())
def test_the_verdict_does_not_depend_on_where_the_chunks_split(media, path, body, draws):
    check_splits(media, path, body, draws)


@pytest.mark.parametrize("path", ["", CHAT])
def test_a_large_keep_alive_that_comes_in_pieces_is_no_progress(path):
    padded = data({"choices": [], "padding": "x" * 5000})
    watched = watch(padded[:4500], padded[4500:], path=path)
    assert (watched.last, watched.first_output) == (None, None)


def frames_of(path):
    say = speaker(path)
    frames = [say.token(text) for text in ("a", "a", "b", " ", "\n", "")]
    frames += [say.opening(), say.finish(), say.last(""), say.ping, say.comment]
    frames += [say.frame({"vendor": {"n": 1}}), say.frame({"error": {"code": 1}})]
    return list(filter(None, frames))


@given(st.sampled_from([CONVERSE, INVOKE]), st.data())
def test_nor_does_that_on_binary_frames(path, draws):
    pieces = st.sampled_from([*frames_of(path), speaker(path).token("x" * 4200), b"\0", b"\0" * 12])
    body = b"".join(draws.draw(st.lists(pieces, min_size=1, max_size=8)))
    check_splits(speaker(path).content_type, path, body, draws)


@given(
    media_types,
    st.sampled_from([[], ["gzip"], ["deflate"], ["br"], ["zstd"]]),
    st.lists((st.binary(min_size=1) | st.sampled_from(PIECES)), max_size=20),
)
def test_no_bytes_make_it_raise(media, codings, chunks):
    watched = make_progress(media, *codings, path="/messages")
    for stamp, chunk in enumerate(chunks, 1):
        watched.add((stamp, stamp), chunk)
    watched.end()
    assert not (watched.has_unknown_shape and watched.is_document)
    assert watched.last is None or 1 <= number(watched.first) <= number(watched.last) <= len(chunks)


KEYS = [
    *("type", "choices", "candidates", "delta", "item", "content", "parts", "text", "error"),
    *("code", "response", "interaction", "status", "errors", "finish_reason", "done", "message"),
]
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "failed", "error"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


def held_after(media, codings, chunks):
    watched = BodyProgress(media, codings)
    tracemalloc.start()
    try:
        for chunk in chunks:
            watched.add((1, 1), chunk)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_a_compressed_frame_without_end_is_not_kept():
    encode = gzipper()
    chunks = [encode(b"data: "), *(encode(b"x" * 1_000_000) for _ in range(20))]
    assert held_after(SSE, ["gzip"], chunks) < 1_000_000


NAMES = [
    *("response.output_item.added", "response.output_item.done", "response.failed"),
    *("response.output_text.delta", "response.incomplete", "content_block_start", "message_delta"),
    *("content_block_delta", "step.start", "interaction.completed", "content-delta", "message-end"),
    *("contentBlockDelta", "messageStop", "error"),
]


@given(
    st.sampled_from([*NAMES, *[""] * 10]),
    st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=4),
)
def test_fields_of_any_type_can_be_read(name, document):
    watched = watch(token(), b"event: %b\n" % name.encode() + data(document), path=CHAT)
    assert watched.has_good_output
    whole = watch(json.dumps(document).encode(), path=CHAT, content_type="", end=True)
    assert whole.is_whole_document and not whole.truncated


@pytest.mark.parametrize("media", [SSE, "application/x-ndjson", ""])
@pytest.mark.parametrize("start", [b"", b"data: ", b"event: ", b"{"])
@pytest.mark.parametrize(
    "unit", [b"x", b" ", b"data: %b\n" % (b"x" * 99), b"x" * 99 + b"\n"], ids=len
)
def test_what_it_holds_is_bounded(media, start, unit):
    chunk = unit * (100_000 // len(unit))
    assert held_after(media, [], filter(None, [start, *[chunk] * 10])) < 700_000
