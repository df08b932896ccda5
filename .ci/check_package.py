"""Builds the package, installs it outside the checkout in each way, and uses it as a user would."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = (sys.executable, "-m", "uv", "--quiet")
TYPED = """
import httpx
from httpx_liveness import CallStatus
from httpx_liveness import LivenessTransport
from httpx_liveness import scope

transport = LivenessTransport(stall_timeout=5, hosts={"*.example.com": {"max_call_seconds": 0}})
client = httpx.Client(transport=transport)
newest: CallStatus | None = transport.status()
ended: int = scope(label="job").abort()
LivenessTransport(stall_timeout="5")  # type: ignore[arg-type]
LivenessTransport(stal_timeout=5)  # type: ignore[call-arg]
"""
WITHOUT_EXTRAS = """
import importlib.metadata, importlib.util, httpx_liveness
package = importlib.metadata.distribution("httpx-liveness")
assert package.version == httpx_liveness.__version__ and package.read_text("licenses/LICENSE")
assert not any(map(importlib.util.find_spec, ["httpx2", "opentelemetry"]))
"""
WITH_EXTRAS = """
import httpx2
from httpx_liveness.httpx2 import AsyncLivenessTransport
from httpx_liveness.otel import MetricsHook

httpx2.AsyncClient(transport=AsyncLivenessTransport(on_event=MetricsHook()))
"""
# A program that knows nothing of the package. Its provider cuts the first answer halfway.
UNAWARE = """
import sys, httpx
reply = httpx.post(sys.argv[1] + "/v1/chat/completions", json={"model": "m", "stream": True})
print(reply.text)
"""
RESCUE = """
import subprocess, sys
from httpx_liveness.testing import FaultyProvider

def ask(*command):
    with FaultyProvider(["truncated", "healthy"]) as provider:
        output = subprocess.check_output([*command, "unaware.py", provider.url], text=True)
    return len(provider.requests), output.count('"assistant"'), output.count("[DONE]")

assert (seen := ask(sys.executable)) == (1, 1, 0), seen
assert (seen := ask(sys.argv[1], "run", "--rescue-until", "end")) == (2, 1, 1), seen
"""
BATCH = """
import sys, httpx
from concurrent.futures import ThreadPoolExecutor

client = httpx.Client()

def ask(number):
    return client.post(sys.argv[1] + "/v1/chat/completions", json={"model": "m"}).status_code

print(list(ThreadPoolExecutor(30).map(ask, range(30))).count(200))
"""
THROTTLE = """
import subprocess, sys
from httpx_liveness.testing import FaultyProvider, RateLimit

def answered(*command):
    with FaultyProvider(["healthy"], limit=RateLimit(requests=10, per=2)) as provider:
        return int(subprocess.check_output([*command, "batch.py", provider.url]))

assert (seen := answered(sys.executable)) < 30, seen
assert (seen := answered(sys.argv[1], "run", "--rescue-until", "end")) == 30, seen
"""


def check(folder, source, extras):
    def run(*command):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    folder.mkdir()
    python = folder / "venv/bin/python"
    run(*UV, "venv", "--python", sys.executable, "venv")
    requirement = f"httpx-liveness{extras} @ {source}"
    run(*UV, "pip", "install", "--python", python, requirement)
    assert b"StreamStalled" in run(python, "-m", "httpx_liveness", "demo")
    guarded = "import httpx; print(httpx.HTTPTransport.handle_request.__wrapped__)"
    run(folder / "venv/bin/httpx-liveness", "run", "-c", guarded)
    (folder / "unaware.py").write_text(UNAWARE)
    run(python, "-c", RESCUE, folder / "venv/bin/httpx-liveness")
    (folder / "batch.py").write_text(BATCH)
    run(python, "-c", THROTTLE, folder / "venv/bin/httpx-liveness")
    run(python, "-c", WITH_EXTRAS if extras else WITHOUT_EXTRAS)
    assert list(folder.glob("venv/lib/*/site-packages/httpx_liveness/py.typed"))
    if source.endswith(".whl"):  # The other sources give the same files, and mypy is slow.
        # Under --strict an unused ignore is an error, so this fails if the types are not seen.
        (folder / "user.py").write_text(TYPED + WITH_EXTRAS * bool(extras))
        run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "user.py")
    return f"ok: {source.rpartition('/')[2] if source.startswith('file') else 'git URL'} {extras}"


with tempfile.TemporaryDirectory() as temporary:
    work = Path(temporary)
    build = [*UV, "build", "--python", sys.executable, "--out-dir", work / "dist", ROOT]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    [wheel], [sdist] = (list(work.glob(f"dist/*.{suffix}")) for suffix in ("whl", "tar.gz"))
    git_url = "git+" + ROOT.as_uri()
    cases = [
        (source, extras) for source in (wheel.as_uri(), git_url) for extras in ("", "[httpx2,otel]")
    ]
    cases.append((sdist.as_uri(), ""))
    with ThreadPoolExecutor(2) as pool:
        checks = [pool.submit(check, work / str(n), *case) for n, case in enumerate(cases)]
        for future in checks:
            print(future.result())
