import itertools
import json
import math
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bodies import DONE, PING, SSE, data, delta, gzipper, token
from support.progress import (
    CHAT,
    CONVERSE,
    INVOKE,
    STREAM_PATHS,
    flags,
    make_progress,
    notable,
    number,
    speaker,
)

from httpx_liveness._progress import rules
from httpx_liveness._progress.answer import Answer
from httpx_liveness._progress.bodies import framer_for
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._progress.dialects import DIALECTS, recognise

PIECES = [
    *(PING, DONE, token(), delta(), delta(role="assistant"), token("x" * 5000)),
    *(data({"choices": [], "usage": {"n": n}}) for n in (1, 2)),
    data({"choices": [], "padding": "x" * 5000}),
    data({"type": "response.in_progress"}),
    *(data({"choices": [{"index": n, "finish_reason": "stop"}]}) for n in (0, 1)),
    *(b"\n", b"\r", b"\r\n", b":", b" ", b"data", b"data:", b"event: ping\n", b"event: x\n"),
    *(b"\xef\xbb\xbf", b"{}", b'{"response": "", "done": false}\n', b"x" * 4090),
]
bodies = st.lists(st.sampled_from(PIECES) | st.binary(max_size=6), max_size=25).map(b"".join)
media_types = st.sampled_from(
    [SSE, SSE, "application/x-ndjson", "application/json", "text/plain", ""]
)
paths = st.sampled_from(["", CHAT, CHAT, "/v1/responses"])


def verdict(media, path, body, cuts, catch_up_each):
    """Each chunk is stamped with the offset of its end."""
    watched = make_progress(media, path=path, repeat_limit=2)
    for start, end in itertools.pairwise([0, *cuts]):
        watched.add((end, 0), body[start:end])
        if catch_up_each:
            watched.catch_up()
    watched.catch_up()
    before = flags(watched), bool(watched.first), bool(watched.first_output)
    last = number(watched.last)
    watched.end()
    return last, before, flags(watched)


def check_splits(media, path, body, catch_up_each, draws):
    cuts = sorted({*draws.draw(st.lists(st.integers(1, len(body)))), len(body)})
    last, *rest = verdict(media, path, body, range(1, len(body) + 1), False)
    split_last, *split_rest = verdict(media, path, body, cuts, catch_up_each)
    assert split_rest == rest
    assert split_last == (last and next(cut for cut in cuts if cut >= last))


@given(media_types, paths, bodies.filter(bool), st.booleans(), st.data())
def test_the_verdict_does_not_depend_on_where_the_chunks_split(media, path, body, each, draws):
    check_splits(media, path, body, each, draws)


MORE_FRAMES = {
    CHAT: [
        {"choices": [{"delta": {"reasoning_content": "r"}}]},
        {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "a"}}]}}]},
        {"choices": [{"delta": {}, "finish_reason": "error"}]},
        {"type": "done"},
    ],
    "/v1/responses": [
        {"type": "response.reasoning_text.delta", "delta": "r"},
        {"type": "response.function_call_arguments.delta", "delta": "a"},
        {"type": "response.output_item.added", "item": {"type": "compaction"}},
        {"type": "response.output_item.done", "item": {"type": "function_call"}},
        {"type": "response.failed", "response": {}},
    ],
    "/v1/messages": [
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "r"}},
        {"type": "content_block_start", "content_block": {"type": "tool_use"}},
        {"type": "content_block_stop"},
    ],
}


def frames_of(path):
    say = speaker(path)
    frames = [say.token(text) for text in ("a", "a", "b", " ", "\n", "")]
    frames += [say.opening(), say.finish(), say.last(""), say.ping, say.comment]
    frames += [say.frame({"vendor": {"n": 1}}), say.frame({"error": {"code": 1}})]
    if path not in (CONVERSE, INVOKE):
        frames += [say.frame(document) for document in MORE_FRAMES.get(path, ())]
    if path == CHAT:
        frames += [data({"choices": [], "usage": {"n": n}}) for n in (1, 2)]
        frames += [frame.replace(b'"index": 0', b'"index": 1') for frame in frames[:8]]
    return list(filter(None, frames))


@given(st.sampled_from([CONVERSE, INVOKE]), st.booleans(), st.data())
def test_nor_does_that_on_binary_frames(path, each, draws):
    pieces = st.sampled_from([*frames_of(path), speaker(path).token("x" * 4200), b"\0", b"\0" * 12])
    body = b"".join(draws.draw(st.lists(pieces, min_size=1, max_size=8)))
    check_splits(speaker(path).content_type, path, body, each, draws)


def public(answer):
    fields = {name: value for name, value in vars(answer).items() if not name.startswith("_")}
    return fields, answer.finished, answer.answered


