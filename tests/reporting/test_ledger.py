"""Writing the ledger. test_status_command.py reads it."""

import collections
import dataclasses
import json
import os
import stat
import subprocess
import sys

import pytest
from support.checks import ROOT, ends_at, linux_only, posix_only
from support.clients import eventually

from httpx_liveness import CallStatus, StreamStalled


def test_a_line_for_each_event(provide, connect, tmp_path):
    events, ledger = [], tmp_path / "ledger"
    client = connect(ledger=ledger, on_event=events.append, label="é\n\u2028")
    client.fetch(provide("healthy").url)
    client.close()
    lines = [json.loads(line) for line in ledger.read_text("ascii").splitlines()]
    extra = {"v": 1, "pid": os.getpid(), "heartbeat_interval": 120}
    assert lines == [dataclasses.asdict(event) | extra for event in events]
    assert len(lines) == 3
    assert sys.platform == "win32" or stat.S_IMODE(ledger.stat().st_mode) == 0o600


def test_the_format_is_still_version_1(provide, make_client, tmp_path):
    client = make_client(ledger=tmp_path / "ledger")
    client.fetch(provide("healthy").url)
    client.close()
    new = json.loads((tmp_path / "ledger").read_text().splitlines()[0])
    old = json.loads((ROOT / "tests/data/ledger-v1.jsonl").read_text().splitlines()[0])
    assert set(old) <= set(new) and set(old["call"]) <= set(new["call"])
    assert set(new["call"]) == {field.name for field in dataclasses.fields(CallStatus)}


@pytest.mark.parametrize(
    "where", ["missing/ledger", ".", pytest.param("/dev/full", marks=linux_only)]
)
def test_a_ledger_that_cannot_be_written_hurts_no_call(
    where, provide, make_client, tmp_path, caplog
):
    client, url = (
        make_client(ledger=tmp_path / where, stall_timeout=0.5),
        provide("healthy", "silence").url,
    )
    assert client.fetch(url).status_code == 200
    with ends_at(0.5, StreamStalled):
        client.fetch(url)
    client.close()
    assert caplog.text.count("cannot write the ledger") == 1


def test_a_torn_line_hides_no_other(provide, make_client, tmp_path):
    (ledger := tmp_path / "ledger").write_text('{"v":1,"type":"call_sta')
    client = make_client(ledger=ledger)
    client.fetch(provide("healthy").url)
    client.close()
    assert len([json.loads(line) for line in ledger.read_text().splitlines()[1:]]) == 3


@posix_only
def test_eight_processes_a_rotation_and_a_kill(provide, tmp_path, stack):
    url, ledger, calls = provide("healthy", lifetime=100).url, tmp_path / "ledger", 60

    def start(number):
        count = calls if number else 100_000
        command = [sys.executable, "-m", "scripts.ledger_writer", url, ledger, f"w{number}", count]
        writer = stack.enter_context(subprocess.Popen(map(str, command), cwd=ROOT / "tests"))
        stack.callback(writer.kill)
        return writer

    victim = start(0)
    eventually(ledger.exists, 60)
    others, rotations = [start(number) for number in range(1, 8)], 0
    while any(writer.poll() is None for writer in others):
        eventually(lambda: ledger.exists() or None not in [w.poll() for w in others], 60)
        if ledger.exists():
            rotations += 1
            ledger.rename(old := tmp_path / f"ledger.{rotations}")
            if b'"w1"' in old.read_bytes():
                victim.kill()
    assert [writer.returncode for writer in others] == [0] * 7 and rotations > 1

    counts, torn = collections.Counter(), 0
    for line in (line for path in tmp_path.iterdir() for line in path.read_text().splitlines()):
        try:
            counts[json.loads(line)["call"]["label"]] += 1
        except ValueError:
            torn += 1
    assert [counts[f"w{number}"] for number in range(1, 8)] == [3 * calls] * 7
    assert counts["w0"] and torn <= 1
