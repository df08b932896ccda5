"""`python -m benchmarks.rescue [PART ...]`: agents against a faulty provider, on real sockets.

A run is a chain of streamed calls, and finishes only if every answer is whole. The contenders of a
table run side by side, each in a process and with a provider of its own, so they share the
machine's noise. Times are shown on the scale of real calls. The part `rates` draws the picture.
"""

import argparse
import asyncio
import gc
import logging
import statistics
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import openai

from . import faults, pictures, rescue_provider
from .common import allow_many_files, heading, row, side_by_side
from .contenders import litellm_router, ours, retry_loop, stock
from .rescue_provider import SPEED, TOKENS, WARM_UP, WORDS

PARTS = ("rates", "bursts", "outage")
PICTURE = Path(__file__).parents[1] / "docs" / "rescue.svg"
RATES = (0.0, 0.02, 0.1, 0.2)
RUNS, CALLS = 20, 40
STAGGER = 3.0
WAITING = 200
OUTAGE_SPEED = SPEED / 8  # Or the clients could not send as fast as their back-offs allow.

# A limit of 60 s spares all but 1 in 3,000 healthy attempts.
CONTENDERS = {
    "SDK's retries": partial(stock, timeout=60),
    "litellm's router": partial(litellm_router, timeout=60),
    "retry loop": partial(retry_loop, timeout=60),
    # The second is its default for a remote host.
    'rescue_until="end"': partial(ours, rescue_until="end", hedge_after="auto"),
}


class Run(NamedTuple):
    ending: str
    """`finished`, `error`, or `wrong` for an answer that was not whole and raised nothing."""
    calls: int
    seconds: float


class Result(NamedTuple):
    runs: list[Run]
    cpu_share: float
    times: list[float]
    """When each request reached the provider."""
    tokens: int

    def count(self, ending):
        return sum(run.ending == ending for run in self.runs)

    @property
    def calls(self):
        return sum(run.calls for run in self.runs)

    @property
    def median(self):
        times = [run.seconds for run in self.runs if run.ending == "finished"]
        return f"{statistics.median(times):.0f} s" if times else ""


async def ask(create, number):
    messages = [{"role": "user", "content": str(number)}]
    stream = await create(model="m", messages=messages, stream=True)
    return "".join([part.choices[0].delta.content or "" async for part in stream]).strip()


async def run_agent(create, numbers, delay, speed):
    await asyncio.sleep(delay / speed)
    began, ending, calls = time.monotonic(), "finished", 0
    while ending == "finished" and calls < len(numbers):
        try:
            ending = "finished" if await ask(create, numbers[calls]) == WORDS else "wrong"
        except openai.OpenAIError:  # litellm's errors derive from it too.
            ending = "error"
        calls += 1
    return Run(ending, calls, (time.monotonic() - began) * speed)


async def drive(create, runs, calls, speed, everybody):
    assert await ask(create, WARM_UP) == WORDS
    gc.freeze()  # A full collection of what was imported would pass for seconds of latency.
    everybody.wait(300)
    began, cpu, stagger = time.monotonic(), time.process_time(), STAGGER * (calls > 1)
    agents = (
        run_agent(create, range(n * calls, (n + 1) * calls), n * stagger, speed)
        for n in range(runs)
    )
    results = await asyncio.gather(*agents)
    return results, (time.process_time() - cpu) / (time.monotonic() - began)


def contend(contender, weather, runs, calls, speed, everybody):
    logging.disable()
    with rescue_provider.running(weather, speed) as (urls, counts):
        results = asyncio.run(drive(contender(urls, speed=speed), runs, calls, speed, everybody))
    return Result(*results, **counts)


def report_agents(title, weathers, runs):
    columns = ("runs finished", "ended by half an answer", "a finished run, median")
    more = ("requests a call", "output a call", "client's CPU")
    heading(title, "faults", "contender", *columns, *more)
    shares = {name: {} for name in CONTENDERS}
    for label, weather in weathers.items():
        work = {"weather": weather, "runs": runs, "calls": CALLS, "speed": SPEED}
        for name, result in side_by_side(contend, CONTENDERS, **work).items():
            shares[name][weather.rate] = result.count("finished") / runs
            row(
                *(label, name, f"{result.count('finished')} of {runs}", result.count("wrong")),
                *(result.median, f"{len(result.times) / result.calls:.2f}"),
                *(f"{result.tokens / TOKENS / result.calls:.2f}", f"{result.cpu_share:.0%}"),
            )
    return shares


def report_outage():
    title = f"{WAITING} calls at once, as an outage of {faults.OUTAGE.outage_seconds:g} s begins"
    columns = ("calls lost", "an answer, median", "requests a call", "busiest second after 10 s")
    heading(title, "contender", *columns)
    work = {"weather": faults.OUTAGE, "runs": WAITING, "calls": 1, "speed": OUTAGE_SPEED}
    for name, result in side_by_side(contend, CONTENDERS, **work).items():
        lost, requests = WAITING - result.count("finished"), len(result.times) / WAITING
        row(name, lost, result.median, f"{requests:.1f}", faults.busiest_second(result.times))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rescue")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--picture", type=Path, default=PICTURE)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    allow_many_files()
    parts, title = options.parts or PARTS, f"{options.runs} agents of {CALLS} calls"
    print(", ".join(f"{name} {version(name)}" for name in ("openai", "litellm")))
    if "rates" in parts:
        weathers = {f"{rate:.0%}": faults.Weather(rate) for rate in RATES}
        shares = report_agents(title, weathers, options.runs)
        options.picture.write_text(pictures.runs_finished(title, shares), "utf-8")
    if "bursts" in parts:
        report_agents(f"{title}, {faults.IN_BURSTS}", {"bursts": faults.BURSTS}, options.runs)
    if "outage" in parts:
        report_outage()


if __name__ == "__main__":
    main()
