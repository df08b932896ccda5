import dataclasses
import io
import json
import subprocess
import sys
import time

import pytest
from support.checks import ROOT, python
from support.clients import eventually
from support.ledgers import FORMS, RELEASED, line

from httpx_liveness import CallStatus
from httpx_liveness._commands import status
from httpx_liveness._reporting import ledger_reader


@pytest.fixture
def show(tmp_path, capsys):
    def show(content, label=None, every=False, as_json=True):
        (tmp_path / "ledger").write_bytes(content)
        code = status.run(
            str(tmp_path / "ledger"), label, every=every, watch=False, as_json=as_json
        )
        output = capsys.readouterr().out
        return code if code else json.loads(output) if as_json else output

    return show


def three_calls():
    return [
        line("dead", 900, label="a"),
        line("old", 500, kind="call_started", label="a"),
        line("new", 100, kind="call_started", label="b"),
        line("new", 90, 10, "call_finished", label="b"),
        line("old", 20, 480, label="a", idle_seconds=7, next_probe_seconds=50),
    ]


def test_the_newest_call_is_the_one_that_started_last(show):
    content = b"".join(three_calls())
    newest = show(content)
    assert (newest["call_id"], newest["elapsed_seconds"]) == ("new", 10)
    assert list(newest) == [field.name for field in dataclasses.fields(CallStatus)]
    assert show(content, label="a")["call_id"] == "old"
    assert show(content, label="c") == 1


def test_all_lists_the_active_ones_with_their_times_brought_up_to_now(show):
    dead, old = show(b"".join(three_calls()), every=True)
    assert (dead["state"], old["state"]) == ("unsupervised", "active")
    times = [old[name] for name in ("elapsed_seconds", "idle_seconds", "next_probe_seconds")]
    assert times == pytest.approx([500, 27, 30], abs=5)
    assert show(b"".join(three_calls()), label="b", every=True) == []


def test_plain_output_tells_waiting_from_stopped(show):
    stopped, waiting = show(b"".join(three_calls()), every=True, as_json=False).split("\n\n")
    assert stopped.startswith("UNSUPERVISED") and "process stopped" in stopped
    assert waiting.startswith("WAITING") and "8m 2" in waiting and "label a" in waiting


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [100, 65536])
def test_a_ledger_as_other_systems_leave_it(form, block, show, monkeypatch):
    if block > 100 or "zeros" not in form:
        monkeypatch.setattr(ledger_reader, "_BLOCK", block)
    content = FORMS[form](three_calls())
    assert show(content)["call_id"] == "new"
    assert [call["call_id"] for call in show(content, every=True)] == ["dead", "old"]


def test_a_line_with_a_wrong_field_is_foreign(show):
    wrong = line("a", 1, 9, attempt="two")
    assert show(line("a", 5, 5, attempt=3) + wrong)["attempt"] == 3
    assert show(wrong) == show(wrong, every=True) == 1


def test_the_released_format_opens_whole(show):
    content = RELEASED.read_bytes()
    lines = [json.loads(text) for text in content.splitlines()]
    assert all(ledger_reader._entry(ledger_reader._record(text)) for text in content.splitlines())
    written = [r for r in lines if r["call"]["label"] == "healthy"][-1]["call"]
    assert show(content, label="healthy") == dataclasses.asdict(CallStatus(**written))
    assert [call["label"] for call in show(content, every=True)] == ["killed"]


def test_the_fields_of_an_answer_are_read_when_present(show):
    fields = {"first_output_seconds": 12.5, "longest_idle_seconds": 75, "request_id": "req_1"}
    content = line("a", 1, 90, "call_finished", state="truncated", **fields)
    assert show(content).items() >= {"state": "truncated", **fields}.items()
    text = show(content, as_json=False)
    assert text.startswith("TRUNCATED     after 1m 30s")
    assert "first output after 12s, longest pause 1m 15s" in text
    assert "output" not in show(line("a", 1), as_json=False)
    assert show(line("a", 1, first_output_seconds="soon")) == 1


def test_a_call_past_a_limit_that_is_not_enforced_is_overdue(show):
    text = show(line("a", 70, 99, "limit_exceeded", "late (max_call_seconds=99)"), as_json=False)
    assert text.startswith("OVERDUE") and "1m 1" in text and "(max_call_seconds=99)" in text


def test_control_characters_stay_text(show):
    nasty = "\x1b]0;x\x07\r\n\x9b\u202e\ud800"
    content = line("a", 1, label=nasty, model=nasty, endpoint=nasty)
    text = show(content, as_json=False)
    assert text.replace("\n", "").isprintable() and len(text.splitlines()) == 4
    assert show(content, label=nasty)["label"] == nasty


def test_it_reads_only_as_far_back_as_a_live_call_can_be(monkeypatch):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    monkeypatch.setattr(ledger_reader, "WINDOW", 300_000)
    old, recent = (line("x", ago, kind="call_finished") for ago in (5000, 100))
    content = old * 20_000 + line("live", 200) + recent * 2000
    file = Counting(content)
    assert [entry.call.call_id for entry in ledger_reader.Scan(file, None).active(time.time())] == [
        "live"
    ]
    assert file.count < len(content) / 4


@pytest.mark.parametrize(("name", "code"), [("missing", 1), ("empty", 1), (".", 2)])
def test_nothing_to_show_is_one_line_and_an_exit_code(name, code, tmp_path):
    (tmp_path / "empty").touch()
    result = python("-m", "httpx_liveness", "status", tmp_path / name, "--all", check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)


def test_watching_a_real_process_wait_and_die(provide, tmp_path, stack, monkeypatch):
    def start(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, cwd=ROOT / "tests", stdout=subprocess.PIPE)
        stack.enter_context(process), stack.callback(process.kill)
        return process

    monkeypatch.setenv("HTTPX_LIVENESS_HEARTBEAT_INTERVAL", "0.5")
    ledger = tmp_path / "ledger"
    writer = start("scripts.ledger_writer", provide("comment_pings").url, ledger, "job", 1)
    watcher = start("httpx_liveness", "status", ledger, "--watch", "--json", "--label", "job")

    def comes(state, phase):
        call = json.loads(watcher.stdout.readline())
        return (call["state"], call["phase"]) == (state, phase)

    eventually(lambda: comes("active", "receiving"), 20)
    writer.kill()
    eventually(lambda: comes("unsupervised", "receiving"))
