"""A seeded soak: calls over TLS from threads and tasks, under every kind of interference.

`python -m benchmarks.soak [--calls N] [--seconds S] [--seed K]` exits 0 only if it made its calls
and every count is zero. The seed fixes what each worker does, though not how they interleave.
"""

import argparse
import asyncio
import collections
import contextlib
import gc
import itertools
import json
import logging
import os
import queue
import random
import ssl
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import anyio
import httpx
import httpx2

import httpx_liveness
import httpx_liveness.httpx2
from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled, find_error

from . import server

LIMIT = 0.05
GRACE = 5.0
CANARY = b"canary " * 64
WORKERS_A_CLIENT = 4
FAULTS = (
    "outlived their limit",
    "healthy calls killed",
    "wrong bytes",
    "wrong endings",
    "changed canaries",
    "failed children",
)
LIBRARIES = {httpx: httpx_liveness, httpx2: httpx_liveness.httpx2}
# What the server does, what we do to the call, and how often.
SCENARIOS = {
    ("echo", None): 60,
    ("echo", "abort"): 8,
    ("echo", "close"): 4,
    ("echo", "cancel"): 4,
    ("echo-eof", "abort"): 3,
    ("echo-eof", "close"): 2,
    ("silent", "stall"): 2,
    ("pings", "stall"): 2,
    ("pings-once", "reconnect"): 2,
    ("drip", "ceiling"): 2,
    ("reset", None): 2,
    ("silent", "abort"): 2,
    ("drip", "abort"): 2,
    ("drip", "close"): 3,
    ("pings", "cancel"): 2,
}
SETTINGS = {
    "stall": {"stall_timeout": LIMIT},
    "reconnect": {"first_progress_timeout": LIMIT, "reconnects": 1000},
    "ceiling": {"max_call_seconds": LIMIT},
}


class Trial:
    """One call: what to send, and whether what came of it was right."""

    def __init__(self, soak, rng, is_async):
        self.soak, self.number = soak, next(soak.numbers)
        self.work, self.action = rng.choices(list(SCENARIOS), list(SCENARIOS.values()))[0]
        if self.action == "cancel" and not is_async:
            self.action = "abort"
        self.delay = rng.random() ** 2 * 0.03
        self.scope = httpx_liveness.scope(
            **{"max_call_seconds": 60, **SETTINGS.get(self.action, {})}
        )
        self.url = f"{soak.url}/{self.work}/{self.number}"
        self.body, self.error, self.was_cancelled = b"", None, False
        self.started = time.monotonic()
        if self.action == "abort":
            self.interfere(self.scope.abort)

    def interfere(self, action):
        self.soak.strangers.put((time.monotonic() + self.delay, self.number, action))

    def judge(self):
        ours = find_error(self.error)
        content, expected = self.body.replace(server.PING, b""), server.own_frame(self.number)
        can_finish = self.work.startswith("echo") or self.action == "reconnect"
        is_whole = can_finish and content == expected * 3
        if self.action is None and self.work == "echo":
            self.soak.count("healthy calls killed", self.error is not None)
        elif self.action == "close" and isinstance(
            self.error, (httpx.StreamClosed, httpx2.StreamClosed)
        ):
            pass  # Closed before its first read, which httpx itself refuses.
        elif self.error is not None:
            allowed = {"stall": StreamStalled, "ceiling": CallDeadlineExceeded}
            allowed |= dict.fromkeys(("abort", "close"), CallAborted)
            is_right = (
                ours is None
                if self.work == "reset"
                else isinstance(ours, allowed.get(self.action, ()))
            )
            is_early = self.action in SETTINGS and time.monotonic() - self.started < LIMIT
            self.soak.count("wrong endings", not is_right or is_early)
            if not is_right:
                print(self.work, self.action, repr(self.error), file=sys.stderr)
        if self.error is None and not self.was_cancelled:
            self.soak.count("wrong endings", not is_whole)
        self.soak.count(
            "wrong bytes", not (expected * (len(content) // len(expected) + 1)).startswith(content)
        )
        if self.action not in (None, "reconnect"):
            self.soak.count("outlived their limit", time.monotonic() - self.started > LIMIT + GRACE)
        self.soak.count("calls")


class Soak:
    def __init__(self, url, ca, seed):
        self.url, self.seed = url, seed
        self.context = ssl.create_default_context(cafile=ca)
        self.numbers = itertools.count()
        self.counts = collections.Counter()
        self.lock = threading.Lock()
        self.strangers = queue.PriorityQueue()
        self.goal = self.deadline = 0

    def count(self, name, happened=True):
        with self.lock:
            self.counts[name] += happened

    def trials(self, name, is_async):
        rng = random.Random(f"{self.seed} {name} {self.goal}")
        while self.counts["calls"] < self.goal and time.monotonic() < self.deadline:
            yield (trial := Trial(self, rng, is_async))
            trial.judge()

    def client(self, library, prefix=""):
        arguments = {"verify": self.context, "trust_env": False, "on_event": lambda event: None}
        limits = library.Limits(max_connections=WORKERS_A_CLIENT - 1)  # So that some calls queue.
        transport = getattr(LIBRARIES[library], f"{prefix}LivenessTransport")(
            **arguments, limits=limits
        )
        return getattr(library, f"{prefix}Client")(transport=transport, timeout=None)

    def work_sync(self, client, name):
        for trial in self.trials(name, is_async=False):
            try:
                with trial.scope, client.stream("POST", trial.url) as response:
                    if trial.action == "close":
                        trial.interfere(response.close)
                    for chunk in response.iter_raw():
                        trial.body += chunk
            except Exception as error:
                trial.error = error

    async def work_async(self, client, name):
        for trial in self.trials(name, is_async=True):
            with anyio.move_on_after(trial.delay if trial.action == "cancel" else None) as timer:
                try:
                    with trial.scope:
                        async with client.stream("POST", trial.url) as response:
                            if trial.action == "close":  # From another thread, and another loop.
                                trial.interfere(lambda r=response: asyncio.run(r.aclose()))
                            async for chunk in response.aiter_raw():
                                trial.body += chunk
                except Exception as error:
                    trial.error = error
            trial.was_cancelled = timer.cancelled_caught

    async def run_loop(self, library, backend):
        async with self.client(library, "Async") as client, anyio.create_task_group() as tasks:
            for index in range(WORKERS_A_CLIENT):
                tasks.start_soon(self.work_async, client, f"{library.__name__} {backend} {index}")

    def act_as_stranger(self, done):
        while not (done.is_set() and self.strangers.empty()):
            with contextlib.suppress(queue.Empty):
                when, _, action = self.strangers.get(timeout=0.05)
                time.sleep(max(0, when - time.monotonic()))
                action()

    def open_canaries(self, done):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "canary")).write_bytes(CANARY)
            while not done.is_set():
                files = [os.open(path, os.O_RDWR) for _ in range(8)]
                time.sleep(0.002)
                for file in files:
                    os.close(file)
                self.count("changed canaries", path.read_bytes() != CANARY)

    def fork_now_and_then(self, done, clients):
        """The child closes what it inherited. A plain URL keeps it clear of OpenSSL's locks."""
        while not done.wait(1):
            if (pid := os.fork()) == 0:
                code = 1
                try:
                    clients[0].get(self.plain_url + "/echo/0").raise_for_status()
                    for client in clients:
                        client.close()
                    code = 0
                finally:
                    os._exit(code)
            self.count("forks")
            self.count("failed children", os.waitpid(pid, 0)[1] != 0)

    def run(self, goal, deadline):
        self.goal, self.deadline, done = goal, deadline, threading.Event()

        def start(work, *arguments, **options):
            thread = threading.Thread(target=work, args=arguments, kwargs=options, daemon=True)
            thread.start()
            return thread

        with self.client(httpx) as first, self.client(httpx2) as second:
            others = [start(self.act_as_stranger, done) for _ in range(2)]
            others += [
                start(self.open_canaries, done),
                start(self.fork_now_and_then, done, [first, second]),
            ]
            workers = [
                start(self.work_sync, client, f"{which} {index}")
                for which, client in enumerate((first, second))
                for index in range(WORKERS_A_CLIENT)
            ] + [
                start(anyio.run, self.run_loop, library, backend, backend=backend)
                for library, backend in itertools.product(LIBRARIES, ("asyncio", "trio"))
            ]
            for group in (workers, others):
                for thread in group:
                    thread.join(max(0, deadline - time.monotonic()) + 30)
                    self.count("outlived their limit", thread.is_alive())
                done.set()


