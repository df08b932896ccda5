"""The line that `run` prints at exit."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.checks import ROOT, posix_only
from support.clients import CHAT
from support.run import CALL, RUN

from httpx_liveness.testing import Fault

RESCUE = ("--rescue-until", "end")
ONE_CALL = "1 model call: 1 answered, 0 rescued, 0 lost; 0 extra requests"
NO_CALLS = "no model calls were seen in this process"
CAPTURING = f"import os; kept = os.dup(2); os.dup2(1, 2); exec({CALL!r}); os.dup2(kept, 2)"
"""As pytest captures stderr while its tests run."""
POOL = """
import multiprocessing, os, sys, httpx

def call(url):
    httpx.post(url, json={"model": "m"}, verify=False).raise_for_status()
    return os.getpid()

if __name__ == "__main__":
    url, method, ending = sys.argv[1:]
    call(url)
    with multiprocessing.get_context(method).Pool(3) as pool:
        print(len(set(pool.map(call, [url] * 12, 1))))
        if ending == "join":
            pool.close(), pool.join()
"""


def lines(stderr):
    prefix = "httpx-liveness: "
    return [line.removeprefix(prefix) for line in stderr.splitlines() if line.startswith(prefix)]


def test_it_counts_model_calls_and_leaves_stdout_and_the_status_alone(start, provide):
    program = """
import sys, httpx
client, url = httpx.Client(verify=False), sys.argv[1]
for path in ("/v1/chat/completions", "/v1/chat/completions", "/health"):
    client.post(url + path, json={"model": "m"} if "chat" in path else {})
sys.stderr = sys.stdout
sys.exit(7)
"""
    flags = (*RESCUE, "--max-attempts=1", "--outage-seconds=0", "--host=127.0.0.1")
    url = provide("healthy", "overloaded", "healthy").url
    result = start(*RUN, *flags, "-c", program, url, check=False)
    assert (result.returncode, result.stdout) == (7, "")
    [line] = lines(result.stderr)
    assert line.startswith("2 model calls: 1 answered, 0 rescued, 1 lost (http_503); 0 extra")


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        ([], "", []),
        ([], "text", [NO_CALLS]),
        (["--config=limits.toml"], "", [NO_CALLS]),
        (["--rescue-until=off"], "text", []),
        (["--rescue-until=off", "--host=a.test"], "text", []),
        ([*RESCUE, "--quiet"], "", []),
    ],
)
def test_off_a_terminal_it_needs_a_rescue(flags, variable, expected, start, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPX_LIVENESS_RESCUE_UNTIL", variable)
    (tmp_path / "limits.toml").write_text("[models.m]\nrescue_until = 'end'")
    program = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    assert lines(start(*RUN, *flags, "-c", program).stderr) == expected


def test_saying_that_there_were_no_calls_loads_next_to_nothing(start):
    stderr = start("-X", "importtime", *RUN, *RESCUE, "-c", "import os; os.write(2, b'$')").stderr
    *imports, line = stderr.partition("$")[2].splitlines()
    assert line.endswith(NO_CALLS)
    assert all("httpx_liveness._reporting" in module for module in imports) and len(imports) <= 2


@posix_only
@pytest.mark.parametrize("program", [CALL, CAPTURING], ids=["plain", "capturing"])
def test_a_terminal_gets_it(program, provide, stack):
    screen, terminal = os.openpty()
    stack.callback(os.close, screen), stack.callback(os.close, terminal)
    command = [sys.executable, *RUN, "-c", program, provide("healthy").url + CHAT]
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.write(terminal, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(screen, 1000)
    assert lines(shown.decode()) == [ONE_CALL]


@posix_only
def test_a_stderr_that_nobody_reads_changes_nothing(stack):
    reader, writer = os.pipe()
    os.close(reader), stack.callback(os.close, writer)
    program = "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)"
    command = [sys.executable, *RUN, *RESCUE, "-c", program]
    assert subprocess.run(command, cwd=ROOT, stderr=writer).returncode == 0


def test_it_counts_under_the_programs_own_install_and_in_its_atexit(start, provide):
    program = f"""
