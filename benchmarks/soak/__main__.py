"""`python -m benchmarks.soak [--calls N] [--seconds S] [--seed K]` prints its counts as JSON.

It exits 0 only if every fault's count is zero. The seed fixes what each worker does, though not
how they interleave.
"""

import argparse
import gc
import json
import logging
import os
import sys
import threading
import time
import traceback
import warnings

import httpx

from httpx_liveness._network import pool

from .. import server
from .script import GRACE
from .workload import FAULTS, Soak

PROOFS = (
    "steady streams finished",
    "hedges won",
    "connections kept",
    "calls rescued",
    "calls queued",
)
"""A run without one of these has not tested what it is meant to."""
FACTS = (
    "calls",
    "calls in a batch",
    "forks",
    *PROOFS,
    "hedges lost",
    "hedged calls interrupted",
    "errors behind a 200",
    "holds interrupted",
    "back-offs interrupted",
    "waits interrupted",
    "forks with calls in the queue",
    "forks during a hold",
    "forks during a back-off",
)
CACHED_BLOCKS = 1000
"""A short run's warm-up leaves caches to fill, by some hundreds of blocks, which is no leak."""


def listen(soak):
    """Count what goes wrong where no caller sees it, in the soak's own threads too."""

    class Errors(logging.Handler):
        def emit(self, record):
            soak.count("stray errors", self.format(record))

    def on_error(hook):
        soak.count("stray errors", "".join(traceback.format_exception(hook.exc_value)))

    logging.getLogger().addHandler(Errors(logging.ERROR))
    logging.getLogger("httpx_liveness").setLevel(logging.ERROR)
    threading.excepthook = sys.unraisablehook = on_error
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", "unclosed", ResourceWarning)
    warnings.showwarning = lambda text, *_, **__: soak.count("sockets left to a finalizer", text)


def keep_connections():
    """Have drained connections lent from the start, and whatever the provider does to one.

    It drops some on purpose, after which the pool would lend no more, and none would be tested.
    """
    pool.OriginRecord.has_left_one_open = True
    pool.OriginRecord.has_dropped_one = property(lambda _: False, lambda _, value: None)


def census():
    """Descriptors are counted before a collection, so that no finalizer can hide a leak."""
    give_up_at = time.monotonic() + 3 * GRACE
    while threading.active_count() > 1 and time.monotonic() < give_up_at:
        time.sleep(0.1)
    descriptors = len(os.listdir("/dev/fd"))
    gc.collect()
    sys._clear_type_cache()  # It holds on to thousands of names.
    return descriptors, sys.getallocatedblocks()


def hear_provider(soak):
    """A stall is the right verdict on a steady stream only if the provider was late with it."""
    try:
        url = soak.urls["http"] + "/report/0"
        report = httpx.get(url, timeout=6 * GRACE, trust_env=False).json()
    except httpx.HTTPError as error:
        soak.count("stray errors", f"the provider gave no report: {error!r}")
        return
    soak.counts.update(report["counts"])
    for number in soak.stalled:
        is_late = number in report["late"]
        name = "stalls of a late provider" if is_late else "healthy calls killed"
        soak.count(name, f"steady stream {number} was ended as stalled")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with server.running(f"{__package__}.provider") as (urls, ca):
        soak, started = Soak(urls, ca, options.seed), time.monotonic()
        counts = soak.counts
        listen(soak)
        keep_connections()
        soak.warm_up()
        soak.run(options.calls // 5, started + options.seconds)  # Fills the other caches.
        before, calls_before = census(), counts["calls"]
        soak.run(options.calls, started + options.seconds)
        descriptors, blocks = (b - a for a, b in zip(before, census(), strict=True))
        hear_provider(soak)

    facts = {name: counts[name] for name in (*FACTS, "stalls of a late provider")}
    facts |= {"seconds": round(time.monotonic() - started), "memory blocks gained": blocks}
    leaked_blocks = max(0, blocks - CACHED_BLOCKS)
    faults = {name: counts[name] for name in FAULTS} | {
        "leaked descriptors": max(0, descriptors),
        "leaked threads": threading.active_count() - 1,
        "leaked memory blocks a call": leaked_blocks // max(1, counts["calls"] - calls_before),
        "calls not made": max(0, options.calls - counts["calls"]),
        **{f"no {name}": int(not counts[name]) for name in PROOFS},
    }
    print(json.dumps({"facts": facts, "faults": faults}, indent=2))
    return any(faults.values())


if __name__ == "__main__":
    sys.exit(main())
