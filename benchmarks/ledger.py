"""`python -m benchmarks.ledger [MEGABYTES]` times the commands that read a large ledger."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from httpx_liveness import CallStatus, Event
from httpx_liveness._reporting import ledger

from .common import heading, row

# It reports on itself, since the usage that a parent sees includes the parent's own peak.
MEASURED = """
import runpy, sys, time
try:
    runpy.run_module("httpx_liveness", run_name="__main__")
finally:
    from benchmarks.common import resident_kb
    print(time.process_time(), resident_kb("VmHWM"), file=sys.stderr)
"""
SAMPLE = Path(__file__).parents[1] / "tests/data/ledger-v1.jsonl"
LEDGERS = {
    "20 models": lambda n: {"model": f"model-{n % 20}"},
    "a new origin and model in each call": lambda n: {
        "model": f"model-{n}",
        "endpoint": f"https://host-{n}.example/v1/messages",
    },
    "lines of 900 KB": lambda n: {"model": f"{n:9}" * 100_000},
}
STATUS_FLAGS = (
    *("", "--all", "--label healthy", "--label absent", "--label heal*", "--label absent*"),
    *("--label 夜間", "--failed", "--summary"),
)
COMMANDS = {"20 models": [["report"], *(["status", *flags.split()] for flags in STATUS_FLAGS)]}
ABSENT = ("absent", "absent*", "夜間")


def write(path, size, fields_of):
    """Ten healthy calls a second, up to now, of three lines each. Returns how many."""
    records = [json.loads(line) for line in SAMPLE.read_text().splitlines()[:3]]
    chance = random.Random(0)

    def lines(number, at):
        first, idle = chance.lognormvariate(0, 1), chance.lognormvariate(-1, 1)
        times = {"first_output_seconds": first, "longest_idle_seconds": idle}
        for record in records:
            is_last = record is records[-1]
            call = record["call"] | {"call_id": f"{number:016x}"} | fields_of(number)
            status = CallStatus(**call, **times if is_last else {})
            event = Event(record["type"], at, status, None, first if is_last else None)
            yield ledger.line(event, 120.0)

    calls, end = size // len("".join(lines(10**5, time.time()))), time.time()
    with path.open("w") as file:
        for number in range(calls):
            file.writelines(lines(number, end - (calls - number) / 10))
    return calls


def measure(path, calls, arguments):
    started = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, arguments[0], path, "--json", *arguments[1:]]
    result = subprocess.run(command, capture_output=True, text=True)
    elapsed = time.perf_counter() - started
    assert result.returncode == (arguments[-1] in ABSENT), result.stderr
    if arguments == ["report"]:
        assert sum(group["calls"] for group in json.loads(result.stdout)["groups"]) == calls
    cpu, kilobytes = map(float, result.stderr.split()[-2:])
    return f"{elapsed:.2f} s", f"{cpu:.2f} s", f"{kilobytes / 1000:.0f} MB"


def report(megabytes):
    title = f"A ledger of {megabytes:,} MB, just written: the whole process"
    heading(title, "ledger", "calls", "command", "time", "CPU", "peak memory")
    with tempfile.TemporaryDirectory() as folder:
        for name, fields_of in LEDGERS.items():
            calls = write(path := Path(folder, "ledger"), megabytes * 10**6, fields_of)
            for arguments in COMMANDS.get(name, [["report"]]):
                row(
                    name, f"{calls:,}", f"`{' '.join(arguments)}`", *measure(path, calls, arguments)
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledger")
    parser.add_argument("megabytes", nargs="?", type=int, default=1000, metavar="MEGABYTES")
    report(parser.parse_args().megabytes)