class Eager:
    """The reference: it reads every frame, in order, as it comes."""

    def __init__(self, path, repeat_limit):
        self.framer = framer_for(speaker(path).content_type, True)()
        self.answer = Answer(recognise("POST", path, "").dialect, repeat_limit)
        self.progress, self.since_output, self.last_output = [], [], None

    def add(self, stamp, chunk):
        for frame in filter(None, map(self.framer.parse, self.framer.take(chunk)[0])):
            if (reading := rules.read(frame)) and self.answer.take(reading):
                self.progress.append(stamp)
                self.since_output += [stamp] * self.answer.has_output
                self.last_output = stamp if self.answer.is_output(reading) else self.last_output


@pytest.mark.parametrize("path", STREAM_PATHS)
@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from([1, 2, 4, math.inf]))
def test_reading_lazily_gives_what_reading_every_frame_gives(path, random, repeat_limit):
    watched = make_progress(speaker(path).content_type, path=path, repeat_limit=repeat_limit)
    eager, reading = Eager(path, repeat_limit), 0.0
    frames = random.sample(frames_of(path), random.randint(2, 8))
    for time in range(60):
        reading += random.choice([0] * 20 + [0.25, 0.75, 1, 3, 9])
        frame = random.choice(frames)
        watched.add((time, reading), frame)
        eager.add((time, reading), frame)
        if random.random() < 0.1 or time == 59:
            watched.catch_up()
            progress, output = eager.progress or [None], eager.since_output
            assert (watched.first, watched.last) == (progress[0], progress[-1])
            assert watched.first_output == next(iter(output), None)
            assert watched.last_output == eager.last_output
            gaps = [b[1] - a[1] for a, b in itertools.pairwise(output)]
            assert watched.longest_idle == max([gap for gap in gaps if gap >= 1], default=0)
            assert not progress[0] or public(watched._judge.answer) == public(eager.answer)


@pytest.mark.parametrize("path", STREAM_PATHS)
@settings(max_examples=25)
@given(st.randoms(use_true_random=True), st.booleans())
def test_looking_only_at_notable_frames_misses_nothing(path, random, is_compressed):
    options = {"path": path, "encoding": "gzip" * is_compressed}
    lazy, eager = (make_progress(speaker(path).content_type, **options) for _ in range(2))
    body = b"".join(random.choices(random.sample(frames_of(path), 6), k=15))
    if path not in (CONVERSE, INVOKE):
        body = body.replace(b'": ', random.choice([b'":', b'": ', b'" :\t ']))
        body = body.replace(b"\n", random.choice([b"\n", b"\r\n"]))
    encode, start = gzipper() if is_compressed else bytes, 0
    while chunk := body[start : (start := start + random.choice([1, 5, 40, 150, 600]))]:
        chunk = encode(chunk)
        for watched in (lazy, eager):
            watched.add((1, 1), chunk)
        if random.random() < 0.05:  # As the supervisor may.
            lazy.catch_up()
        lazy.catch_up_if_notable(for_text=True)
        eager.catch_up()
        assert notable(lazy) == notable(eager)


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
    assert not (watched.has_unknown_shape and watched.is_document), notable(watched)
    assert watched.last is None or 1 <= number(watched.first) <= number(watched.last) <= len(chunks)


NAMES = [name for row in DIALECTS for names in row.frames.values() for name in names]
KEYS = [
    *("type", "choices", "candidates", "delta", "item", "content", "parts", "text", "error"),
    *("code", "response", "interaction", "status", "errors", "finish_reason", "done", "message"),
]
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "failed", "error"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(
    st.sampled_from([*NAMES, "response.output_item.done", *[""] * 20]),
    st.dictionaries(st.sampled_from(KEYS), values, max_size=4),
)
def test_a_frame_with_fields_of_any_type_can_be_read(name, document):
    reading = rules.read(rules.Frame(name or None, json.dumps(document).encode()))
    assert not (reading and reading.written and not reading.progress)


def held_after(media, codings, chunks):
    watched = BodyProgress(media, codings)
    tracemalloc.start()
    try:
        for chunk in chunks:
            watched.add((1, 1), chunk)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("media", [SSE, "application/x-ndjson", ""])
@given(start=st.sampled_from(PIECES), unit=st.sampled_from(PIECES))
def test_what_it_holds_is_bounded(media, start, unit):
    chunk = unit * (100_000 // len(unit))
    watched = BodyProgress(media, [])
    for part in (start, *[chunk] * 8):
        watched.add((1, 1), part)
    framer = watched._judge and watched._judge.framer
    held = [watched._start, *watched._tail[2::2]]
    held += [v for v in (vars(framer).values() if framer else ()) if hasattr(v, "__len__")]
    assert sum(map(len, held)) < 600_000


def test_a_compressed_frame_without_end_is_not_kept():
    encode = gzipper()
    chunks = [encode(b"data: "), *(encode(b"x" * 1_000_000) for _ in range(20))]
    assert held_after(SSE, ["gzip"], chunks) < 1_000_000
