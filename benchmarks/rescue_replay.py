"""`python -m benchmarks.rescue_replay [PATH]` replays `rescue_until="end"` on recorded latencies.

PATH is as for `replay.py`. An agent is a row of streamed calls to one model, in their recorded
order. The traces hold no faults, so one is drawn for each attempt. Every attempt of a call takes
that call's recorded time, so a hedge never gains by luck. Each agent is a new process, which starts
knowing nothing. Output, which is what is billed, is counted as time spent writing.
"""

import gzip
import json
import random
import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from httpx_liveness._core.causes import _QUICK_REFUSAL
from httpx_liveness._core.verdicts import Verdict

from . import faults
from .common import heading, row
from .faults import Weather
from .replay import main
from .rescue_model import STALL, Process, Script

RESCUE = {"rescue_until": "end"}
REFUSAL_SECONDS = 0.1
FAILURES = {
    "silence": Verdict("stalled", cause="stall"),
    "drop": Verdict("failed", cause="drop"),
    "truncation": Verdict("truncated", cause="truncation"),
    "error": Verdict("provider_error", cause="provider_error"),
    "status": Verdict("completed", cause="status", status=503, is_refusal=True),
}
GATEWAY_TIMEOUT = Verdict("completed", cause="status", status=504)
NO_CONNECTION = Verdict("failed", cause="connect", is_refusal=True)
# name: (runs, calls in each, the faults, the settings)
AGENTS = {
    "40 calls, 10% faulty": (2000, 40, Weather(0.1), RESCUE),
    "the same, with only the SDK's retries": (500, 40, Weather(0.1), {}),
    "1,000 calls, 1% faulty": (100, 1000, Weather(0.01), RESCUE),
    "1,000 calls, 10% faulty": (200, 1000, Weather(0.1), RESCUE),
    "40 calls, no faults": (500, 40, Weather(), RESCUE),
    "40 calls, faults in bursts": (1000, 40, faults.BURSTS, RESCUE),
}
WAITING = 200
PAUSING = Script(((2, 7), (157, 162)), ends=162)
# name: what becomes of every attempt
HOPELESS = {
    "a gateway cuts each stream at 100 s": Script(((2, 100),), 100, FAILURES["drop"]),
    "it gives a 504 at 100 s, before any output": Script((), 100, GATEWAY_TIMEOUT),
    "a port refuses": Script((), 0.001, NO_CONNECTION, has_head=False),
}


class Recorded(NamedTuple):
    first: float
    total: float


def load(path):
    """Each streamed call, as its model's calls and its own place among them."""
    models = defaultdict(list)
    with gzip.open(path, "rt") as file:
        for call in filter(lambda call: call["streamed"], map(json.loads, file)):
            first, total = call["first_output"], call["total"]
            recorded = Recorded(max(first, 0.001), max(first + 0.002, total))
            models[call["source"], call["provider"], call["model"]].append(recorded)
    return [(calls, index) for calls in models.values() for index in range(len(calls))]


def provider(call, weather, luck, now):
    fault = weather.draw(luck, now)
    if fault is None:
        return Script((call,), call.total)
    failure, wait = FAILURES[fault.manner], STALL * (fault.manner == "silence")
    if fault.share:
        stops = call.first + fault.share * (call.total - call.first)
        return Script(((call.first, stops),), stops + wait, failure)
    ends = wait or (REFUSAL_SECONDS if failure.status else call.first * luck.random())
    if fault.manner == "error" and ends <= _QUICK_REFUSAL:  # It names an overload, as on sockets.
        failure = failure._replace(is_refusal=True)
    return Script((), ends, failure, has_head=fault.manner in ("status", "error"))


def agent(process, calls, weather):
    for call in calls:
        if not (yield from process.ask(partial(provider, call, weather, process.chance))):
            return False
    return True


def pick(starts, length, chance):
    calls, start = chance.choice(starts)
    return [calls[(start + step) % len(calls)] for step in range(length)]


def report_agents(starts):
    columns = ("runs", "finish", "their time, median", "p95", "requests", "output")
    heading("Agents. Time, requests and output are over those with no faults", "agents", *columns)
    for name, (runs, length, weather, settings) in AGENTS.items():
        chance, slowdowns, requests, output, least_output = random.Random(1), [], 0, 0.0, 0.0
        for _ in range(runs):
            calls, process = pick(starts, length, chance), Process(chance, **settings)
            began = process.now = chance.uniform(0, weather.burst_period)
            if process.run(agent(process, calls, weather)) == [True]:
                slowdowns.append((process.now - began) / sum(call.total for call in calls))
                requests, output = requests + len(process.requests), output + process.output
                least_output += sum(call.total - call.first for call in calls)
        times = (statistics.median(slowdowns), statistics.quantiles(slowdowns, n=20)[-1])
        costs = (requests / length / len(slowdowns), output / least_output)
        figures = (*(f"{time:.2f}" for time in times), *(f"{cost:.3f}" for cost in costs))
        row(name, f"{runs:,}", f"{len(slowdowns) / runs:.1%}", *figures)


def after_healthy_calls(starts, count):
    process = Process(random.Random(1), **RESCUE)
    process.run(agent(process, pick(starts, count, process.chance), Weather()))
    process.requests, process.won_by_first = [], 0
    return process


def one_call(process, script):
    began, before = process.now, len(process.requests)
    (is_answered,) = process.run(process.ask(lambda now: script))
    by = "the first attempt" if process.won_by_first else "a later attempt"
    return (
        by if is_answered else "none",
        len(process.requests) - before,
        f"{process.now - began:.0f} s",
    )


def report_cases(starts):
    heading("The same on every attempt", "case", "call", "answered by", "requests", "time")
    for count, when in ((0, "a process's first"), (40, "after 40 healthy ones")):
        result = one_call(after_healthy_calls(starts, count), PAUSING)
        row("a healthy pause of 150 s in mid-answer", when, *result)
    for name, script in HOPELESS.items():
        process = after_healthy_calls(starts, 0)
        for when in ("a process's first", "its second"):
            row(name, when, *one_call(process, script))


def report_outage(starts):
    title = f"{WAITING} calls at once, as an outage of {faults.OUTAGE.outage_seconds:g} s begins"
    heading(title, "calls lost", "requests a call", "busiest second after 10 s")
    process = Process(random.Random(1), **RESCUE)
    agents = [
        agent(process, pick(starts, 1, process.chance), faults.OUTAGE) for _ in range(WAITING)
    ]
    lost, times = process.run(*agents).count(False), process.requests
    row(lost, f"{len(times) / WAITING:.1f}", faults.busiest_second(times))


def report(path):
    starts = load(path)
    print(f"{len(starts):,} streamed calls")
    report_agents(starts)
    report_cases(starts)
    report_outage(starts)


if __name__ == "__main__":
    main("rescue_replay", report)
