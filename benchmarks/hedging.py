"""`python -m benchmarks.hedging [PART ...]`: what hedging saves, and what it costs.

Streamed calls go through openai's async client to a provider in another process. The contenders of
a table run side by side, each in a process and with a provider of its own, so they share the
machine's noise. Times are shown on the scale of real calls. The part `random` draws its picture.

A client's own CPU time is magnified as much as time is sped up. Calls start on a fixed schedule,
and one that fails ranks last. The SDK keeps its two retries, unless a row says otherwise.
"""

import argparse
import asyncio
import gc
import logging
import math
import statistics
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import openai

from . import hedging_cost, hedging_provider, pictures
from .common import allow_many_files, heading, row, side_by_side
from .contenders import litellm_router, ours, stock
from .hedging_provider import SPEED, WARM_UP, WORDS, Weather

PARTS = ("random", "bursts", "outage", "healthy")
PICTURE = Path(__file__).parents[1] / "docs" / "hedging.svg"
MOST_LAG = 3.0
SHARES = {"p50": 0.5, "p99": 0.99, "p99.9": 0.999}

RANDOM = Weather(calls=4000, rate=1, hang_share=0.02)
BURSTS = Weather(calls=600, rate=2, outages=((60, 65), (120, 150)))
OUTAGE = Weather(calls=200, rate=1, outages=((0, math.inf),))

# A limit of 60 s spares all but 1 in 3,000 healthy attempts. 20 s is their 99th percentile, and
# about what "auto" comes to. 10 s is their 95th, the textbook delay for a hedge.
STOCK, RECONNECTS = "openai, `timeout=60`", "`first_output_timeout=60, reconnects=1`"
AUTO = '**`hedge_after="auto"`**'
RIVALS = {
    STOCK: partial(stock, timeout=60),
    "litellm, `stream_ttft_timeout=60`, two fallbacks": partial(litellm_router, timeout=60),
    "litellm, `stream_ttft_timeout=20`, two fallbacks": partial(litellm_router, timeout=20),
    RECONNECTS: partial(ours, first_output_timeout=60, reconnects=1),
    "**`hedge_after=10`**": partial(ours, hedge_after=10),
    AUTO: partial(ours, hedge_after="auto"),
}
DRAWN = {STOCK: "openai, timeout=60", RECONNECTS: "60 s limit and a reconnect", AUTO: "hedging"}

# name: (the SDK's retries, the transport's arguments). The first with as many retries is the base.
IN_TROUBLE = {
    "no hedging, `max_retries=0`": (0, {}),
    "`hedge_after=10`, `max_retries=0`": (0, {"hedge_after": 10}),
    "no hedging": (2, {}),
    "`hedge_after=10`": (2, {"hedge_after": 10}),
    "the same, with `hedge=` to a sound origin": (2, {"hedge_after": 10, "elsewhere": True}),
    "the same, with `hedge_budget=1`": (
        2,
        {"hedge_after": 10, "elsewhere": True, "hedge_budget": 1},
    ),
}


class Result(NamedTuple):
    latencies: list[float]
    """To the end of the answer, in order of size. A call that failed has `math.inf`."""
    lag: float
    """How late the client started its calls, at the 99th percentile."""
    requests: int
    elsewhere: int
    killed: int
    """Healthy attempts that were cut while their call had no answer."""

    def percentile(self, share):
        seconds = self.latencies[math.ceil(share * len(self.latencies)) - 1]
        return "error" if seconds == math.inf else f"{seconds:.1f} s"

    @property
    def errors(self):
        return self.latencies.count(math.inf)


async def ask(create, number):
    messages = [{"role": "user", "content": str(number)}]
    stream = await create(model="m", messages=messages, stream=True)
    return "".join([part.choices[0].delta.content or "" async for part in stream]).strip()


async def timed(create, number, due):
    try:
        answer = await ask(create, number)
    except openai.OpenAIError:  # litellm's errors derive from it too.
        return math.inf
    assert answer == WORDS, answer
    return (time.monotonic() - due) * SPEED


