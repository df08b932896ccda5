"""`python -m benchmarks.replay [PATH]` replays `hedge_after="auto"` on recorded latencies.

PATH is gzipped JSON Lines of successful calls, with `source`, `provider`, `model`, `streamed`,
`first_output` and `total`. Each source stands for one process, which starts knowing nothing.

The traces hold no hangs. So for each call we ask what it would have cost had it hung: the delay,
and then the call's own recorded wait for the hedge. With no hedge to be had, it costs the default
stall limit, or the ceiling if it is not streamed.

The constants of "auto" were chosen on part of the traces. The 96th percentile for calls that are
not streamed was tuned on the source `claude-code`, where the 95th gave 2.2% extra requests when
shuffled, and checked on the other two. Only `bs-bench` is in true time order.
"""

import argparse
import gzip
import json
import math
import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from httpx_liveness._policy.budget import Budget
from httpx_liveness._policy.pace import Pace

from .common import heading, row

TRACES = Path(__file__).parents[2] / "shared/pace/traces.jsonl.gz"
SHARE = 0.1
SHUFFLES = 20
UNRESCUED_SECONDS = {True: 600.0, False: 1800.0}
KINDS = {True: "streamed", False: "not streamed"}
TARGETS = {True: ("1%", "15 s", "90 s", ""), False: ("2%", "60 s", "", "")}


class Key(NamedTuple):
    """The calls that share a pace."""

    origin: str
    model: str
    streamed: bool


class Result(NamedTuple):
    """What became of one call."""

    source: str
    streamed: bool
    hedged: bool
    could_hedge: bool
    cost_of_a_hang: float


class Figures(NamedTuple):
    calls: int
    extra: float
    median: float
    p95: float
    unrescued: float


def load(path):
    """Each source's calls, as `(key, seconds to the first output)`."""
    sources = defaultdict(list)
    with gzip.open(path, "rt") as file:
        for call in map(json.loads, file):
            key = Key(call["provider"], call["model"], call["streamed"])
            sources[call["source"]].append((key, call["first_output" if key.streamed else "total"]))
    return sources


def replay(source, calls, chance):
    paces = {key: Pace(key.streamed) for key, _ in calls}
    budgets, waits = defaultdict(Budget), defaultdict(list)
    for key, wait in calls:
        waits[key].append(wait)
    for key, wait in calls:
        pace, budget = paces[key], budgets[key.origin]
        budget.earn(SHARE, "the one call in flight")
        delay = pace.delay()
        could_hedge = delay < math.inf and budget.spend(SHARE)
        hedged = could_hedge and wait > delay
        if could_hedge and not hedged:
            budget.refund(SHARE)
        # A hedge takes as long as some other call did. If it wins, its time is the one recorded.
        second = chance.choice(waits[key]) if hedged else math.inf
        pace.to_first_output.record(second if delay + second < wait else wait)
        cost = delay + wait if could_hedge else UNRESCUED_SECONDS[key.streamed]
        yield Result(source, key.streamed, hedged, could_hedge, cost)


def replay_all(sources, seed, shuffled):
    chance, results = random.Random(seed), []
    for source, calls in sources.items():
        results += replay(source, chance.sample(calls, len(calls)) if shuffled else calls, chance)
    return results


def figures(results, streamed):
    results = [result for result in results if result.streamed == streamed]
    count, costs = len(results), sorted(result.cost_of_a_hang for result in results)
    return count and Figures(
        count,
        sum(result.hedged for result in results) / count,
        costs[math.ceil(count * 0.5) - 1],
        costs[math.ceil(count * 0.95) - 1],
        sum(not result.could_hedge for result in results) / count,
    )


def show(name, found):
    if found:
        calls, extra, median, p95, unrescued = found
        row(
            name,
            f"{calls:,}",
            f"{extra:.2%}",
            f"{median:.1f} s",
            f"{p95:.1f} s",
            f"{unrescued:.2%}",
        )


def report(sources):
    recorded = replay_all(sources, 0, shuffled=False)
    shuffles = {streamed: [] for streamed in KINDS}
    for seed in range(SHUFFLES):
        results = replay_all(sources, seed, shuffled=True)
        for streamed, found in shuffles.items():
            found += filter(None, [figures(results, streamed)])
    for streamed, kind in KINDS.items():
        columns = ("extra requests", "a hang costs: median", "p95", "hangs not hedged")
        heading(f"Calls that are {kind}", "replay", "calls", *columns)
        row("target, at most", "", *TARGETS[streamed])
        show("all, in recorded order", figures(recorded, streamed))
        worst = list(map(max, zip(*shuffles[streamed], strict=True)))
        show(f"all, each figure's worst of {SHUFFLES} shuffles", worst)
        for source in sources:
            its_own = [result for result in recorded if result.source == source]
            show(f"`{source}`", figures(its_own, streamed))


def main(name, report_on):
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    parser.add_argument("path", nargs="?", type=Path, default=TRACES, metavar="PATH")
    path = parser.parse_args().path
    if path.exists():
        report_on(path)
    elif path == TRACES:
        print(f"skipped: the traces are not part of the project, and {path} is not here")
    else:
        parser.error(f"no traces at {path}")


if __name__ == "__main__":
    main("replay", lambda path: report(load(path)))
