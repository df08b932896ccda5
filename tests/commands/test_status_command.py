import dataclasses
import fnmatch
import io
import json
import subprocess
import sys
import time
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import ROOT, python
from support.clients import eventually
from support.ledgers import FORMS, RELEASED, line

from httpx_liveness import CallStatus
from httpx_liveness.__main__ import main
from httpx_liveness._commands import ledger_reader, ledger_scan, summary


@pytest.fixture
def show(tmp_path, capsys):
    def show(content, *flags, label=None, every=False, as_json=True):
        (tmp_path / "ledger").write_bytes(content)
        flags = [*flags, *["--all"] * every, *["--json"] * as_json]
        flags += [] if label is None else [f"--label={label}"]
        code = main(["status", str(tmp_path / "ledger"), *flags])
        output = capsys.readouterr().out
        return code if code else json.loads(output) if as_json else output

    return show


@pytest.fixture
def still_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)


def ids(calls):
    return [call["call_id"] for call in calls]


def ended(call_id, ago=1, **call):
    return line(call_id, ago, kind="call_finished", **call)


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
    assert ids(show(content, every=True)) == ["dead", "old"]
    assert show(content, label="[a]")["call_id"] == "old"
    assert ids(show(FORMS[form]([ended("x", status_code=500), ended("y")]), "--failed")) == ["x"]


def test_a_line_with_a_wrong_field_is_foreign(show):
    wrong = line("a", 1, 9, attempt="two")
    assert show(line("a", 5, 5, attempt=3) + wrong)["attempt"] == 3
    assert show(wrong) == show(wrong, every=True) == 1


def test_the_released_format_opens_whole(show):
    content = RELEASED.read_bytes()
    lines = [json.loads(text) for text in content.splitlines()]
    assert all(ledger_reader.parse(text) for text in content.splitlines())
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


def test_the_request_id_and_hedges_are_shown(show):
    text = show(ended("a", request_id="req\x1b1", hedged=True, hedge_won=True), as_json=False)
    assert "request id req\\x1b1\n" in text and "the hedge won" in text
    text = show(line("a", 1, kind="call_hedged", hedged=True), as_json=False)
    assert ", hedged" in text and "request id" not in text


@pytest.mark.parametrize(
    ("label", "found"),
    [
        ("job-*", ["job-1", "job-22"]),
        ("job-?", ["job-1"]),
        ("*-[!1]?", ["job-22"]),
        ("JOB-*", []),
        ("job", []),
        ("run[1]", ["run[1]"]),
        ("run[12]", ["run1"]),
        ("run[[]*", ["run[1]"]),
        ("a*", ["a*"]),
        ("夜*", ["夜間/x"]),
        ("", [""]),
    ],
)
def test_a_label_is_a_pattern_unless_a_call_has_that_very_label(label, found, show):
    labels = ["job-1", "job-22", "run[1]", "run1", "a*", "ab", "夜間/x", "", None]
    content = b"".join(line(str(n), 9 - n, label=text) for n, text in enumerate(labels))
    assert [call["label"] for call in show(content, label=label, every=True)] == found
    newest = show(content, label=label)
    assert newest["label"] == found[-1] if found else newest == 1


LABEL = st.text('ab*?[]!"\\/é\n', max_size=4)


@given(st.lists(LABEL, min_size=1, max_size=12), LABEL, st.booleans())
def test_no_shortcut_misses_a_label(labels, asked, as_ascii):
    records = [json.loads(line(str(n), 20 - n, label=text)) for n, text in enumerate(labels)]
    content = "\n".join(json.dumps(record, ensure_ascii=as_ascii) for record in records)
    scan = ledger_scan.Scan(io.BytesIO(content.replace("/", "\\/").encode()), asked, time.time())
    exact = [text for text in labels if text == asked]
    like = [text for text in labels if fnmatch.fnmatchcase(text, asked)]
    assert [entry.call.label for entry in scan.active()] == (exact or like)


@pytest.mark.parametrize("label", ["absent", "m", "夜間", "*x*"])
def test_lines_with_other_labels_are_not_parsed(label, monkeypatch):
    monkeypatch.setattr(ledger_scan, "parse", pytest.fail)
    assert ledger_scan.Scan(io.BytesIO(ended("a") * 1000), label, time.time()).newest() is None


def test_failed_lists_errors_and_error_statuses(show):
    content = b"".join(
        [
            ended("stalled", state="stalled", label="a"),
            ended("fine"),
            ended("closed early", state="closed"),
            line("reading an error", 1, status_code=500),
            ended("429", status_code=429),
            ended("refused", state="failed", status_code=None),
            ended("truncated", state="truncated"),
            ended("in a 200", state="provider_error"),
        ]
    )
    assert ids(show(content, "--failed")) == ["stalled", "429", "refused", "truncated", "in a 200"]
    assert show(content, "--summary")["outcomes"]["provider_error"] == 1
    assert ids(show(content, "--failed", label="a*")) == ["stalled"]
    assert show(ended("fine"), "--failed", as_json=False) == "no failed calls\n"


