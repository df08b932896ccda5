"""Checks against a real model server: `python -m benchmarks.real_model MODEL.gguf [PART ...]`.

It starts `llama-server` and `nginx` from the PATH, on loopback. Not part of CI.
"""

import argparse
import collections
import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx2
import openai

from httpx_liveness import CallAborted, StreamStalled, find_error
from httpx_liveness._policy.pace import SHORTEST_DELAY
from httpx_liveness._progress.repeats import BLOCK, BLOCKS_IN_A_LOOP
from httpx_liveness.httpx2 import LivenessTransport

from . import real_model_client
from .common import heading, row

STALL = 2.0
LOOP_STALL, LOOP_PROMPT = 10.0, "List every reason why the sky is blue, in one long paragraph."
LOOP_CASES = {
    "stalled": (3900, {"temperature": 0}),
    "completed": (2200, {"temperature": 0.8, "frequency_penalty": 1.0}),
}
CALLS, KILLED_IN = 30, (5, 15, 25)
KILLED_AFTER_TOKENS = 8
LONG_PROMPT = "Sum this up: " + " ".join(f"Item {n} is in box {n * 7}." for n in range(100))
GUARDS = {
    "openai alone": (),
    "under `run --rescue-until end`": ("-m", "httpx_liveness", "run", "--rescue-until", "end"),
}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def is_up(url):
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(url + "/health", trust_env=False, verify=False).is_success


class LlamaServer:
    def __init__(self, model):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size 4096 --slots"
        options += " --flash-attn off"  # On one CPU thread, that is much faster.
        self._command = ["llama-server", "--model", model, *options.split()]
        self.process = subprocess.Popen(self._command, **QUIET)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.process = subprocess.Popen(self._command, **QUIET)

    def tokens_so_far(self):
        """Of each answer that it is working on."""
        slots = httpx2.get(self.url + "/slots", trust_env=False, verify=False).json()
        return [slot["next_token"][0]["n_decoded"] for slot in slots if slot["is_processing"]]


@contextlib.contextmanager
def nginx_before(upstream):
    """Yields its URL, and a function that counts the model calls that it has passed on."""
    with tempfile.TemporaryDirectory() as folder:
        port, config, log = free_port(), Path(folder, "nginx.conf"), Path(folder, "access.log")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        config.write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{"
            + "".join(f"{kind}_temp_path {folder};" for kind in kinds)
            + f"access_log {log}; server {{ listen 127.0.0.1:{port}; location / {{"
            f"proxy_pass {upstream}; proxy_http_version 1.1; proxy_buffering off;"
            "proxy_read_timeout 600; } } }"
        )
        with subprocess.Popen(
            ["nginx", "-e", "stderr", "-p", folder, "-c", config], **QUIET
        ) as nginx:
            try:
                seconds_until(lambda: is_up(f"http://127.0.0.1:{port}"))
                yield f"http://127.0.0.1:{port}", lambda: log.read_text().count("POST")
            finally:
                nginx.kill()


def generate(client, tokens, prompt="Tell a long story.", **options):
    return client.chat.completions.create(
        model="local",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=tokens,
        stream=True,
        extra_body={"ignore_eos": True},
        **options,
    )


def ending_after_ten_tokens(client, interfere):
    """Our error, and how long after the interference it came."""
    try:
        for number, _ in enumerate(generate(client, 3000)):
            if number == 10:
                started = time.monotonic()
                threading.Thread(target=interfere).start()
    except openai.APIConnectionError as error:
        return find_error(error), time.monotonic() - started
    raise AssertionError("the generation ran to its end")


def seconds_until(condition):
    started = time.monotonic()
    while not condition():
        assert time.monotonic() - started < 30, "the server never got there"
        time.sleep(0.02)
    return time.monotonic() - started