def census():
    """Descriptors are counted before a collection, so that no finalizer can hide a leak."""
    patience = time.monotonic() + 15
    while threading.active_count() > 1 and time.monotonic() < patience:
        time.sleep(0.1)
    descriptors = len(os.listdir("/dev/fd"))
    gc.collect()
    return descriptors, threading.active_count(), sys.getallocatedblocks()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("httpx_liveness").setLevel(logging.ERROR)
    unclosed = []
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", "unclosed", ResourceWarning)
    warnings.showwarning = lambda message, *_, **__: unclosed.append(str(message))

    with server.running() as (urls, ca):
        soak, started = Soak(urls["https"], ca, options.seed), time.monotonic()
        soak.plain_url = urls["http"]
        with soak.client(httpx) as client:  # So that no child has to import anything.
            client.get(soak.plain_url + "/echo/0")
        soak.run(options.calls // 5, started + options.seconds)  # Fills every cache.
        before, calls_before = census(), soak.counts["calls"]
        soak.run(options.calls, started + options.seconds)
        descriptors, threads, blocks = (b - a for a, b in zip(before, census(), strict=True))

    faults = {name: soak.counts[name] for name in FAULTS}
    faults |= {"leaked descriptors": max(0, descriptors), "leaked threads": threads}
    faults["sockets left to a finalizer"] = len(unclosed)
    faults["leaked memory blocks a call"] = max(0, blocks) // (soak.counts["calls"] - calls_before)
    facts = {name: soak.counts[name] for name in ("calls", "forks")}
    facts |= {"seconds": round(time.monotonic() - started), "memory blocks gained": blocks}
    print(json.dumps(facts | faults, indent=2), *unclosed[:5], sep="\n")
    return soak.counts["calls"] < options.calls or any(faults.values())


if __name__ == "__main__":
    sys.exit(main())
