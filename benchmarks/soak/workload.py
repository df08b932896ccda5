"""The threads and tasks that make the calls, and those that get in their way."""

import asyncio
import collections
import contextlib
import gc
import itertools
import os
import queue
import random
import re
import signal
import ssl
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import anyio
import httpx
import httpx2

import httpx_liveness
import httpx_liveness.httpx2
from httpx_liveness._queue.line import Line

from .script import GRACE
from .trial import BATCH, OUTCOMES, SCENARIOS, Trial

CANARY = b"canary " * 64
LIBRARIES = {httpx: httpx_liveness, httpx2: httpx_liveness.httpx2}
ENDS_REMEMBERED = 4096
"""The package remembers so many calls' ends, so as to report none twice."""
TICK = 0.05
WORKERS = [SCENARIOS] * 4 + [BATCH] * 2
"""What each worker of a group picks its calls from."""
POOL_SIZES = (2, 2 * len(WORKERS))
"""Each group of workers shares two clients. Calls wait for slots in one, and never in the other."""
CHILD_WORK = (
    ("echo", None),
    ("silent", "stall"),
    ("race-tie", None),
    ("rescue-half", None),
    ("limited-once", None),
    ("done-late", None),
    ("done-never", "leave"),
)
FAULTS = (
    "outlived their limit",
    "healthy calls killed",
    "wrong endings",
    "half answers that ended cleanly",
    "wrong outcomes",
    "rescues missed",
    "requests past the allowance",
    "unrepeatable requests sent twice",
    "wrong bytes",
    "bytes of another call",
    "bytes of two attempts",
    "losers left running",
    "connections kept after late content",
    "kept connections left open",
    "changed canaries",
    "failed children",
    "stray errors",
    "sockets left to a finalizer",
    "leaked slots",
    "turns lost",
    "calls that never ended",
)


