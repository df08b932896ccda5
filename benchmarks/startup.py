"""Import time, and the status command on a large ledger."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx_liveness

from .common import heading, row

IMPORT = """
import time, {library}
started = time.perf_counter()
{statement}
print(time.perf_counter() - started)
"""
STATUS = """
import runpy, sys
try:
    runpy.run_module("httpx_liveness", run_name="__main__")
finally:
    print(*[line for line in open("/proc/self/status") if "VmHWM" in line], file=sys.stderr)
"""


def report_import():
    compileall.compile_dir(httpx_liveness.__path__[0], quiet=1)  # As an installer would.
    heading("Import time on top of the library: the median of 21", "statement", "time")
    for library, statement in (
        ("httpx", "import httpx_liveness"),
        ("httpx", "from httpx_liveness import LivenessTransport"),
        ("httpx2", "import httpx_liveness.httpx2"),
    ):
        command = [sys.executable, "-c", IMPORT.format(library=library, statement=statement)]
        times = [float(subprocess.check_output(command)) for _ in range(21)]
        row(f"`{statement}`", f"{statistics.median(times) * 1000:.1f} ms")
    added = [cpu_seconds("-m", "httpx_liveness", "run") - cpu_seconds() for _ in range(21)]
    row("`run`, as CPU time added to an empty program", f"{statistics.median(added) * 1000:.1f} ms")


def cpu_seconds(*launcher):
    command = [sys.executable, *launcher, "-c", "pass"]
    usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)[2]
    return usage.ru_utime + usage.ru_stime


def write_ledger(path, size):
    """Ten calls a second, up to now. The last hundred are still active."""
    sample = Path(__file__).parents[1] / "tests/data/ledger-v1.jsonl"
    records = [json.loads(line) for line in sample.read_text().splitlines()[:3]]
    for record in records:
        record["time"], record["call"]["call_id"] = "TIME", "ID"
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
    calls, end = size // len("".join(lines)), time.time()
    with path.open("w") as file:
        for number in range(calls):
            text = "".join(lines[: 2 if number >= calls - 100 else 3])
            text = text.replace('"TIME"', f"{end - (calls - number) / 10:.6f}")
            file.write(text.replace('"ID"', f'"{number:016x}"'))


def report_status():
    heading("`status` on a 1 GB ledger: the whole process", "arguments", "time", "peak memory")
    with tempfile.TemporaryDirectory() as folder:
        write_ledger(path := Path(folder, "ledger"), 10**9)
        for flags in ([], ["--all"], ["--label", "healthy"], ["--label", "absent"]):
            started = time.perf_counter()
            command = [sys.executable, "-c", STATUS, "status", path, "--json", *flags]
            result = subprocess.run(command, capture_output=True, text=True)
            elapsed, kilobytes = time.perf_counter() - started, int(result.stderr.split()[-2])
            assert result.returncode == ("absent" in flags), result.stderr
            assert "--all" not in flags or len(json.loads(result.stdout)) == 100
            row(f"`{' '.join(['PATH', *flags])}`", f"{elapsed:.2f} s", f"{kilobytes / 1000:.0f} MB")
