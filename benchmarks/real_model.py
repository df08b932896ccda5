"""Three checks against a real model server: `python -m benchmarks.real_model MODEL.gguf`.

It starts `llama-server` from the PATH on loopback. Not part of CI.
"""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
import time

import httpx2
import openai

from httpx_liveness import CallAborted, StreamStalled, find_error
from httpx_liveness.httpx2 import LivenessTransport

STALL = 2.0


def generate(client, tokens):
    return client.chat.completions.create(
        model="local",
        messages=[{"role": "user", "content": "Tell a long story."}],
        max_tokens=tokens,
        stream=True,
        extra_body={"ignore_eos": True},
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


def check(server, url):
    def is_up():
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(url + "/health").is_success

    def is_generating():
        return any(slot["is_processing"] for slot in httpx2.get(url + "/slots").json())

    seconds_until(is_up)
    transport = LivenessTransport(stall_timeout=STALL, first_progress_timeout=30)
    http_client = openai.DefaultHttpxClient(transport=transport)
    client = openai.OpenAI(base_url=url + "/v1", api_key="none", http_client=http_client)

    chunks, status = sum(1 for _ in generate(client, 300)), transport.status()
    assert status.state == "completed" and status.elapsed_seconds > 2 * STALL, status
    print(f"a slow generation finished: {chunks} chunks in {status.elapsed_seconds:.1f} s")

    error, seconds = ending_after_ten_tokens(client, lambda: server.send_signal(signal.SIGSTOP))
    server.send_signal(signal.SIGCONT)
    assert isinstance(error, StreamStalled), error
    print(f"a stopped server was a stall after {seconds:.2f} s (stall_timeout={STALL:g})")
    seconds_until(lambda: not is_generating())

    error, _ = ending_after_ten_tokens(client, lambda: is_generating() and transport.abort_all())
    assert isinstance(error, CallAborted), error
    seconds = seconds_until(lambda: not is_generating())
    assert seconds < 3
    print(f"an abort stopped the generation within {seconds:.2f} s")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = str(sock.getsockname()[1])
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--threads",
        "1",
        "--ctx-size",
        "4096",
        "--slots",
    ]
    command = ["llama-server", "--model", sys.argv[1], *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            check(server, f"http://127.0.0.1:{port}")
        finally:
            server.kill()
