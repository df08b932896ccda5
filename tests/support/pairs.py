"""Chooses which cases of a test to run, when the test is repeated on the six clients.

Nearly every fault shows with one value of a parameter, or with two values together. So a few cases
that hold every pair of values catch nearly all that the whole product does. `pytest --full` runs
the whole product.
"""

import collections
import itertools
import random
import sys

import pytest

# The two promises, and an abort, are checked on the whole product in every run.
CORE = {
    "test_a_hang_ends_and_a_healthy_call_is_left_alone",
    "test_a_hung_call_is_rescued",
    "test_abort_in_every_phase",
}


def covering(cases, seed, in_pairs=True):
    """The positions of a few cases that together hold every value, and every pair of values.

    A case is a dict from each parameter to its value. Every runtime need not meet both libraries
    within one test, since for most tests those two are the whole product. Which of them meet
    differs from test to test, with the seed.
    """

    def demands(case):
        pairs = itertools.combinations(case.items(), 2) if in_pairs else ()
        wanted = [pair for pair in pairs if set(dict(pair)) != {"library", "runtime"}]
        return {*case.items(), *wanted}

    order = random.Random(seed).sample(range(len(cases)), len(cases))
    unmet, chosen = {position: demands(cases[position]) for position in order}, set()
    while unmet:
        best = max(unmet, key=lambda position: len(unmet[position]))
        chosen.add(best)
        met = unmet[best]
        unmet = {position: rest for position, own in unmet.items() if (rest := own - met)}
    return chosen


def _is_on_a_client(item):
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    return isinstance(kind, str) and kind.startswith(("httpx-", "httpx2-"))


def _case(item):
    """Each row of a `parametrize` table counts as one value, so that no row is ever left out."""
    values = dict(item.callspec.params)
    library, _, runtime = values["kind"].partition("-")
    case = {"library": library, "runtime": runtime}
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
        if names != ["kind"]:
            # Values need not be hashable, but each case of a row is given the same objects.
            case[tuple(names)] = tuple(id(values.pop(name)) for name in names)
    return case | {(name,): id(value) for name, value in values.items() if name != "kind"}


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run every combination, and the tests marked `full`"
    )
    parser.addoption(
        "--each-once",
        action="store_true",
        help="of a test on the six clients, run each parameter's values once, and not in pairs",
    )


@pytest.hookimpl(trylast=True)  # After -k and --deselect, so as to choose among what they leave.
def pytest_collection_modifyitems(config, items):
    if config.getoption("full"):
        return
    left_out, tests = set(), collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("full"):
            left_out.add(item)
        elif _is_on_a_client(item) and item.originalname not in CORE:
            tests[item.nodeid.partition("[")[0]].append(item)
    for name, cases in tests.items():
        # Each version of Python makes its own choice, so that together they cover more.
        seed = f"{name} {sys.version_info.minor}"
        chosen = covering(list(map(_case, cases)), seed, not config.getoption("each_once"))
        left_out.update(item for position, item in enumerate(cases) if position not in chosen)
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]
