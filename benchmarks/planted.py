"""Shows that the soak can fail: each fault here goes into a copy of the package, to be caught.

`python -m benchmarks.planted [COUNT ...]` exits 0 only if the soak passes an unchanged copy, each
of its counts has a fault, and each fault still applies and raises its count.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
CALLS, SEEDS = 500, (1, 2, 3, 4)
"""The runs end at the first that catches the fault. Together they are shorter than CI's soak."""
AT_ONCE = 3  # A soak with a fault spends much of its time waiting.


class Fault(NamedTuple):
    """`right` must occur once in `file`, and becomes `wrong`."""

    count: str
    story: str
    file: str
    right: str
    wrong: str
    seconds: float = 120


RELEASE = "if not self._users:\n                self.raw.close()"
FAULTS = [
    Fault(
        "outlived their limit",
        "the ceiling comes 15 s late",
        "_core/limits.py",
        'get("max_call_seconds") or',
        '15 + get("max_call_seconds", inf) or',
    ),
    Fault(
        "healthy calls killed",
        "progress never resets the stall clock",
        "_core/attempt.py",
        "return (self.progress and self.progress.last) or self.moved",
        "return self.moved",
    ),
    Fault(
        "wrong endings",
        "every verdict is raised as a stall",
        "_transport/exchange.py",
        "make_error(verdict.outcome,",
        'make_error("stalled",',
    ),
    Fault(
        "wrong bytes",
        "a chunk is passed on twice",
        "_transport/sync.py",
        "yield chunk\n",
        "yield chunk * 2\n",
    ),
    Fault(
        "bytes of another call",
        "all calls share one buffer",
        "_transport/sync.py",
        "yield chunk\n",
        'chunk, Body.buffer = getattr(Body, "buffer", chunk), chunk; yield chunk\n',
    ),
    Fault(
        "bytes of two attempts",
        "a hedge that wins inherits what the first attempt held",
        "_core/call.py",
        "self._loser, self.attempt = self.attempt, self.hedge",
        "self.hedge._held.extendleft(self.attempt._held or ()); "
        "self._loser, self.attempt = self.attempt, self.hedge",
    ),
    Fault(
        "losers left running",
        "a hedge that loses is cut only when its call ends",
        "_core/call.py",
        "if effects and self.hedge:\n                self.hedge.stop(verdicts.DROPPED)",
        "pass",
    ),
    Fault(
        "no hedges won",
        "no hedge is ever sent",
        "_watchdog/monitor.py",
        "plan.launch()",
        "pass",
    ),
    Fault(
        "connections kept after late content",
        "content after the last frame is taken for harmless",
        "_transport/drain.py",
        "self._meter.first_output is None and ",
        "",
    ),
    Fault(
        "kept connections left open",
        "closing a transport spares the connections that wait aside",
        "_network/pool.py",
        "wires = list(self._wires)",
        "wires = list(set(self._wires) - {one.wire for one in self._aside})",
    ),
    Fault(
        "no connections kept",
        "a close at the last frame cuts the connection",
        "_transport/drain.py",
        "release(reuse=is_clean)",
        "release(reuse=False)",
    ),
    Fault(
        "changed canaries",
        "a socket is written to after its descriptor is released",
        "_network/guard.py",
        RELEASE,
        "if not self._users and (number := self.raw.fileno()) >= 0:\n"
        "                self.raw.close()\n"
        '                __import__("time").sleep(0.002)\n'
        "                with contextlib.suppress(OSError):\n"
        '                    os.pwrite(number, b"alert", 0)',
    ),
    Fault(
        "failed children",
        "a forked child counts on its parent's supervisor thread",
        "_runtime/threads.py",
        "        reset_after_fork(self)\n",
        "",
    ),
    Fault(
        "stray errors",
        "the supervisor's last check of a call raises",
        "_watchdog/monitor.py",
        "self._heartbeat.check(now)",
        "self._heartbeat.check()",
    ),
    Fault(
        "sockets left to a finalizer",
        "a socket is shut down but never closed",
        "_network/guard.py",
        RELEASE,
        "pass",
    ),
    Fault(
        "leaked slots",
        "the first call to be cut costs its pool a slot",
        "_network/pool.py",
        "connection = self._in_use.pop(lease, None)",
        "connection = self._in_use.pop(lease, None); "
        "reuse or self._max == 1 or self._holders.add(None)",
    ),
    Fault(
        "leaked descriptors",
        "a closed socket keeps its descriptor",
        "_network/guard.py",
        RELEASE,
        RELEASE.replace("close", "detach"),
    ),
    Fault(
        "leaked threads",
        "the supervisor's thread never leaves",
        "_watchdog/supervisor.py",
        "_LINGER = 1.0",
        "_LINGER = 1e6",
    ),
    Fault(
        "leaked memory blocks a call",
        "every call's end is remembered for ever",
        "_reporting/dispatcher.py",
        "self._ended.popitem(last=False)",
        "pass",
    ),
    Fault(
        "calls not made",
        "a new connection takes so long that the soak's second half never begins",
        "_network/pool.py",
        "        return Connection(key,",
        '        __import__("time").sleep(0.5)\n        return Connection(key,',
        seconds=5,
    ),
    Fault(
        "no steady streams finished",
        "a stall limit acts as a ceiling",
        "_core/limits.py",
        'get("max_call_seconds") or',
        'min(self.stall, get("max_call_seconds", inf)) or',
    ),
]


class Inconclusive(Exception):
    pass


def soak(calls, seed=1, fault=None):
    """The soak's counts, on a copy of the package."""
    with tempfile.TemporaryDirectory() as folder:
        for package in ("httpx_liveness", "benchmarks"):
            shutil.copytree(ROOT / package, Path(folder, package))
        if fault:
            path = Path(folder, "httpx_liveness", fault.file)
            source = path.read_text() if path.exists() else ""
            if source.count(fault.right) != 1:
                raise Inconclusive(f"it no longer applies to {fault.file}")
            path.write_text(source.replace(fault.right, fault.wrong))
        command = [sys.executable, "-m", "benchmarks.soak", f"--calls={calls}", f"--seed={seed}"]
        command += [f"--seconds={fault.seconds}"] if fault else []
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not result.stdout:
        raise Inconclusive(f"the soak gave no summary:\n{result.stderr[-2000:]}")
    counts = json.loads(result.stdout)["faults"]
    if bool(result.returncode) != any(counts.values()):
        raise Inconclusive(f"the soak exited with {result.returncode} after counting {counts}")
    return counts


def try_out(fault):
    """Whether the soak caught it, and a line that says so."""
    try:
        runs = (soak(CALLS, seed, fault).get(fault.count) for seed in SEEDS)
        found = next(filter(None, runs), 0)
    except Inconclusive as error:
        return False, f"FAILED  {fault.story}: {error}"
    return found > 0, f"{'caught' if found else 'MISSED'}  {fault.story} ({fault.count}: {found})"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted")
    parser.add_argument("counts", nargs="*", help="plant only the faults for these counts")
    planted = {fault.count for fault in FAULTS}
    chosen = set(parser.parse_args().counts) or planted
    if chosen - planted:
        parser.error(f"the counts are: {', '.join(sorted(planted))}")

    counts = soak(2 * CALLS)
    if found := {name: count for name, count in counts.items() if count}:
        return f"The soak fails with no fault planted: {found}"
    if unplanted := counts.keys() - planted:
        return f"No fault is planted for: {', '.join(sorted(unplanted))}"
    failures = 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for is_caught, line in pool.map(try_out, [one for one in FAULTS if one.count in chosen]):
            print(line, flush=True)
            failures += not is_caught
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
