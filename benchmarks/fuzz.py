"""Fuzzes all that reads a body: `python -m benchmarks.fuzz -max_total_time=60`.

An input picks a body type, a path, an encoding and a chunk size. `BodyProgress` must not raise, and
must reach the same verdict however the body is split or compressed. Small chunks are judged one by
one, so that also compares skipping frames with reading them all. Other arguments go to libFuzzer.
"""

import json
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import brotli
import zstandard

with atheris.instrument_imports(include=["httpx_liveness._progress"]):
    from httpx_liveness._progress import eventstream, rules
    from httpx_liveness._progress.body_progress import BodyProgress
    from httpx_liveness._progress.dialects import recognise

from httpx_liveness.testing import _dialects

MEDIA = ("text/event-stream", "application/x-ndjson", "application/json", "", eventstream.MEDIA)
PATHS = ("/completions", "/messages", "/model/m/invoke", "/api/pull")
COMPRESSORS = {
    "gzip": lambda body: (state := zlib.compressobj(wbits=31)).compress(body) + state.flush(),
    "deflate": zlib.compress,
    "br": lambda body: brotli.compress(body, quality=1),
    "zstd": zstandard.compress,
}
SEEDS = [
    b": ping\r\n\r\nid: 1\rretry: 5\r\rdata\n\n\xef\xbb\xbf",
    b'event: response.in_progress\ndata: {"usage": {"a": [1]}, "choices": []}\n\n' * 2,
    b'data: {"usage": {"a": [1]}, "choices": [{"role": "x"}]}\n\n' * 2,
    b'data: {"jsonrpc": "2.0", "method": "ping", "x": "' + b"x" * rules.HEAD + b'"}\n\n',
    b'data: {"choices": [{"index": 1, "delta": {"content": " "}, "finish_reason": "x"}]}\n\n',
    b'{"id": [1], "error": {"type": "error"}}',
    b"data: " + b"[" * 2000 + b"\n\n",
    b" \n" + json.dumps({"a": 1}).encode(),
    *(COMPRESSORS[name](b"data: x\n\n" * 99) for name in COMPRESSORS),
]


def verdict(media, codings, path, body, size):
    call = recognise("POST", path, "")
    watched = BodyProgress(media, codings, path, dialect=call and call.dialect, repeat_limit=2)
    for start in range(0, len(body), size):
        watched.add((min(start + size, len(body)), 0), body[start : start + size])
        if size % 2:
            watched.catch_up()
    watched.end()
    stamps = (watched.first, watched.first_output, watched.last)
    flags = (watched.complete, watched.finished, watched.answered, watched.truncated)
    blocks = (watched.has_good_output, watched.ends_in_tool_call, watched.is_thinking)
    return *map(bool, stamps), *flags, *blocks, watched.error


def with_sound_preludes(body):
    """Mutation would never find a prelude's CRC, and so never get past the first."""
    body, at = bytearray(body), 0
    while at + 12 <= len(body):
        struct.pack_into(">I", body, at + 8, zlib.crc32(body[at : at + 8]))
        at += max(12, *struct.unpack_from(">I", body, at))
    return bytes(body)


def check(data):
    if len(data) < 4:
        return
    media, size, body = MEDIA[data[0] % len(MEDIA)], data[2] + 1, data[3:]
    path, coding = PATHS[data[1] % 4], list(COMPRESSORS)[data[1] // 64]
    if media == eventstream.MEDIA and data[0] < 128:
        body = with_sound_preludes(body)
    whole = verdict(media, [], path, body, len(body))
    assert whole == verdict(media, [], path, body, size)
    assert whole == verdict(media, [coding], path, COMPRESSORS[coding](body), size)
    verdict(media, [coding], path, body, size)  # As if the input were itself compressed.
    for method in ("GET", "POST"):
        recognise(method, *body[:200].decode("latin-1").partition("?")[::2])


def main():
    seeds = [(media, seed) for seed in SEEDS for media in range(len(MEDIA))]
    for kind in dict.fromkeys(_dialects.BY_SUFFIX.values()):
        say = kind("m")
        media = MEDIA.index(say.content_type) if say.content_type in MEDIA else 1
        tokens = b"".join(map(say.token, "abbb \n"))
        parts = (say.opening(), tokens, say.token(""), say.ping, say.ending("a"))
        seeds += [(media, seed) for seed in (*parts, b"".join(parts), b"".join(parts[::-1]))]
    with tempfile.TemporaryDirectory() as corpus:
        for number, (media, seed) in enumerate(seeds):
            for choice in (0, 65, 130, 195):
                Path(corpus, f"{number}-{choice}").write_bytes(bytes([media, choice, 6]) + seed)
        atheris.Setup(
            [*sys.argv, "-max_len=10000", "-timeout=5", "-rss_limit_mb=512", corpus], check
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
