"""What importing the package, and `run`, add to the start of a program."""

import compileall
import os
import statistics
import subprocess
import sys

import httpx_liveness

from .common import heading, row

IMPORT = """
import time, {library}
started = time.perf_counter()
{statement}
print(time.perf_counter() - started)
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