def test_failed_shows_the_last_twenty_unless_asked_for_all(show):
    names = list(map(str, range(25)))
    content = b"".join(ended(name, 10**6, state="stalled") for name in names)
    assert ids(show(content, "--failed")) == names[5:]
    assert ids(show(content, "--failed", every=True)) == names
    assert show(content, "--failed", as_json=False).endswith("Add --all for every one.\n")


def test_a_call_that_was_cancelled_in_its_resend_is_not_rescued(show):
    content = ended("a", state="closed", attempt=2, status_code=None)
    assert "rescued" not in show(content, "--summary", as_json=False)


def test_the_summary_counts_each_call_once(show, still_clock):
    a, b = {"endpoint": "https://a/v1"}, {"endpoint": "https://b/v1", "label": "b"}
    content = b"".join(
        [
            ended("long ago", 4000, state="failed", **a),
            line("dead", 900, **b),
            line("stalled", 99, kind="call_started", **b),
            ended("stalled", 50, state="stalled", **b),
            *(ended(name, **a) for name in "xy"),
            ended("rescued", hedged=True, hedge_won=True, **a),
            ended("429", status_code=429, **b),
            line("waiting", 30, **b),
            line("waiting", 1, kind="call_hedged", hedged=True, **b),
            line("moving", 1, kind="call_progressing", **a),
        ]
    )
    assert show(content, "--summary", as_json=False).splitlines() == [
        "2 active, of which 1 waiting; 1 unsupervised",
        "  as of each call's last line, which is up to 1.0s old",
        "5 ended in the last hour: 4 completed, 1 stalled",
        "",
        "             active  waiting  unsupervised  ended  failed  rescued  hedges sent  hedges won",  # noqa: E501
        "https://b m       1        1             1      2       2        0            1           0",  # noqa: E501
        "https://a m       1        0             0      3       0        1            1           1",  # noqa: E501
    ]
    counts = {"active": 1, "waiting": 1, "unsupervised": 1, "ended": 2, "failed": 2}
    counts |= {"rescued": 0, "requests_refused": 0, "hedges_sent": 1, "hedges_won": 0}
    assert show(content, "--summary", label="b") == {
        **counts,
        "before_heartbeat": 0,
        "oldest_news_seconds": 1,
        "queues": [],
        "outcomes": {"completed": 1, "stalled": 1},
        "groups": [{"origin": "https://b", "model": "m", **counts}],
    }
    assert show(content, "--summary", every=True)["outcomes"]["failed"] == 1
    assert show(content, "--summary", label="c", as_json=False).endswith(
        "0 ended in the last hour\n"
    )


def test_it_says_how_old_its_knowledge_is(show, still_clock):
    content = line("hung", 70, kind="response_started")
    assert show(content, as_json=False).startswith(
        "ACTIVE        as of 1m 10s ago; it may have hung since, and reports only every 2m 00s"
    )
    assert show(content, "--summary", as_json=False).splitlines()[:3] == [
        "1 active, of which 0 waiting; 0 unsupervised",
        "  as of each call's last line, which is up to 1m 10s old",
        "  1 with no heartbeat yet, which may be waiting too",
    ]
    assert "alive 20s ago" in show(line("a", 20), as_json=False)


def queued(call_id, ago, elapsed=0.0, **call):
    return line(call_id, ago, elapsed, phase="waiting", endpoint="https://a/v1", **call)


def test_a_call_in_a_queue_says_why_and_for_how_long(show, still_clock):
    wait = {"waiting_on": "http_429", "wait_left_seconds": 8, "requests_refused": 1}
    wait |= {"status_code": 429, "first_output_seconds": 0.1}
    headline, _, activity, _ = show(queued("a", 3, **wait), as_json=False).splitlines()
    assert headline.startswith("WAITING       for its turn after http_429, next try in 5.0s;")
    assert "1 refused, waited 3.0s" in activity and "output" not in activity
    assert show(queued("a", 9, **wait))["wait_left_seconds"] is None


def test_the_oldest_call_speaks_for_its_queue_whatever_its_label(show, still_clock):
    lines = [
        queued("oldest", 901, label="x"),
        queued("young", 900, label="y"),
        queued("of another model", 900, label="y", model="n"),
        queued("of a dead process", 900, label="y").replace(b'"pid": ', b'"pid": 9'),
        line("refused again", 800, label="y", endpoint="https://a/v1", waited_seconds=5),
        queued("oldest", 1, 900, label="x", waiting_on="http_429", wait_left_seconds=3),
    ]
    calls = {call["call_id"]: call for call in show(b"".join(lines), label="y", every=True)}
    assert {name for name, call in calls.items() if call["state"] == "unsupervised"} == {
        "of another model",
        "of a dead process",
    }
    keys = ("waiting_on", "wait_left_seconds", "waited_seconds")
    assert [calls["young"][key] for key in keys] == ["http_429", 2, 900]
    assert show(lines[1] + lines[-1], label="y") == calls["young"]