async def drive(create, weather, everybody):
    assert await ask(create, WARM_UP) == WORDS
    gc.freeze()  # A full collection of what was imported would pass for seconds of latency.
    everybody.wait(300)
    began, calls, lags = time.monotonic(), [], []
    for number in range(weather.calls):
        due = began + number / weather.rate / SPEED
        await asyncio.sleep(due - time.monotonic())
        lags.append((time.monotonic() - due) * SPEED)
        calls.append(asyncio.create_task(timed(create, number, due)))
    return sorted(await asyncio.gather(*calls)), statistics.quantiles(lags, n=100)[-1]


def contend(contender, weather, everybody):
    logging.disable()
    with hedging_provider.running(weather) as (urls, counts):
        latencies, lag = asyncio.run(drive(contender(urls), weather, everybody))
    return Result(latencies, lag, **counts)


def note_lag(results):
    lag = max(result.lag for result in results.values())
    print(f"\nEach client started 99% of its calls within {lag:.1f} s of their time.")
    if late := [name for name, result in results.items() if result.lag > MOST_LAG]:
        print(f"The machine was too busy for these rows: {'; '.join(late)}.")
        print(f"Set LIVENESS_BENCHMARK_SPEED below {SPEED:g}.")


def report_random(weather, picture):
    results = side_by_side(contend, RIVALS, weather=weather)
    title = f"{weather.calls:,} calls, and {weather.hang_share:.0%} of attempts hang"
    packages = ", ".join(f"{name} {version(name)}" for name in ("openai", "litellm"))
    heading(f"{title} ({packages})", "", *SHARES, "errors", "healthy attempts killed", "requests")
    for name, result in results.items():
        times = map(result.percentile, SHARES.values())
        row(name, *times, result.errors, result.killed, f"{result.requests:,}")
    note_lag(results)
    curves = {label: results[name].latencies for name, label in DRAWN.items()}
    picture.write_text(pictures.tails(title, curves), "utf-8")


def report_trouble(title, weather):
    contenders = {
        name: partial(ours, first_output_timeout=60, max_retries=retries, **arguments)
        for name, (retries, arguments) in IN_TROUBLE.items()
    }
    title = (
        f"{weather.calls:,} calls, {weather.rate:g} a second, {title} (`first_output_timeout=60`)"
    )
    columns = ("errors", "requests", "of them, elsewhere", "over no hedging")
    heading(title, "", "p50", "p99", *columns)
    results, bases = side_by_side(contend, contenders, weather=weather), {}
    for name, result in results.items():
        base = bases.setdefault(IN_TROUBLE[name][0], result.requests)
        counts = (f"{count:,}" for count in (result.errors, result.requests, result.elsewhere))
        times = map(result.percentile, (0.5, 0.99))
        row(name, *times, *counts, f"{result.requests / base:.2f}")
    note_lag(results)


def report(parts=PARTS, calls=RANDOM.calls, seed=RANDOM.seed, picture=PICTURE):
    if "random" in parts:
        report_random(RANDOM._replace(calls=calls, seed=seed), picture)
    if "bursts" in parts:
        lengths = " and one of ".join(f"{end - start} s" for start, end in BURSTS.outages)
        report_trouble(f"with a burst of hangs of {lengths}", BURSTS._replace(seed=seed))
    if "outage" in parts:
        report_trouble("in a total outage", OUTAGE._replace(seed=seed))
    if "healthy" in parts:
        hedging_cost.report()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hedging")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--calls", type=int, default=RANDOM.calls, help="for the part `random`")
    parser.add_argument("--seed", type=int, default=RANDOM.seed)
    parser.add_argument("--picture", type=Path, default=PICTURE)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    allow_many_files()
    report(options.parts or PARTS, options.calls, options.seed, options.picture)


if __name__ == "__main__":
    main()
