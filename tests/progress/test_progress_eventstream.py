"""Bedrock's binary frames."""

import functools
import struct
import tracemalloc
import zlib

import pytest
from support.progress import CONVERSE, INVOKE, flags, make_progress, number, speaker, watch

from httpx_liveness import Frame
from httpx_liveness._progress.eventstream import MEDIA
from httpx_liveness._progress.framing import FRAME_LIMIT
from httpx_liveness.testing._dialects import binary_message

follow = functools.partial(watch, path=INVOKE, content_type=MEDIA)
converse, wrap = speaker(CONVERSE), speaker(INVOKE).frame


def prelude(length, headers):
    lengths = struct.pack(">II", length, headers)
    return lengths + struct.pack(">I", zlib.crc32(lengths))


def message(headers, payload):
    return prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload + b"crc!"


def test_the_hook_sees_events_by_name_and_chunks_unwrapped():
    seen = []
    follow(converse.opening(), wrap({"a": 1}), hook=seen.append)
    assert seen == [
        Frame("messageStart", b'{"role": "assistant"}'),
        Frame(None, b'{"a": 1}'),
    ]


def test_amazons_own_models_wrap_the_frames_of_converse():
    start = wrap({"messageStart": {"role": "assistant"}})
    text = wrap({"contentBlockDelta": {"delta": {"text": "a"}}})
    watched = follow(start, text, end=True)
    assert (number(watched.first_output), watched.truncated) == (2, True)
    assert flags(follow(start, text, wrap({"messageStop": {"stopReason": "x"}}))) == {
        "finished",
        "answered",
    }
    assert follow(start, text, wrap({"metadata": {"usage": {}}})).complete


def test_bedrocks_metrics_mark_the_last_frame_of_any_wrapped_dialect():
    for frame in ({"choices": [{"delta": {"content": "a"}}]}, {"generation": "a"}):
        assert not follow(wrap(frame)).complete
        assert follow(wrap(frame), wrap(frame | {"amazon-bedrock-invocationMetrics": {}})).complete


@pytest.mark.parametrize(
    "frame",
    [
        binary_message("modelStreamErrorException", {}),
        message(b"\x01a\x00\x01b\x04four\x01c\x06\x00\x01x\x0d:message-type\x07\x00\x05error", b""),
    ],
)
def test_exceptions_and_errors_are_error_frames(frame):
    assert flags(follow(converse.opening(), frame, end=True)) == {"error"}


@pytest.mark.parametrize("payload", [{"bytes": "a"}, {"bytes": 1}, {"bytes": "é"}, {"other": 1}])
def test_a_chunk_that_cannot_be_unwrapped_is_progress(payload):
    assert number(follow(binary_message("chunk", payload), converse.ping).last) == 1


@pytest.mark.parametrize("damage", [b"\x00" * 12, prelude(15, 0), prelude(99, 90)])
def test_after_a_damaged_prelude_every_byte_counts(damage):
    watched = follow(converse.token("a"), converse.ending("a"), damage, converse.ping, end=True)
    assert number(watched.last) == 4
    assert flags(watched) <= {"answered"}


def test_frames_after_one_too_large_to_keep_are_found():
    large = converse.token("x" * 2 * FRAME_LIMIT)
    watched = make_progress(MEDIA, path=CONVERSE)
    for stamp, chunk in enumerate([large[:5], large[5:9000], large[9000:], converse.ending("")]):
        watched.add((stamp, 0), chunk)
    assert (number(watched.first_output), watched.complete) == (1, True)


@pytest.mark.parametrize("headers", [0, 2**31])
def test_a_lying_length_takes_bounded_memory(headers):
    watched = follow(converse.token("a"), prelude(2**32 - 1, headers))
    tracemalloc.start()
    try:
        for _ in range(200):
            watched.add((3, 0), bytes(65536))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    watched.end()
    assert peak < 1_500_000
    assert (number(watched.last), watched.truncated) == (3, headers == 0)
