import importlib
import json
import multiprocessing
import resource
import ssl
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

LIBRARIES = ("httpx", "httpx2")


def make_client(library, is_async, is_ours, ca, **settings):
    """Ours gets the limits of a remote host, although the server is on loopback."""
    module, prefix = importlib.import_module(library), "Async" * is_async
    limits = module.Limits(max_connections=None, max_keepalive_connections=100)
    arguments = {
        "verify": ssl.create_default_context(cafile=ca),
        "limits": limits,
        "trust_env": False,
    }
    if is_ours:
        ours = importlib.import_module("httpx_liveness" + ".httpx2" * (library == "httpx2"))
        remote = {"stall_timeout": 600, "max_call_seconds": 1800, "probe_interval": 300}
        transport = getattr(ours, f"{prefix}LivenessTransport")(**arguments, **remote | settings)
    else:
        transport = getattr(module, f"{prefix}HTTPTransport")(**arguments)
    timeout = module.Timeout(600, connect=5)  # The SDKs' default.
    return getattr(module, f"{prefix}Client")(transport=transport, timeout=timeout)


def in_new_process(module, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def side_by_side(contend, contenders, **arguments):
    """Runs `contend` on each contender in a process of its own. `everybody` is their barrier."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(contenders), context) as pool:
        work = partial(contend, everybody=manager.Barrier(len(contenders)), **arguments)
        return dict(zip(contenders, pool.map(work, contenders.values()), strict=True))


def resident_kb(field="VmRSS"):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def allow_many_files():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title, *cells):
    print(f"\n{title}\n")
    row(*cells)
    print("|" + "---|" * len(cells))
