"""`python -m benchmarks.batch [PART ...]` runs batches under rate limits, on real sockets.

The provider is `FaultyProvider`, with time scaled down. This needs the `programs` group, tenacity
and aiolimiter, and for the part "nginx" that program.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from httpx_liveness.testing import FaultyProvider, RateLimit

from . import pictures
from .common import allow_many_files, heading, row

CALLS, REQUESTS, PER = 300, 30, 3.0
LIMITS = {
    "with a hint": RateLimit(requests=REQUESTS, per=PER),
    "no hint": RateLimit(requests=REQUESTS, per=PER, hint=False),
    "refusals count, no hint": RateLimit(
        requests=REQUESTS, per=PER, hint=False, counts_refusals=True
    ),
}
# The program's kind, and whether it runs under `httpx-liveness run`.
CONTENDERS = {
    "SDK alone": ("openai", False),
    "tenacity": ("tenacity", False),
    "inspect-ai": ("inspect-ai", False),
    "aiolimiter": ("aiolimiter", False),
    "httpx-liveness": ("openai", True),
    **{
        f"httpx-liveness, {kind}": (kind, True)
        for kind in ("openai-threads", "anthropic", "google-genai", "litellm")
    },
}
PICTURED = list(CONTENDERS)[:5]
NGINX_LIMITS = {
    "limit_req, 10 a second": (
        "limit_req_zone $server_port zone=z:1m rate=10r/s; limit_req zone=z burst=20 nodelay;"
    ),
    "limit_conn, 5 at once": "limit_conn_zone $server_port zone=z:1m; limit_conn z 5;",
}
PROGRAM = Path(__file__).with_name("batch_program.py")
RUN = ("-m", "httpx_liveness", "run", "--rescue-until", "end")
LONGEST = 600


def provider(limit=None):
    return FaultyProvider("slow", limit=limit, interval=0.05, lifetime=LONGEST)


def run_program(contender, url):
    kind, is_ours = CONTENDERS[contender]
    command = [sys.executable, *RUN * is_ours, PROGRAM, kind, url, str(CALLS), str(REQUESTS / PER)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST)
    if result.returncode:
        raise RuntimeError(f"{contender} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def cell(times, requests):
    return f"{CALLS - len(times)} lost; {times[-1]:.0f} s; {requests / CALLS:.1f}"


def report_contenders(options):
    def contend(contender, limit):
        with provider(limit) as server:
            return run_program(contender, server.url), len(server.requests)

    runs = {}
    with ThreadPoolExecutor(options.at_once) as pool:
        for contender in CONTENDERS:
            for name, limit in LIMITS.items():
                runs[contender, name] = pool.submit(contend, contender, limit)
                time.sleep(5)  # Or their imports and first bursts would compete for the CPU.
    title = f"{CALLS} calls at once, at {REQUESTS} in any {PER:g} s"
    heading(f"{title}: calls lost, the last answer, and requests a call", "", *LIMITS)
    for contender in CONTENDERS:
        row(contender, *(cell(*runs[contender, name].result()) for name in LIMITS))
    if options.picture:
        curves = {contender: runs[contender, "with a hint"].result()[0] for contender in PICTURED}
        title += "; only aiolimiter is told"
        options.picture.write_text(pictures.answered(title, CALLS, curves))


@contextlib.contextmanager
def nginx_before(upstream, limit):
    """Yields its URL, and a function that counts the requests that it has had."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "nginx.conf"), Path(folder, "access.log")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        config.write_text(
            f"daemon off; master_process off; pid {folder}/pid; error_log {folder}/error.log;"
            "events { worker_connections 2048; } http {"
            + "".join(f"{kind}_temp_path {folder};" for kind in kinds)
            + f"{limit} access_log {log}; server {{ listen 127.0.0.1:{port}; location / {{"
            f"proxy_pass {upstream}; proxy_http_version 1.1; }} }} }}"
        )
        with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", config]) as nginx:
            try:
                while nginx.poll() is None and not Path(folder, "pid").exists():
                    time.sleep(0.05)
                yield f"http://127.0.0.1:{port}", lambda: log.read_text().count("POST")
            finally:
                nginx.kill()


def report_nginx(options):
    def contend(contender, limit):
        with provider() as server, nginx_before(server.url, limit) as (url, requests):
            return cell(run_program(contender, url), requests())

    title = f"{CALLS} calls at once, behind nginx: calls lost, the last answer, and requests a call"
    heading(title, "", *NGINX_LIMITS)
    with ThreadPoolExecutor() as pool:
        for contender in ("SDK alone", "httpx-liveness"):
            row(contender, *pool.map(contend, [contender] * 2, NGINX_LIMITS.values()))


if __name__ == "__main__":
    parts = {"contenders": report_contenders, "nginx": report_nginx}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--picture", type=Path, help="where to draw the contenders")
    parser.add_argument("--at-once", type=int, default=12, help="how many batches run together")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    allow_many_files()
    for part in options.parts or parts:
        parts[part](options)
