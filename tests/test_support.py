"""The suite's own tools: a fault in one of these would hide faults in the library."""

import itertools
import re
import time
import types

import pytest
from support import checks, pairs

from httpx_liveness import StreamStalled

VALUES = {"library": "12", "runtime": "sat", "tls": "ny", "shape": "abcdefghij"}
CASES = [dict(zip(VALUES, case, strict=True)) for case in itertools.product(*VALUES.values())]


def seen(chosen, *names):
    return {tuple(CASES[position][name] for name in names) for position in chosen}


def test_a_third_of_the_cases_hold_every_pair():
    chosen = pairs.covering(CASES, "seed")
    assert len(chosen) <= len(CASES) / 3
    assert chosen == pairs.covering(CASES, "seed") != pairs.covering(CASES, "another")
    for names in set(itertools.combinations(VALUES, 2)) - {("library", "runtime")}:
        assert seen(chosen, *names) == seen(range(len(CASES)), *names)


def test_each_value_once_takes_as_many_cases_as_the_longest_parameter():
    chosen = pairs.covering(CASES, "seed", in_pairs=False)
    assert [len(seen(chosen, name)) for name in VALUES] == [2, 3, 2, len(chosen)] == [2, 3, 2, 10]


def test_the_core_tests_exist():
    source = "".join(path.read_text("utf-8") for path in checks.ROOT.glob("tests/*/test_*.py"))
    assert pairs.CORE - set(re.findall(r"def (\w+)", source)) == set()


def test_a_limit_that_fires_ten_times_late_is_noticed():
    def stall(after):
        with checks.ends_at(0.2, StreamStalled):
            time.sleep(0.21)
            error = StreamStalled()
            error.call = types.SimpleNamespace(elapsed_seconds=after)
            raise error

    stall(after=0.21)
    with pytest.raises(AssertionError, match="ended after 2"):
        stall(after=2.0)
