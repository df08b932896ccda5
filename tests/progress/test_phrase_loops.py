"""A model that repeats a phrase, and answers that only look like one."""

import collections
import gzip
import json
import math
import re

import pytest
from support.checks import ROOT
from support.progress import STREAM_PATHS, number, speaker, watch

from httpx_liveness import StreamStalled
from httpx_liveness._progress.repeats import BLOCK, BLOCKS_IN_A_LOOP, LOOK_BACK, Repeats

ANSWERS = ROOT.parent / "shared/loops/answers.jsonl.gz"
HALVES = ["Wait, let me check that again.", "So the answer must be twelve."]


def loops(text):
    repeats = Repeats(256)
    for word in re.findall(r"\s*\S+", text):
        repeats.add(word)
        if repeats.is_looping:
            return True
    return False


def rows(size):
    return "".join(f'{{"id": {n}, "status": "ok", "tags": []}},\n' for n in range(size))[:size]


@pytest.mark.parametrize("path", STREAM_PATHS)
def test_a_phrase_becomes_keep_alives_until_a_block_is_new(path):
    say = speaker(path)
    options = {"path": path, "content_type": say.content_type}
    loop = [say.token(half.ljust(32)) for half in HALVES] * 200
    assert number(watch(*loop, **options).last) == (BLOCKS_IN_A_LOOP + 1) * BLOCK // 32 - 1
    assert number(watch(*loop, say.token(rows(BLOCK)), **options).last) == 401
    assert number(watch(*loop, say.ending(""), **options).last) == 401
    assert number(watch(*loop, repeat_limit=math.inf, **options).last) == 400


def test_only_exact_repeats_within_reach_count():
    assert not loops(rows(100_000))
    assert loops(rows(LOOK_BACK) * 3)
    assert not loops(rows(LOOK_BACK + 1) * 3)


def test_it_stalls(provide, connect):
    url = provide("looping_phrase", interval=0.01).url + STREAM_PATHS[0]
    with pytest.raises(StreamStalled, match="only keep-alives"):
        connect(stall_timeout=0.3).start(url).result(10)


@pytest.mark.full
@pytest.mark.skipif(not ANSWERS.exists(), reason="the answers (../shared) are not here")
def test_real_answers():
    answers = map(json.loads, gzip.decompress(ANSWERS.read_bytes()).splitlines())
    flagged = collections.Counter(answer["kind"] for answer in answers if loops(answer["text"]))
    assert flagged["unfinished"] >= 185 and flagged["correct"] <= 1
