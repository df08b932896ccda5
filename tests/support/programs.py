"""Real servers and proxies, started on loopback. A test skips if its program is not installed."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest

from .checks import ROOT
from .clients import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def program(name):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"]))
    if path is None:
        if os.environ.get("LIVENESS_TESTS_NEED_PROGRAMS"):
            pytest.fail(f"{name} is not installed")
        pytest.skip(f"{name} is not installed")
    return path


def _listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command_for_port):
    """Yields the port. Another process may take a free port first, so it tries a few."""
    for _ in range(5):
        port = free_port()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = list(map(str, command_for_port(port)))
        with subprocess.Popen(command, cwd=ROOT / "tests", **quiet) as process:
            try:
                eventually(lambda: process.poll() is not None or _listens(port), 30)  # noqa: B023
                if process.poll() is None:
                    yield port
                    return
            finally:
                process.kill()
    raise AssertionError(f"{command[0]} did not start")


def tinyproxy(folder):
    def command(port):
        config = folder / "tinyproxy.conf"
        config.write_text(f"Port {port}\nListen 127.0.0.1\nTimeout 60\nBasicAuth user pass\n")
        return [program("tinyproxy"), "-d", "-c", config]

    return running(command)


def microsocks():
    return running(lambda port: [program("microsocks"), "-i", "127.0.0.1", "-p", port])


def nginx(folder, block):
    """`block` is the body of a `server`, in which PORT stands for the port."""

    def command(port):
        temp = "".join(
            f"{name}_temp_path {folder};"
            for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        server = block.replace("PORT", f"127.0.0.1:{port}")
        config = folder / "nginx.conf"
        config.write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}}"
            f"http {{ access_log off; {temp} server {{ {server} }} }}"
        )
        return [program("nginx"), "-e", "stderr", "-p", folder, "-c", config]

    return running(command)


def hypercorn(certificate):
    return running(lambda port: [sys.executable, "-m", "scripts.http2_server", port, certificate])