def check_endings(server):
    def is_generating():
        return bool(server.tokens_so_far())

    transport = LivenessTransport(stall_timeout=STALL, first_progress_timeout=30)
    http_client = openai.DefaultHttpxClient(transport=transport)
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", http_client=http_client)

    chunks, status = sum(1 for _ in generate(client, 300)), transport.status()
    assert status.state == "completed" and status.elapsed_seconds > 2 * STALL, status
    print(f"a slow generation finished: {chunks} chunks in {status.elapsed_seconds:.1f} s")

    error, seconds = ending_after_ten_tokens(
        client, lambda: server.process.send_signal(signal.SIGSTOP)
    )
    server.process.send_signal(signal.SIGCONT)
    assert isinstance(error, StreamStalled), error
    print(f"a stopped server was a stall after {seconds:.2f} s (stall_timeout={STALL:g})")
    seconds_until(lambda: not is_generating())

    error, _ = ending_after_ten_tokens(client, lambda: is_generating() and transport.abort_all())
    assert isinstance(error, CallAborted), error
    seconds = seconds_until(lambda: not is_generating())
    assert seconds < 3
    print(f"an abort stopped the generation within {seconds:.2f} s")


def check_loops(server):
    """At temperature 0 a small model soon loops. With a penalty on repeats, it does not."""
    transport = LivenessTransport(stall_timeout=LOOP_STALL, first_progress_timeout=60)
    http_client = openai.DefaultHttpxClient(transport=transport)
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", http_client=http_client)
    for expected, (tokens, sampling) in LOOP_CASES.items():
        text = ""
        try:
            for chunk in generate(client, tokens, LOOP_PROMPT, seed=1, **sampling):
                text += chunk.choices[0].delta.content or ""
        except openai.APITimeoutError as error:
            assert "only keep-alives" in str(find_error(error)), "the server itself was too slow"
        status = transport.status()
        print(f"with {sampling}: {status.state} after {len(text):,} characters")
        assert status.state == expected and len(text) > BLOCK * BLOCKS_IN_A_LOOP, text[-500:]


def with_restarts(server, guard):
    """How the calls ended, and their requests; then a long prefill's seconds and requests."""
    with nginx_before(server.url) as (url, count_requests):
        command = [sys.executable, *guard, real_model_client.__file__, url + "/v1"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, **pipes) as program:

            def ask(prompt, kill=False):
                if kill:  # The last kill may still be losing calls, and this one must find one.
                    seconds_until(lambda: is_up(url))
                print(prompt, file=program.stdin, flush=True)
                if kill:
                    # A slot shows its last answer's count until the next one has begun.
                    middle = range(
                        KILLED_AFTER_TOKENS, real_model_client.TOKENS - KILLED_AFTER_TOKENS
                    )
                    seconds_until(lambda: any(n in middle for n in server.tokens_so_far()))
                    server.restart()
                return program.stdout.readline().strip()

            def settled_count():
                time.sleep(0.5)  # nginx logs a request once it is over.
                return count_requests()

            endings = collections.Counter(
                ask(f"Tell story number {number}.", number in KILLED_IN) for number in range(CALLS)
            )
            seconds_until(lambda: is_up(url))
            requests, began = settled_count(), time.monotonic()
            assert ask(f"{len(guard)}. {LONG_PROMPT}") == "whole"  # The number defeats the cache.
            return endings, requests, time.monotonic() - began, settled_count() - requests


def check_rescue(server):
    title = f"{CALLS} streamed calls through nginx, and {len(KILLED_IN)} kills in mid-answer"
    columns = ("whole", "half an answer", "lost", "requests", "a long prefill", "its requests")
    heading(title, "program", *columns)
    for name, guard in GUARDS.items():
        endings, requests, seconds, prefills = with_restarts(server, guard)
        counts = (endings[ending] for ending in ("whole", "half", "lost"))
        row(name, *counts, requests, f"{seconds:.0f} s", prefills)
        assert (endings["whole"] == CALLS) == bool(guard), endings
        assert seconds > 2 * SHORTEST_DELAY, "the prefill was too short to tempt a hedge"
        assert prefills == 1


def main():
    checks = {"endings": check_endings, "loops": check_loops, "rescue": check_rescue}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_model")
    parser.add_argument("model", metavar="MODEL.gguf")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(checks)}; all by default"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(checks):
        parser.error(f"unknown part {unknown.pop()}")
    server = LlamaServer(options.model)
    try:
        seconds_until(lambda: is_up(server.url))
        for part in options.parts or checks:
            checks[part](server)
    finally:
        server.kill()


if __name__ == "__main__":
    main()
