"""What the kernel does not report is unknown, not zero."""

import json
import socket
import struct
import subprocess
import sys

import pytest
from support.checks import ROOT, linux_only
from support.clients import KINDS
from support.programs import program

from httpx_liveness._network.keepalive import TCPInfo, parse_tcp_info, tcp_info

OFFSETS = {"rto": 8, "snd_mss": 16, "data_sent": 44, "data_recv": 52, "ack_recv": 56, "rtt": 68}


def established(**fields):
    raw = bytearray(b"\x01".ljust(148, b"\0"))
    for name, value in fields.items():
        struct.pack_into("=I", raw, OFFSETS[name], value)
    return bytes(raw)


def test_a_full_report_is_read():
    raw = established(snd_mss=1448, data_sent=3000, data_recv=2000, ack_recv=500)
    assert parse_tcp_info(raw) == TCPInfo(False, False, False, since_sent=3, since_heard=0.5)
    assert parse_tcp_info(established(snd_mss=1448)).since_sent == 0


def test_a_partial_report_says_nothing():
    assert parse_tcp_info(established(rto=200_000, rtt=875)) is None  # gVisor.
    assert parse_tcp_info(established(snd_mss=1448)[:104]) is None  # Linux 3.


@linux_only
def test_linux_gives_a_full_report(mute_port):
    with socket.create_connection(("127.0.0.1", mute_port)) as sock:
        assert tcp_info(sock).closed is False


@linux_only
def test_under_gvisor_hung_calls_stall_and_healthy_ones_do_not():
    sandbox = [program("runsc"), "--network=none", "do"]
    options = {"cwd": ROOT / "tests", "capture_output": True, "text": True, "timeout": 100}
    trial = subprocess.run([*sandbox, sys.executable, "-c", ""], **options)
    if trial.returncode:
        pytest.skip(f"runsc cannot start a sandbox: {trial.stderr.strip()}")
    result = subprocess.run([*sandbox, sys.executable, "-m", "scripts.sandboxed"], **options)
    assert result.returncode == 0, result.stderr
    expected = ["StreamStalled", "StreamStalled", "NoneType"]
    assert json.loads(result.stdout) == dict.fromkeys(KINDS, expected)
