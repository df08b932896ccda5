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
"""The runs end at the first that catches the fault."""
LONGEST_SOAK = 600
AT_ONCE = 3  # A soak with a fault spends much of its time waiting.


class Inconclusive(Exception):
    pass


class Fault(NamedTuple):
    """`right` must occur once in `file`, and becomes `wrong`."""

    count: str
    story: str
    file: str
    right: str
    wrong: str
    seconds: float = 120
    calls: int = CALLS

    def planted(self):
        """The file's source with the fault in it."""
        path = ROOT / "httpx_liveness" / self.file
        source = path.read_text("utf-8") if path.exists() else ""
        if source.count(self.right) != 1:
            raise Inconclusive(f"it no longer applies to {self.file}")
        return source.replace(self.right, self.wrong)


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
        "return self.progress.last or self.moved",
        "return self.moved",
    ),
    Fault(
        "wrong endings",
        "every verdict is raised as a stall",
        "_transport/exchange.py",
        "make_error(outcome,",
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
        "the attempt that succeeds is spliced on to what a failed one held",
        "_transport/body.py",
        "deque() if holder else None",
        'vars(exchange).setdefault("held", deque()) if holder else None',
    ),
    Fault(
        "losers left running",
        "a hedge that loses is cut only when its call ends",
        "_core/race.py",
        "yield from (events.Cut(one.attempt, verdicts.REPLACED), events.Drop(one.attempt))",
        "yield events.Drop(one.attempt)",
    ),
    Fault(
        "no hedges won",
        "no hedge is ever sent",
        "_core/race.py",
        "race.hedges >= race.policy.max_hedges",
        "True",
    ),
    Fault(
        "half answers that ended cleanly",
        "a truncation is not raised by default",
        "_core/limits.py",
        'get("require_complete", True)',
        'get("require_complete", False)',
    ),
    Fault(
        "wrong outcomes",
        "an error behind a 200 is recorded as a success",
        "_core/endings.py",
        "return verdicts.provider_error(info.host, error.code)",
        "return verdicts.COMPLETED",
    ),
    Fault(
        "rescues missed",
        "a truncation is not sent again",
        "_core/policy.py",
        "frozenset(get_args(Cause))",
        'frozenset(get_args(Cause)) - {"truncation"}',
    ),
    Fault(
        "requests past the allowance",
        "the allowance is one too large",
        "_core/race.py",
        "race.attempts_left > 0",
        "race.attempts_left >= 0",
    ),
    Fault(
        "unrepeatable requests sent twice",
        "a request that leaves something behind is rescued too",
        "_transport/exchange.py",
        "reason = why_unrepeatable(info, body)",
        "reason = None",
    ),
    Fault(
        "no calls rescued",
        "a rescue is never reported",
        "_core/call.py",
        "None if has_failed else race.rescued_from",
        "None",
    ),
    Fault(
        "outlived their limit",
        "an abort ends a wait for a turn 15 s late",
        "_transport/recovery.py",
        "yield race.timer - clock.awake()\n",
        "yield race.timer - clock.awake()\n"
        "                end = clock.awake() + 15 * bool(call.verdict and call.is_waiting)\n"
        "                while (left := end - clock.awake()) > 0: yield left\n",
    ),
    Fault(
        "turns lost",
        "a call that is ended while it waits stays in its queue",
        "_transport/recovery.py",
        "call.at_end(place.leave)",
        "call.at_end(lambda: call.race.chosen and not call.is_waiting and place.leave())",
    ),
    Fault(
        "calls that never ended",
        "a call that has waited is sometimes not told of its turn",
        "_queue/keeper.py",
        "        _run(callbacks)\n",
        "        _run(callbacks[: None if int(now * 1000) % 20 else 0])\n",
    ),
    Fault(
        "no calls queued",
        "a refusal goes to the caller",
        "_core/race.py",
        "return not failed.queue_will_retry",
        "return True",
    ),
    Fault(
        "connections kept after late content",
        "content after the last frame is taken for harmless",
        "_transport/drain.py",
        "self._progress.first_output is None and ",
        "",
    ),
    Fault(
        "kept connections left open",
        "closing a transport spares the connections that are draining",
        "_network/pool.py",
        "wires = list(self._wires)",
        "wires = list(set(self._wires) - {one.wire for one in self._draining})",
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
        "_network/guarded_socket.py",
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
        "_network/guarded_socket.py",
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
        "_network/guarded_socket.py",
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
        calls=3000,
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


def soak(calls, seed=1, fault=None):
    """The soak's counts, on a copy of the package."""
    with tempfile.TemporaryDirectory() as folder:
        for package in ("httpx_liveness", "benchmarks"):
            caches = shutil.ignore_patterns("__pycache__")  # Another Python may be writing them.
            shutil.copytree(ROOT / package, Path(folder, package), ignore=caches)
        if fault:
            Path(folder, "httpx_liveness", fault.file).write_text(fault.planted(), "utf-8")
        command = [sys.executable, "-m", "benchmarks.soak", f"--calls={calls}", f"--seed={seed}"]
        command += [f"--seconds={fault.seconds}"] if fault else []
        try:
            result = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=LONGEST_SOAK
            )
        except subprocess.TimeoutExpired:
            raise Inconclusive(f"the soak hung for {LONGEST_SOAK} s") from None
    if not result.stdout:
        raise Inconclusive(f"the soak gave no summary:\n{result.stderr[-2000:]}")
    counts = json.loads(result.stdout)["faults"]
    if bool(result.returncode) != any(counts.values()):
        raise Inconclusive(f"the soak exited with {result.returncode} after counting {counts}")
    return counts


def try_out(fault):
    """Whether the soak caught it, and a line that says so."""
    try:
        runs = (soak(fault.calls, seed, fault).get(fault.count) for seed in SEEDS)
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

    faults = [fault for fault in FAULTS if fault.count in chosen]
    # A count proves nothing if a run of the same length raises it without the fault.
    for calls in {fault.calls for fault in faults}:
        counts = soak(calls)
        if found := {name: count for name, count in counts.items() if count}:
            return f"The soak fails with no fault planted: {found}"
    if unplanted := counts.keys() - planted:
        return f"No fault is planted for: {', '.join(sorted(unplanted))}"
    failures = 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for is_caught, line in pool.map(try_out, faults):
            print(line, flush=True)
            failures += not is_caught
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