import atexit
atexit.register(exec, {CALL!r}, {{}})
import httpx_liveness
httpx_liveness.install()
exec({CALL!r})
"""
    result = start(*RUN, *RESCUE, "-c", program, provide("healthy").url + CHAT)
    assert lines(result.stderr)[0].startswith("2 model calls: 2 answered")


def test_a_call_that_has_not_ended_is_not_passed_over(start, provide):
    program = """
import sys, threading, time, httpx, httpx_liveness
body = {"json": {"model": "m", "stream": True}, "verify": False, "timeout": None}
threading.Thread(target=httpx.post, args=sys.argv[1:], kwargs=body, daemon=True).start()
while not any(call.requests_sent == 2 for call in httpx_liveness.calls()):
    time.sleep(0.01)
"""
    url = provide("truncated", "silence").url + CHAT
    assert lines(start(*RUN, *RESCUE, "-c", program, url).stderr) == [
        "1 model call: 0 answered, 0 rescued, 0 lost, 1 still in flight; 1 extra request"
    ]


@posix_only
def test_a_forked_child_counts_only_its_own_calls(start, provide):
    program = f"""
import os
exec({CALL!r})
for calls in (0, 1):
    if os.fork() == 0:
        exec({CALL!r} * calls)
        raise SystemExit
    os.wait()
"""
    result = start(*RUN, *RESCUE, "-c", program, provide("healthy").url + CHAT)
    assert lines(result.stderr) == [ONE_CALL] * 2


@posix_only
@pytest.mark.parametrize(
    ("method", "ending"),
    [
        ("fork", "terminate"),
        ("spawn", "join"),
        pytest.param("fork", "join", marks=pytest.mark.full),
        pytest.param("spawn", "terminate", marks=pytest.mark.full),
        pytest.param("forkserver", "terminate", marks=pytest.mark.full),
    ],
)
def test_each_worker_of_a_pool_prints_its_own(method, ending, start, provide, tmp_path):
    (tmp_path / "app.py").write_text(POOL)
    url = provide("healthy", lifetime=100).url + CHAT
    result = start(*RUN, *RESCUE, "--ledger=calls.jsonl", "app.py", url, method, ending)
    *workers, parent = lines(result.stderr)
    assert (parent, len(workers)) == (ONE_CALL, int(result.stdout))
    assert sum(int(line.split()[0]) for line in workers) == 12
    report = start("-m", "httpx_liveness", "report", "calls.jsonl", "--json")
    assert json.loads(report.stdout)["groups"][0]["calls"] == 13


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's mutex")
@pytest.mark.parametrize(
    ("library", "fatal", "printed"),
    [
        ("CDLL", "SIGTERM", [ONE_CALL]),
        pytest.param("PyDLL", "SIGALRM", [], id="holding the GIL", marks=pytest.mark.full),
    ],
)
def test_a_worker_that_is_stuck_in_c_still_dies(library, fatal, printed, start, provide):
    program = f"""
import ctypes, multiprocessing, time

def work(is_called):
    exec({CALL!r})
    lock, mutex = ctypes.{library}(None).pthread_mutex_lock, ctypes.create_string_buffer(100)
    is_called.set()
    lock(mutex), lock(mutex)

context = multiprocessing.get_context("fork")
is_called = context.Event()
worker = context.Process(target=work, args=[is_called], daemon=True)
worker.start(), is_called.wait(), time.sleep(0.5), worker.terminate(), worker.join(25)
print(worker.exitcode)
worker.kill()
"""
    result = start(*RUN, *RESCUE, "-c", program, provide("healthy").url + CHAT)
    assert int(result.stdout.split()[-1]) == -getattr(signal, fatal)
    assert lines(result.stderr) == printed


def test_a_hung_call_that_the_program_gives_up_on_is_lost(start, provide):
    program = """
import asyncio, sys, httpx, httpx_liveness

async def main():
    async with httpx.AsyncClient(verify=False) as client:
        call = asyncio.create_task(client.post(sys.argv[1], json={"model": "m", "stream": True}))
        while not httpx_liveness.calls() or not httpx_liveness.calls()[0].bytes_received:
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.wait([call])

asyncio.run(main())
"""
    result = start(*RUN, *RESCUE, "-c", program, provide(Fault("stall", "text")).url + CHAT)
    assert lines(result.stderr) == [
        "1 model call: 0 answered, 0 rescued, 1 lost (closed); 0 extra requests"
    ]
