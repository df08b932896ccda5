"""Rescues of recorded bodies from a folder beside the project, which is not part of it."""

import base64
import json
import random
import re

import pytest
from support.bodies import sends
from support.checks import ROOT
from support.progress import PATHS_OF_UNKNOWN_SHAPES, RECORDED_PATHS

STREAMS = ROOT.parent / "shared/streams"
pytestmark = pytest.mark.skipif(
    not STREAMS.exists(), reason="the recordings (../shared) are not here"
)

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
# A second opinion on where an answer ends, which parses nothing.
FINISH = re.compile(
    rb'"(finish_reason|finishReason|stop_reason|stopReason|blockReason)": ?"\w|"done": ?true'
    rb'|\[DONE\]|"(response|interaction)\.(completed|incomplete|failed)"|"error": ?\{'
)
OVERLOADED = b'"overloaded_error"'


def recordings(paths):
    for entry in json.loads((STREAMS / "index.json").read_bytes()):
        body = (STREAMS / entry["file"]).read_bytes()
        if entry["dialect"] in paths and OVERLOADED not in body:
            yield entry["file"], paths[entry["dialect"]], entry["content_type"], body


def finish_of(body):
    """The offset of the first sign that the answer is over. Bedrock may wrap that in base64."""
    wrapped = re.finditer(rb'"bytes":"(.*?)"', body)
    signs = (found for found in wrapped if FINISH.search(base64.b64decode(found[1])))
    return (FINISH.search(body) or next(signs)).start()


def in_pieces(body, content_type, chance, then="finish"):
    size = chance.randint(200, 4000)
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return sends(*pieces, content_type=content_type, then=then)


@pytest.fixture
def play(serve, make_client):
    """Serves the handlers in turn to one call. Gives its body, and the number of requests."""
    pending, seen = [], []

    def handle(peer):
        seen.append(peer.request)
        pending[min(len(seen), len(pending)) - 1](peer)

    url = serve(handle, lifetime=110).url

    def play(client, path, *handlers):
        pending[:], seen[:] = handlers, []
        return client.fetch(url + path, json=REQUEST).body, len(seen)

    return play


@pytest.mark.parametrize(
    ("client_kind", "until"),
    [("httpx-sync", "end"), ("httpx2-asyncio", "text"), ("httpx2-trio", "output")],
)
def test_a_whole_recording_is_sent_once_and_arrives_unchanged(
    client_kind, until, play, make_client
):
    client = make_client(client_kind, rescue_until=until)
    for name, path, content_type, body in recordings(RECORDED_PATHS | PATHS_OF_UNKNOWN_SHAPES):
        whole = in_pieces(body, content_type, random.Random(name))
        assert play(client, path, whole) == (body, 1), name


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 5))]
)
@pytest.mark.parametrize(
    ("client_kind", "then"), [("httpx2-sync", "finish"), ("httpx-asyncio", "hang_up")]
)
def test_a_cut_recording_is_replaced_by_the_whole_one(client_kind, then, seed, play, make_client):
    client = make_client(client_kind, rescue_until="end")
    for name, path, content_type, body in recordings(RECORDED_PATHS):
        chance = random.Random(f"{name} {then} {seed}")
        length = chance.randint(1, finish_of(body))
        cut = in_pieces(body[:length], content_type, chance, then)
        whole = in_pieces(body, content_type, chance)
        assert play(client, path, cut, whole) == (body, 2), f"{name}, cut at {length}"
