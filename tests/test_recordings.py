"""Labelled frames and recorded bodies from a folder beside the project, which is not part of it."""

import json

import pytest
from support.bodies import sends
from support.checks import ROOT

from httpx_liveness._progress.meter import Meter, media_type

SHARED = ROOT.parent / "shared"
pytestmark = pytest.mark.skipif(
    not (SHARED / "frames.json").exists(), reason="the recordings (../shared) are not here"
)


def recordings():
    for entry in json.loads((SHARED / "streams/index.json").read_bytes()):
        yield entry, (SHARED / "streams" / entry["file"]).read_bytes()


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_every_frame_is_judged_as_labelled(size):
    for case in json.loads((SHARED / "frames.json").read_bytes()):
        meter = Meter(media_type(case["content_type"] or ""), [])
        for part in ("after", "frame"):
            text = (case[part] or "").encode()
            for start in range(0, len(text), size):
                meter.add(part, text[start : start + size])
        meter.catch_up()
        assert (meter.last == "frame") is case["progress"], case["name"]


def test_every_body_passes_through_in_the_same_chunks(serve, connect):
    client, current = connect(), []
    server = serve(lambda peer: current[-1](peer), lifetime=100)
    for entry, body in recordings():
        parts = [body[start : start + 1500] for start in range(0, len(body), 1500)]
        current.append(sends(*parts, content_type=entry["content_type"]))
        response = client.fetch(server.url, raw=True)
        assert response.body == body, entry["file"]
        assert max(map(len, response.chunks)) <= 1500
        assert client.transport.status().state == "completed"


def test_every_body_makes_progress_and_none_is_complete_before_its_last_frame():
    paths = {"openai-chat": "/completions", "anthropic-messages": "/messages"}
    for entry, body in recordings():
        path = paths.get(entry["dialect"], "/responses")
        meter = Meter(media_type(entry["content_type"] or ""), [], path)
        for line in body.splitlines(keepends=True):
            assert not (meter.complete and b'"delta"' in line), entry["file"]
            meter.add(1, line)
            meter.catch_up()
        assert meter.last, entry["file"]
