"""Labelled frames and recorded bodies from a folder beside the project, which is not part of it."""

import base64
import itertools
import json
import re

import pytest
from support.bodies import sends
from support.checks import ROOT
from support.progress import (
    CHAT,
    PATHS_OF_UNKNOWN_SHAPES,
    RECORDED_PATHS,
    flags,
    make_progress,
    number,
    watch,
)

from httpx_liveness._progress.provider_errors import ProviderError

SHARED = ROOT.parent / "shared"
pytestmark = pytest.mark.skipif(
    not (SHARED / "frames.json").exists(), reason="the recordings (../shared) are not here"
)

# A second opinion, which parses nothing.
FINISH = re.compile(
    rb'"(finish_reason|finishReason|stop_reason|stopReason|blockReason)": ?"\w|"done": ?true'
    rb'|\[DONE\]|"(response|interaction)\.(completed|incomplete|failed)"|"error": ?\{'
    rb'|"choices": ?\[\].*"usage": ?\{'
)


def recordings():
    for entry in json.loads((SHARED / "streams/index.json").read_bytes()):
        yield entry, (SHARED / "streams" / entry["file"]).read_bytes()


@pytest.mark.parametrize("path", ["", CHAT])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_every_frame_is_judged_as_labelled(size, path):
    for case in json.loads((SHARED / "frames.json").read_bytes()):
        watched = make_progress(case["content_type"] or "", path=path)
        for part in ("after", "frame"):
            text = (case[part] or "").encode()
            for start in range(0, len(text), size):
                watched.add((part, 0), text[start : start + size])
        assert (number(watched.last) == "frame") is case["progress"], case["name"]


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


def options_for(entry):
    path = (RECORDED_PATHS | PATHS_OF_UNKNOWN_SHAPES).get(entry["dialect"], "")
    return {"content_type": entry["content_type"] or "", "path": path}


def frames_in(entry, body):
    """Each frame's bytes, and its text."""
    if "bedrock" not in entry["dialect"]:
        ends = rb"\n" if "ndjson" in entry["dialect"] else rb"\n\r?\n"
        yield from ((f, f) for f in re.findall(rb"(?s).*?%b|.+" % ends, body))
    while "bedrock" in entry["dialect"] and body:
        size = int.from_bytes(body[:4], "big")
        frame, body = body[:size], body[size:]
        wrapped = re.search(rb'"bytes":"(.*?)"', frame)
        yield frame, base64.b64decode(wrapped[1]) if wrapped else frame


def test_every_body_has_output_and_is_whole_however_it_is_split():
    for entry, body in recordings():
        whole = watch(body, end=True, **options_for(entry))
        assert whole.first_output and not (whole.truncated or whole.is_misleading), entry["file"]
        if entry["dialect"] in RECORDED_PATHS and b"event: error" not in body:
            assert whole.finished, entry["file"]
        for size in (1 if len(body) < 5000 else 61, 997):
            watched = make_progress(**options_for(entry))
            for count, start in enumerate(range(0, len(body), size)):
                watched.add((start, count / 100), body[start : start + size])
            watched.end()
            assert flags(watched) == flags(whole), entry["file"]


def test_every_body_is_truncated_if_cut_before_its_finish():
    for entry, body in recordings():
        if entry["dialect"] not in RECORDED_PATHS:
            continue
        before = b""
        for count, (frame, text) in enumerate(frames_in(entry, body)):
            is_finish = FINISH.search(text)
            if count < 4 or count % 25 == 0 or is_finish:
                for cut in (before, before + frame[: len(frame.rstrip()) // 2]):
                    assert watch(cut, end=True, **options_for(entry)).truncated, entry["file"]
            if is_finish:
                break
            before += frame
        assert is_finish, entry["file"]


def test_only_the_bodies_that_end_in_an_error_have_one():
    found = {}
    for entry, body in recordings():
        if error := watch(body, end=True, **options_for(entry)).error:
            found[entry["file"].partition("/")[0]] = error
    assert found == {"groq": ProviderError("tool_use_failed"), "openrouter": ProviderError("400")}


def test_an_answer_that_stops_for_a_tool_ends_in_a_tool_call():
    stops_for_a_tool = re.compile(rb'[rR]eason": ?"(tool_calls|tool_use|TOOL_CALL)"')
    mentions_a_tool = re.compile(rb"(?i)tool.?(use|call)|function.?call|_call\b|approval")
    for entry, body in recordings():
        text = b"".join(text for _, text in frames_in(entry, body))
        watched = watch(body, end=True, **options_for(entry))
        if entry["dialect"] in RECORDED_PATHS and stops_for_a_tool.search(text):
            assert watched.ends_in_tool_call, entry["file"]
        assert mentions_a_tool.search(text) or not watched.ends_in_tool_call, entry["file"]
        assert not watched.is_thinking, entry["file"]


def test_no_body_is_complete_before_its_last_frames():
    for entry, body in recordings():
        watched, states = make_progress(**options_for(entry)), []
        for frame, _ in frames_in(entry, body):
            watched.add((1, 1), frame)
            states.append(watched.complete)
        assert not any(a > b for a, b in itertools.pairwise(states)), entry["file"]
        assert states.count(True) <= 2, entry["file"]
