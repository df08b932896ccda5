"""Fuzzes the framing, the rules and the inflaters: `python -m benchmarks.fuzz -max_total_time=60`.

An input picks a body type, an encoding and a chunk size. The meter must not raise, and must reach
the same verdict however the body is split or compressed. Other arguments go to libFuzzer.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import brotli
import zstandard

with atheris.instrument_imports(include=["httpx_liveness._progress"]):
    from httpx_liveness._progress import rules
    from httpx_liveness._progress.meter import Meter

from httpx_liveness.testing import _dialects

MEDIA = ("text/event-stream", "application/x-ndjson", "application/json", "")
PATHS = ("/completions", "/messages", "/responses")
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
    b"data: " + b"[" * 2000 + b"\n\n",
    b" \n" + json.dumps({"a": 1}).encode(),
    *(COMPRESSORS[name](b"data: x\n\n" * 99) for name in COMPRESSORS),
]


def verdict(media, codings, path, body, size):
    meter = Meter(media, codings, path)
    for start in range(0, len(body), size):
        meter.add(min(start + size, len(body)), body[start : start + size])
        if size % 2:
            meter.catch_up()
    meter.catch_up()
    return meter.last, meter.complete, meter.answered


def check(data):
    if len(data) < 3:
        return
    media, path, size, body = MEDIA[data[0] % 4], PATHS[data[0] % 3], data[1] + 1, data[2:]
    coding = list(COMPRESSORS)[data[0] // 64]
    last, *flags = verdict(media, [], path, body, len(body))
    split_last, *split_flags = verdict(media, [], path, body, size)
    packed_last, *packed_flags = verdict(media, [coding], path, COMPRESSORS[coding](body), size)
    assert flags == split_flags == packed_flags
    assert bool(last) == bool(split_last) == bool(packed_last)
    verdict(media, [coding], path, body, size)  # As if the input were itself compressed.


def main():
    for kind in _dialects._BY_SUFFIX.values():
        dialect = kind("m")
        parts = (dialect.opening(), dialect.token(""), dialect.ping, dialect.ending("a"))
        SEEDS.extend([*parts, b"".join(parts)])
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            for choice in (0, 1, 3, 132, 200):
                Path(corpus, f"{number}-{choice}").write_bytes(bytes([choice, 6]) + seed)
        atheris.Setup(
            [*sys.argv, "-max_len=10000", "-timeout=5", "-rss_limit_mb=512", corpus], check
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
