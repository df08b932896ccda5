import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bodies import DONE, PING, SSE, data, delta, gzipper, token

from httpx_liveness._progress.meter import Meter

PIECES = [
    *(PING, DONE, token(), delta(), delta(role="assistant"), token("x" * 5000)),
    *(data({"choices": [], "usage": {"n": n}}) for n in (1, 2)),
    data({"choices": [], "padding": "x" * 5000}),
    data({"type": "response.in_progress"}),
    *(b"\n", b"\r", b"\r\n", b":", b" ", b"data", b"data:", b"event: ping\n", b"event: x\n"),
    *(b"\xef\xbb\xbf", b"{}", b'{"response": "", "done": false}\n', b"x" * 4090),
]
bodies = st.lists(st.sampled_from(PIECES) | st.binary(max_size=6), max_size=25).map(b"".join)
media_types = st.sampled_from([SSE, SSE, "application/x-ndjson", "application/json", ""])


def verdict(media, body, cuts, settle_each):
    """Each chunk is stamped with the offset of its end."""
    meter = Meter(media, [], "/completions")
    for start, end in itertools.pairwise([0, *cuts]):
        meter.add(end, body[start:end])
        if settle_each:
            meter.catch_up()
    meter.catch_up()
    return meter.first, meter.last, meter.complete, meter.answered, meter.between_frames


@given(media_types, bodies.filter(bool), st.booleans(), st.data())
def test_the_verdict_does_not_depend_on_where_the_chunks_split(media, body, settle_each, draws):
    cuts = sorted({*draws.draw(st.lists(st.integers(1, len(body)))), len(body)})
    _, last, *flags = verdict(media, body, range(1, len(body) + 1), False)
    _, split_last, *split_flags = verdict(media, body, cuts, settle_each)
    assert split_flags == flags
    assert split_last == (last and next(cut for cut in cuts if cut >= last))


@given(
    media_types,
    st.sampled_from([[], ["gzip"], ["deflate"], ["br"], ["zstd"]]),
    st.lists((st.binary(min_size=1) | st.sampled_from(PIECES)), max_size=20),
)
def test_no_bytes_make_it_raise(media, codings, chunks):
    meter = Meter(media, codings, "/messages")
    for stamp, chunk in enumerate(chunks, 1):
        meter.add(stamp, chunk)
    assert meter.catch_up()
    assert meter.last is None or 1 <= meter.first <= meter.last <= len(chunks)


def held_after(media, codings, chunks):
    meter = Meter(media, codings)
    tracemalloc.start()
    try:
        for chunk in chunks:
            meter.add(1, chunk)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("media", [SSE, "application/x-ndjson", ""])
@given(start=st.sampled_from(PIECES), unit=st.sampled_from(PIECES))
def test_what_it_holds_is_bounded(media, start, unit):
    chunk = unit * (100_000 // len(unit))
    meter = Meter(media, [])
    for part in (start, *[chunk] * 8):
        meter.add(1, part)
    framer = meter._judge and meter._judge.framer
    held = [meter._start, *meter._tail[1::2]]
    held += [v for v in (vars(framer).values() if framer else ()) if hasattr(v, "__len__")]
    assert sum(map(len, held)) < 600_000


def test_a_compressed_frame_without_end_is_not_kept():
    encode = gzipper()
    chunks = [encode(b"data: "), *(encode(b"x" * 1_000_000) for _ in range(20))]
    assert held_after(SSE, ["gzip"], chunks) < 1_000_000
