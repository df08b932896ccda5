"""`python -m benchmarks [PART ...]` prints the cost tables of docs/benchmarks.md."""

import argparse
import os
import platform
from importlib.metadata import version

from . import cpu, hostile, rescue_cost, sdk, server, startup, waiting
from .common import allow_many_files

PARTS = ("sdk", "cpu", "held", "waiting", "scale", "hostile", "import")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
)
parser.add_argument("--work", help="only the CPU rows whose name holds this")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"unknown part {unknown.pop()}")

allow_many_files()
versions = ", ".join(f"{name} {version(name)}" for name in ("httpx", "httpcore", "httpx2"))
print(f"Python {platform.python_version()}, {versions}, {os.cpu_count()} cores")
with server.running() as (urls, ca):
    reports = {
        "sdk": lambda: sdk.report(urls, ca, options.work),
        "cpu": lambda: cpu.report(urls, ca, options.work),
        "held": rescue_cost.report,
        "waiting": lambda: waiting.report(urls, ca),
        "scale": lambda: waiting.report_scale(urls, ca),
        "hostile": hostile.report,
        "import": startup.report_import,
    }
    for part in options.parts or PARTS:
        reports[part]()