class Soak:
    """Any thread may count. The lock covers the counts."""

    def __init__(self, urls, ca, seed):
        self.urls, self.seed = urls, seed
        self.context = ssl.create_default_context(cafile=ca)
        self.numbers = itertools.count()
        self.counts = collections.Counter()
        self.stalled = []
        """The numbers of the steady streams that were ended as stalled."""
        self.lock = threading.RLock()  # A finalizer may count, too.
        self.strangers = queue.PriorityQueue()
        self.goal = self.deadline = self.awake = 0

    def count(self, name, example=None):
        with self.lock:
            self.counts[name] += 1
            is_news = name in FAULTS and example and self.counts[name] <= 5
        if is_news:
            print(f"{name}: {example}", file=sys.stderr)

    def on_event(self, event):
        if event.type != "call_finished":
            return
        call, family = event.call, re.match(r"\w*", event.call.label or "")[0]
        if call.state != OUTCOMES.get(call.label, call.state):
            self.count("wrong outcomes", f"{call.label}: {call.state}, {event.detail}")
        if call.rescued_from and family == "rescue":
            self.count("calls rescued")
        if call.state == "provider_error":
            self.count("errors behind a 200")
        if call.state in ("aborted", "closed"):
            if family == "hold" and call.bytes_received:
                self.count("holds interrupted")
            elif family == "backoff" and call.waited_seconds:
                self.count("back-offs interrupted")
            elif family == "limited" and call.waited_seconds:
                self.count("waits interrupted")
        if family == "limited" and call.requests_refused and call.status_code == 200:
            self.count("calls queued")
        if call.hedged:
            if call.state == "completed":
                self.count("hedges won" if call.hedge_won else "hedges lost")
            elif call.state in ("aborted", "closed"):
                self.count("hedged calls interrupted")

    def client(self, library, size, prefix=""):
        transport = getattr(LIBRARIES[library], f"{prefix}LivenessTransport")(
            verify=self.context,
            trust_env=False,
            on_event=self.on_event,
            limits=library.Limits(max_connections=size),
        )
        return getattr(library, f"{prefix}Client")(transport=transport, timeout=None)

    def stream(self, client, trial, scheme=None, **options):
        url = self.urls[scheme or trial.scheme] + trial.path
        return client.stream("POST", url, content=trial.request, **options)

    def trial(self, work, action=None, rng=random):
        return Trial(next(self.numbers), work, action, rng, lambda: self.awake)

    def trials(self, name, clients, scenarios, is_async):
        rng = random.Random(f"{self.seed} {name} {self.goal}")
        while self.counts["calls"] < self.goal and time.monotonic() < self.deadline:
            work, action = rng.choices(list(scenarios), list(scenarios.values()))[0]
            trial = self.trial(
                work, "abort" if action == "cancel" and not is_async else action, rng
            )
            if trial.action == "abort":
                self.interfere(trial, trial.scope.abort)
            # A batch would crowd the others out of the small pool. And there, a race's one sound
            # attempt might be a hedge that has to give up its slot.
            needs_room = scenarios is BATCH or work == "race-failure"
            yield trial, clients[-1] if needs_room else rng.choice(clients)
            self.judge(trial)
            self.count("calls in a batch" if scenarios is BATCH else "calls")

    def judge(self, trial):
        for finding in trial.judge():
            self.count(finding, trial)
            if finding == "steady streams stalled":
                self.stalled.append(trial.number)

    def interfere(self, trial, action):
        self.strangers.put((time.monotonic() + trial.delay, trial.number, action))

    def keep_time(self, done):
        """It counts ticks, so a process that is starved of CPU is not taken for a late verdict."""
        while not done.wait(TICK):
            self.awake += TICK

    # Making calls.

    def call(self, client, trial, scheme=None):
        try:
            with trial.scope, self.stream(client, trial, scheme) as response:
                trial.begin(response)
                if trial.action == "close":
                    self.interfere(trial, response.close)
                for chunk in response.iter_raw():
                    if trial.take(chunk):
                        break
        except Exception as error:
            trial.error = error

    async def call_async(self, client, trial):
        with anyio.move_on_after(trial.delay if trial.action == "cancel" else None) as timer:
            try:
                async with trial.scope, self.stream(client, trial) as response:
                    trial.begin(response)
                    if trial.action == "close":  # From another thread, and another loop.
                        self.interfere(trial, lambda: asyncio.run(response.aclose()))
                    async for chunk in response.aiter_raw():
                        if trial.take(chunk):
                            break
            except Exception as error:
                trial.error = error
        trial.was_cancelled = timer.cancelled_caught

    def work(self, library, clients, name, scenarios):
        for trial, client in self.trials(name, clients, scenarios, is_async=False):
            if trial.action == "leave":
                with self.client(library, 1) as own:
                    self.call(own, trial)
                continue
            self.call(client, trial)

    async def work_async(self, library, clients, name, scenarios):
        for trial, client in self.trials(name, clients, scenarios, is_async=True):
            if trial.action == "leave":
                async with self.client(library, 1, "Async") as own:
                    await self.call_async(own, trial)
                continue
            await self.call_async(client, trial)

    # A group of workers. When they are done, every slot of their pools must be free to take.

    def run_threads(self, library, clients):
        threads = [
            start(self.work, library, clients, f"{library.__name__} {index}", scenarios)
            for index, scenarios in enumerate(WORKERS)
        ]
        for thread in threads:
            thread.join()
        for client, size in zip(clients, POOL_SIZES, strict=True):
            with (
                contextlib.closing(client),
                self.expecting_slots(library) as timeout,
                contextlib.ExitStack() as held,
            ):
                self.call(client, self.trial("done-never", "leave"))
                for _ in range(size):
                    held.enter_context(self.stream(client, self.trial("drip"), timeout=timeout))

    async def run_tasks(self, library, backend):
        clients = [self.client(library, size, "Async") for size in POOL_SIZES]
        async with anyio.create_task_group() as tasks:
            for index, scenarios in enumerate(WORKERS):
                name = f"{library.__name__} {backend} {index}"
                tasks.start_soon(self.work_async, library, clients, name, scenarios)
        for client, size in zip(clients, POOL_SIZES, strict=True):
            with self.expecting_slots(library) as timeout:
                async with contextlib.aclosing(client), contextlib.AsyncExitStack() as held:
                    await self.call_async(client, self.trial("done-never", "leave"))
                    for _ in range(size):
                        stream = self.stream(client, self.trial("drip"), timeout=timeout)
                        await held.enter_async_context(stream)

    @contextlib.contextmanager
    def expecting_slots(self, library):
        try:
            yield library.Timeout(None, pool=GRACE)
        except library.PoolTimeout:
            self.count("leaked slots")

    # Getting in the way.

    def act_as_stranger(self, done):
        while not (done.is_set() and self.strangers.empty()):
            with contextlib.suppress(queue.Empty):
                when, _, action = entry = self.strangers.get(timeout=0.05)
                if (wait := when - time.monotonic()) > 0.01:  # An earlier one may yet come.
                    self.strangers.put(entry)
                    time.sleep(0.01)
                else:
                    time.sleep(max(0, wait))
                    action()

    def open_canaries(self, done):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "canary")).write_bytes(CANARY)
            while not done.is_set():
                files = [os.open(path, os.O_RDWR) for _ in range(8)]
                time.sleep(0.002)
                for file in files:
                    os.close(file)
                if path.read_bytes() != CANARY:
                    self.count("changed canaries")
                    path.write_bytes(CANARY)

    def fork_now_and_then(self, done, clients):
        """One call is held and one backs off across each fork. The child must spoil neither."""
        with self.client(httpx, 2) as own:
            while not done.is_set():
                waiting = [self.trial("hold-brief"), self.trial("backoff-brief")]
                threads = [start(self.call, own, trial) for trial in waiting]
                time.sleep(0.25)
                for call in own._transport.calls():
                    if call.phase == "waiting":
                        self.count("forks during a back-off")
                    elif call.held_bytes:
                        self.count("forks during a hold")
                shared = (call for client in clients for call in client._transport.calls())
                if any(call.model == "limited" and call.phase == "waiting" for call in shared):
                    self.count("forks with calls in the queue")
                self.fork([own, *clients])
                for thread, trial in zip(threads, waiting, strict=True):
                    thread.join()
                    self.judge(trial)

    def fork(self, clients):
        trials = [self.trial(*scenario) for scenario in CHILD_WORK]
        if (pid := os.fork()) == 0:
            self.act_as_child(clients, trials)
        self.count("forks")
        if status := os.waitpid(pid, 0)[1]:
            self.count("failed children", f"exit code {os.waitstatus_to_exitcode(status)}")

    def act_as_child(self, clients, trials):
        """It uses and closes what it inherited. A plain URL keeps it clear of OpenSSL's locks."""
        code = 1
        try:
            signal.alarm(round(4 * GRACE))
            self.lock = threading.RLock()
            for trial in () if clients[-1].is_closed else trials:
                self.call(clients[-1], trial, "http")
                assert not list(trial.judge()), trial
            for client in clients:
                client.close()
            code = 0
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(code)

    def warm_up(self):
        """So that no child has to import anything, and no cache that fills passes for a leak."""
        for library in LIBRARIES:
            with self.client(library, 2) as client:
                for scenario in CHILD_WORK:
                    self.call(client, self.trial(*scenario), "http")
        with self.client(httpx, 1) as client, httpx_liveness.scope() as scope:
            scope.abort()
            for _ in range(ENDS_REMEMBERED):
                self.call(client, self.trial("echo", "abort"))

    def run(self, goal, deadline):
        self.goal, self.deadline, done = goal, deadline, threading.Event()
        clients = {one: [self.client(one, size) for size in POOL_SIZES] for one in LIBRARIES}
        others = [start(self.act_as_stranger, done) for _ in range(2)]
        others += [start(self.open_canaries, done), start(self.keep_time, done)]
        others.append(start(self.fork_now_and_then, done, [*itertools.chain(*clients.values())]))
        workers = [start(self.run_threads, *group) for group in clients.items()] + [
            start(anyio.run, self.run_tasks, library, backend, backend=backend)
            for library, backend in itertools.product(LIBRARIES, ("asyncio", "trio"))
        ]
        for group in (workers, others):
            give_up_at = max(deadline, time.monotonic()) + 6 * GRACE
            for thread in group:
                thread.join(max(0, give_up_at - time.monotonic()))
                if thread.is_alive():
                    self.count("calls that never ended", f"{thread.name} never finished")
            done.set()
        self.look_for_lost_turns()

    def look_for_lost_turns(self):
        """Every call is over, so no queue may still count a call, or an attempt as under way."""
        time.sleep(0.2)  # The supervisor may be completing the last call's end.
        for line in gc.get_objects():
            if type(line) is Line and (line.calls or line._under_way):
                self.count("turns lost", f"{len(line.calls)} calls, {len(line._under_way)} turns")


def start(work, *arguments, **options):
    thread = threading.Thread(target=work, args=arguments, kwargs=options, daemon=True)
    thread.start()
    return thread
