"""Fuzzes all that reads a body: `python -m benchmarks.fuzz -max_total_time=60`.

An input picks a body type, a path, an encoding and a chunk size. `BodyProgress` must not raise, and
must reach the same verdict however the body is split or compressed. The same bytes are also read
as a request. Other arguments go to libFuzzer.
"""

import json
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import brotli
import httpx
import zstandard

with atheris.instrument_imports(include=["httpx_liveness._progress", "httpx_liveness._request"]):
    from httpx_liveness._progress import eventstream
    from httpx_liveness._progress.body_progress import BodyProgress
    from httpx_liveness._progress.json_values import HEAD
    from httpx_liveness._request.body import RequestBody
    from httpx_liveness._request.endpoints import find_endpoint
    from httpx_liveness._request.info import describe_request
    from httpx_liveness._request.repeatable import why_unrepeatable

from httpx_liveness.testing import _dialects

MEDIA = ("text/event-stream", "application/x-ndjson", "application/json", "", eventstream.MEDIA)
PATHS = ("/completions", "/messages", "/model/m/invoke", "/api/pull")
STAMPS = 3
REQUEST = httpx.Request("POST", "https://api.test/v1/chat/completions")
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
    b'data: {"jsonrpc": "2.0", "method": "ping", "x": "' + b"x" * HEAD + b'"}\n\n',
    b'data: {"choices": [{"index": 1, "delta": {"content": " "}, "finish_reason": "x"}]}\n\n',
    b'{"n": 2, "input": [{"tools": [{"type": "shell"}]}], "tools": [{"systemTool": {"a": 1}}]}',
    b'{"id": [1], "error": {"type": "error"}}',
    b'event: a\ndata: {}\nevent: b\ndata: {"choices": []}\ndata: [DONE]\n\nerror: {"code": 1}\n\n',
    b"data: " + b"[" * 2000 + b"\n\n",
    b" \n" + json.dumps({"a": 1}).encode(),
    *(COMPRESSORS[name](b"data: x\n\n" * 99) for name in COMPRESSORS),
]


def verdict(media, codings, path, body, size):
    call = find_endpoint("POST", path, "stream=true", {}, None)
    watched = BodyProgress(media, codings, path, dialect=call and call.dialect, repeat_limit=2)
    for start in range(0, len(body), size):
        watched.add((min(start + size, len(body)), 0), body[start : start + size])
    watched.end()
    stamps = (watched.first, watched.first_output, watched.last)
    flags = (watched.complete, watched.finished, watched.answered, watched.truncated)
    blocks = (watched.ends_in_tool_call, watched.is_thinking, watched.is_misleading)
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
    # A large frame that comes in pieces is progress while it arrives, whatever it proves to be.
    compared = slice(0 if len(body) <= HEAD else STAMPS, None)
    whole = verdict(media, [], path, body, len(body))[compared]
    assert whole == verdict(media, [], path, body, size)[compared]
    assert whole == verdict(media, [coding], path, COMPRESSORS[coding](body), size)[compared]
    verdict(media, [coding], path, body, size)  # As if the input were itself compressed.
    request_body = RequestBody(body)
    why_unrepeatable(describe_request(REQUEST, {}, request_body), request_body)


def main():
    seeds = [(media, seed) for seed in SEEDS for media in range(len(MEDIA))]
    for kind in dict.fromkeys(_dialects.BY_SUFFIX.values()):
        say = kind("m")
        media = MEDIA.index(say.content_type) if say.content_type in MEDIA else 1
        tokens = b"".join(map(say.token, "abbb \n"))
        parts = (say.opening(), tokens, say.token(""), say.ping, say.ending("a"))
        seeds.append((MEDIA.index("application/json"), json.dumps(say.whole("a")).encode()))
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