def test_the_summary_shows_each_queue_however_far_back_its_calls_are(
    show, still_clock, monkeypatch
):
    monkeypatch.setattr(ledger_scan, "WINDOW", 1000)
    monkeypatch.setattr(ledger_reader, "_BLOCK", 1000)
    wait = {"waiting_on": "http_429", "wait_left_seconds": 4, "waited_seconds": 899}
    lines = [queued(name, 900) for name in "abc"]
    lines += [ended(f"{n}", 800, endpoint="https://a/v1", requests_refused=2) for n in range(20)]
    lines += [queued("a", 1, 899, **wait), queued("d", 1, model="n")]
    assert show(b"".join(lines), "--summary", as_json=False).splitlines()[:4] == [
        "4 active, of which 4 waiting; 0 unsupervised",
        "  as of each call's last line, which is up to 1.0s old",
        "3 calls in the queue for https://a m after http_429, next try in 3.0s; "
        "the oldest has waited 15m 00s",
        "1 call in the queue for https://a n; the oldest has waited 1.0s",
    ]
    result = show(b"".join(lines), "--summary")
    name = {"origin": "https://a", "model": "m", "calls": 3}
    assert result["queues"][0] == name | wait | {"wait_left_seconds": 3, "waited_seconds": 900}
    assert result["requests_refused"] == 40


def test_a_call_that_ends_during_a_scan_counts_once():
    file = io.BytesIO(line("a", 1))
    scan = ledger_scan.Scan(file, None, time.time())
    assert len(scan.active()) == 1
    file.seek(0, io.SEEK_END), file.write(ended("a"))
    assert not list(scan.ended(None))


def test_a_call_that_has_only_left_its_queue_is_not_yet_progressing(show):
    content = line("a", 1, kind="call_progressing", detail="its wait is over")
    assert show(content, as_json=False).startswith("ACTIVE")


def test_a_held_call_says_how_much_it_holds(show):
    held = {"phase": "receiving", "bytes_received": 20_000, "held_bytes": 12_345}
    content = line("a", 1, kind="call_progressing", **held)
    assert "\n  20,000 bytes, holding 12,345 bytes" in show(content, as_json=False)
    assert show(content)["held_bytes"] == 12_345


def test_what_a_spare_answered_is_shown_as_the_spares(show):
    call = {"endpoint": "https://a/v1/*/chat", "request_id": "req_1"}
    content = ended("x", served_by="https://b", rescued_from="http_503", requests_sent=2, **call)
    text = show(content, as_json=False)
    assert "HTTP 200, 0 bytes from https://b, rescued from http_503, 2 requests" in text
    assert "request id req_1 at https://b\n" in text
    counts = show(content, "--summary")
    assert (counts["ended"], counts["failed"], counts["rescued"]) == (1, 0, 1)
    rows = [(row["origin"], row["ended"], row["failed"]) for row in counts["groups"]]
    assert rows == [("https://a", 1, 1), ("https://b", 1, 0)]
    assert "request id req_1\n" in show(ended("y", served_by="https://a", **call), as_json=False)


def test_the_summary_has_a_bounded_number_of_rows_and_they_stay_text(show):
    content = b"".join(ended(str(n), model=f"\x1b{n}") for n in range(150))
    result = show(content, "--summary")
    assert (result["ended"], len(result["groups"])) == (150, summary.MOST_ROWS + 1)
    text = show(content, "--summary", as_json=False)
    assert "\nothers " in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("arguments", "loaded"), [(["--help"], False), (["status", "."], True)])
def test_only_the_command_that_was_asked_for_is_imported(arguments, loaded):
    program = (
        "import sys, httpx_liveness.__main__ as m\ntry: m.main()\nfinally: print(*sys.modules)"
    )
    modules = set(python("-c", program, *arguments).stdout.split())
    assert ("httpx_liveness._commands.status" in modules) == loaded
    assert not modules & {"httpx", "ssl", "httpx_liveness._commands.report"}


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

    monkeypatch.setattr(ledger_scan, "WINDOW", 300_000)
    old, recent = (line("x", ago, kind="call_finished") for ago in (5000, 100))
    content = old * 20_000 + line("live", 200) + recent * 2000
    file = Counting(content)
    assert [entry.call.call_id for entry in ledger_scan.Scan(file, None, time.time()).active()] == [
        "live"
    ]
    assert file.count < len(content) / 4
    file = Counting(content)
    assert len(list(ledger_scan.Scan(file, None, time.time()).ended(time.time() - 3600))) == 2000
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


@given(st.lists(st.integers(0, 80), max_size=12), st.integers(1, 30))
def test_reading_backwards_gives_each_line_once_in_bounded_blocks(lengths, block):
    lines = [bytes([65 + n]) * length for n, length in enumerate(lengths)]
    with mock.patch.multiple(ledger_reader, _BLOCK=block, _LONGEST_LINE=20):
        content = b"\n".join(lines)
        blocks = list(ledger_reader.blocks_backwards(io.BytesIO(content), len(content)))
    overlong = {text[0] for text in lines if len(text) >= 20}
    found = [text for run in blocks[::-1] for text in run.split() if text[0] not in overlong]
    assert found == [text for text in lines if 0 < len(text) < 20]
    assert all(len(run) <= block + 20 for run in blocks)
