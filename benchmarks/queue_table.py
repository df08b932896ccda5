"""`python -m benchmarks.queue_table` drives the shipped queue against simulated providers.

Each batch is 1,000 calls at once. Their latencies and sizes are drawn from the recordings in
`--pace`, which are not part of the project.
"""

import argparse
import csv
import gzip
import json
import random
from pathlib import Path
from statistics import mean

from . import queue_model as model
from .common import heading, row
from .queue_model import Alone, Call, Queued, World

PACE = Path(__file__).parents[2] / "shared/pace"
CALLS = 1000

# Each is given a source of chance.
PROVIDERS = {
    "120 requests a minute, as a bucket of 20": lambda _: model.Bucket(120, 20),
    "200,000 tokens a minute": lambda _: model.Bucket(200_000, 200_000, of_tokens=True),
    "120 in each clock minute": lambda _: model.ClockMinute(120),
    "the bucket, refusing after 2 s": lambda _: model.Bucket(120, 20, refuses_after=2),
    "the bucket, with no hint": lambda _: model.Bucket(120, 20, hints=False),
    "10 a minute": lambda _: model.Bucket(10, 10),
    "five calls in flight, no hint": lambda _: model.InFlight(5),
    "120 in any minute, refusals included, no hint": lambda _: model.Sliding(
        120, 60, hints=False, counts_refusals=True
    ),
    "20% refused at random": lambda chance: model.AtRandom(0.2, chance),
    "50% refused at random": lambda chance: model.AtRandom(0.5, chance),
    "a 60 s outage": lambda _: model.Outage(0, 60),
    "no limit": lambda _: model.Provider(),
}
SHARED = [name for name in PROVIDERS if "minute" in name or "hint" in name]


class Recordings:
    def __init__(self, folder):
        with gzip.open(folder / "traces.jsonl.gz", "rt") as lines:
            traces = [json.loads(line) for line in lines]
        self.latencies = [(one["first_output"] or one["total"], one["total"]) for one in traces]
        with gzip.open(folder / "request_sizes.csv.gz", "rt") as lines:
            self.sizes = [sum(map(int, one.values())) for one in csv.DictReader(lines)]

    def calls(self, seed, count=CALLS):
        chance = random.Random(seed)
        return [
            Call(min(first, total), total, chance.choice(self.sizes))
            for first, total in chance.choices(self.latencies, k=count)
        ]


def play(make_provider, calls, seed, processes, at_once=None):
    chance = random.Random(seed)
    return World(make_provider(chance), chance).run(calls, processes, at_once)


def totals(calls):
    """Calls lost, the time, and requests a call."""
    lost = sum(not call.is_answered for call in calls)
    return lost, max(call.ended for call in calls), mean(len(call.sent) for call in calls)


def measure(recordings, seeds, name, processes=1, at_once=None, apart=0.0):
    """Calls lost in all, and the means of the time over the ideal and of requests a call."""
    make, results, note = PROVIDERS[name], [], ""
    for seed in seeds:
        queues = [Queued() for _ in range(processes)]
        calls = recordings.calls(seed)
        for number, call in enumerate(calls):
            call.begins = number % processes * apart + number * 1e-5
        lost, time, requests = totals(play(make, calls, seed, queues, at_once))
        if "random" in name:  # Nobody can know these refusals, so the ideal is to retry alone.
            _, ideal, alone = totals(play(make, recordings.calls(seed), seed, [Alone()]))
        else:
            ideal, alone = model.ideal_time(recordings.calls(seed), make(None), at_once), 0
        results.append((lost, time / ideal, requests, alone))
    lost, times, requests, alone = zip(*results, strict=True)
    if any(alone):
        note = f" (alone: {mean(alone):.2f})"
    return sum(lost), f"{mean(times):.2f}", f"{mean(requests):.2f}{note}"


def report_limits(recordings, seeds):
    title = f"{len(seeds)} batches of {CALLS:,} calls at once, against simulated providers"
    heading(title, "the provider", "calls lost", "time over the ideal", "requests a call")
    for name in PROVIDERS:
        row(name, *measure(recordings, seeds, name))
    row("no limit, 32 at once", *measure(recordings, seeds, "no limit", at_once=32))
    for start, apart in (("together", 0), ("1 s apart", 1)):
        for name in SHARED:
            row(
                f"four processes, {start}: {name}",
                *measure(recordings, seeds, name, 4, None, apart),
            )


def report_harm(recordings, seeds):
    heading("Whether the queue does harm, in the worst of those batches", "case", "result")
    for median in (0.1, 1, 3):
        for hint in (None, 1.0):

            def refuses_all(chance, median=median, hint=hint):
                return model.RefusesAll(median, hint, chance)

            runs = [totals(play(refuses_all, recordings.calls(s), s, [Queued()])) for s in seeds]
            name = f"all are refused, in about {median} s, {'with a' if hint else 'with no'} hint"
            row(name, f"ends in {max(time for _, time, _ in runs) / 120:.2f} of the patience")

    for every in (100, 20, 5):
        waits = []
        for seed in seeds:
            calls = recordings.calls(seed)
            for number, call in enumerate(calls):
                call.begins, call.tenant = number, "" if number % every else "refused"
            play(lambda _: model.RefusesTenant(), calls, seed, [Queued()])
            waits += [call.sent[0] - call.begins for call in calls if not call.tenant]
        name = f"a call a second, of which 1 in {every} is always refused with a hint of 60 s"
        row(name, f"the others wait at most {max(waits) - model.TO_WRITE:.1f} s")

    def five_minutes(_):
        return model.Outage(100, 400, model.Bucket(120, 20))

    lost = sum(totals(play(five_minutes, recordings.calls(s), s, [Queued()]))[0] for s in seeds)
    row("a five-minute outage in mid-batch", f"{lost} calls lost")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queue_table")
    parser.add_argument("--pace", type=Path, default=PACE)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--batches", type=int, default=20)
    options = parser.parse_args()
    arguments = (
        Recordings(options.pace),
        range(options.first_seed, options.first_seed + options.batches),
    )
    report_limits(*arguments)
    report_harm(*arguments)
