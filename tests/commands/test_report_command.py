import datetime
import itertools
import json
import math
import os
import subprocess
import sys
import tracemalloc

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import ROOT, ends_at, posix_only, python
from support.ledgers import FORMS, line

from httpx_liveness import LivenessTransport, StreamStalled, httpx2
from httpx_liveness.__main__ import main
from httpx_liveness._commands import config, groups, ledger_reader, report, suggestions
from httpx_liveness._commands.histogram import Histogram
from httpx_liveness._policy.precedence import Precedence

RELEASED = ROOT / "tests/data/ledger-v1-models.jsonl"
NUMBERS = itertools.count()


def ended(first=1.0, idle=0.5, call_id=None, **call):
    call_id = call_id or f"call {next(NUMBERS)}"
    times = {"first_output_seconds": first, "longest_idle_seconds": idle}
    return line(call_id, 0, kind="call_finished", **{"endpoint": "https://a/v1", **times, **call})


def exceeded(call_id, setting):
    detail = f"no progress (really) from a for 9 s ({setting}=9)"
    return line(call_id, 0, kind="limit_exceeded", detail=detail, endpoint="https://a/v1")


def limits(first, stall):
    return {"first_progress_timeout": first, "stall_timeout": stall}


def pasted(text):
    """The arguments in the code that ends a report, after a real transport has taken them."""

    def transport(**arguments):
        LivenessTransport(**arguments).close()
        return arguments

    names = {"LivenessTransport": transport}
    exec(text.rpartition("\n\n")[2], names)
    return names["transport"]


def applied(settings, host, model):
    return Precedence({}, settings.get("hosts"), settings.get("models"), {}).explicit(
        host, model, []
    )


@pytest.fixture
def show(tmp_path, capsys):
    def show(*lines, as_json=True, flags=()):
        (tmp_path / "ledger").write_bytes(b"".join(lines))
        assert main(["report", str(tmp_path / "ledger"), *flags, *["--json"] * as_json]) == 0
        output, errors = capsys.readouterr()
        assert not errors
        return json.loads(output) if as_json else output

    return show


def test_calls_are_summed_up_by_origin_and_model(show):
    lines = [
        ended(model="n"),
        line("still active", 0),
        *(ended(n, n / 10, endpoint=f"https://a/{n}") for n in range(1, 101)),
        ended(900, state="stalled", hedged=True),
        ended(900, state="truncated", hedged=True, hedge_won=True),
        ended(900, status_code=429),
        ended(900, attempt=2),
        ended(endpoint="https://a:8443/v1"),
    ]
    busiest, *others = show(*lines)["groups"]
    assert [(group["origin"], group["model"]) for group in others] == [
        ("https://a", "n"),
        ("https://a:8443", "m"),
    ]
    assert busiest == {
        "origin": "https://a",
        "model": "m",
        "calls": 104,
        "in_flight": 0,
        "rescued": 1,
        "rescued_from": {"other": 1},
        "lost": 3,
        "extra_requests": 2,
        "requests_refused": 0,
        "stopped_at_length": 0,
        "answered_by_spare": 0,
        "served_as_spare": 0,
        "outcomes": {"completed": 102, "stalled": 1, "truncated": 1},
        "http_errors": 1,
        "hedges_sent": 2,
        "hedges_won": 1,
        "limits_exceeded": {},
        "first_progress_seconds": None,
        "first_output_seconds": pytest.approx(
            {"calls": 100, "median": 50, "p95": 95, "max": 100}, rel=0.0101
        ),
        "longest_idle_seconds": pytest.approx(
            {"calls": 100, "median": 5, "p95": 9.5, "max": 10}, rel=0.0101
        ),
        "calls_from_0_1_0": 0,
        "lacking": [],
    }
    text = show(*lines, as_json=False)
    assert text.split("\n\n")[0].splitlines() == [
        "https://a, model m",
        "  104 calls: 100 answered, 1 rescued (other), 3 lost (1 stalled, 1 truncated, 1 http_429);"
        " 2 extra requests",
        "  outcomes here: 102 completed, 1 stalled, 1 truncated",
        "  1 with a status of 400 or more",
        "  2 hedges sent, 1 won",
        "  healthy calls  count  median     p95     max",
        "  first output     100     50s  1m 34s  1m 40s",
        "  longest idle     100    5.0s    9.5s     10s",
    ]
    assert pasted(text) == show(*lines)["settings"] == {"models": {"m": limits(500, 60)}}


@given(st.lists(st.floats(0.001, 4 * 86400), min_size=1), st.sampled_from([50, 95]))
def test_a_percentile_is_within_one_percent(times, percent):
    histogram = Histogram()
    for seconds in times:
        histogram.add(seconds)
    exact = sorted(times)[math.ceil(len(times) * percent / 100) - 1]
    assert histogram.percentile(percent) == pytest.approx(exact, rel=0.01)
    assert histogram.percentile(percent) <= histogram.longest == max(times)


def test_times_outside_the_buckets_still_count(show):
    [group] = show(ended(0), ended(-1), ended(1e14))["groups"]
    assert group["first_output_seconds"].items() >= {"calls": 3, "max": 1e14}.items()


def test_limits_that_were_not_enforced_say_how_many_good_calls_they_would_have_cost(show):
    lines = [
        *(exceeded(call_id, "stall_timeout") for call_id in ("slow", "slow", "gave up", "hangs")),
        exceeded("slow", "max_call_seconds"),
        exceeded("hangs", "of_a_later_release"),
        ended(call_id="slow"),
        ended(call_id="gave up", state="aborted"),
        ended(call_id="quick"),
    ]
    assert show(*lines)["groups"][0]["limits_exceeded"] == {
        "stall_timeout": {"calls": 3, "succeeded": 1},
        "max_call_seconds": {"calls": 1, "succeeded": 1},
        "other": {"calls": 1, "succeeded": 0},
    }
    text = show(*lines, as_json=False)
    assert "stall_timeout would have ended 3 calls, of which 1 succeeded" in text
    assert "no call has ended" in show(lines[0], as_json=False)


NO_MODEL = ended(model=None)


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        pytest.param([ended()] * 49 + [ended(state="closed")], {}, id="too few"),
        pytest.param([ended()] * 50, {"models": {"m": limits(60, 60)}}, id="the floor"),
        pytest.param(
            [ended()] * 50 + [ended(100.1, 30, endpoint="http://b/")],
            {"models": {"m": limits(501, 150)}},
            id="a slower origin",
        ),
        pytest.param(
            [NO_MODEL] * 50 + [ended(20, model=None, endpoint="https://a:81/")],
            {"hosts": {"a": limits(100, 60)}},
            id="a host without models",
        ),
        pytest.param([NO_MODEL] * 50 + [ended()], {}, id="a host with models"),
        pytest.param([NO_MODEL] * 50 + [ended(model=None, method="GET")], {}, id="subscriptions"),
        pytest.param([ended(model=None, endpoint="http://[:x/")] * 50, {}, id="no host"),
    ],
)
def test_what_is_suggested(lines, settings, show):
    assert show(*lines)["settings"] == settings


@pytest.mark.parametrize(
    ("origin", "host"),
    [("http://[::1]:80", "::1"), ("https://xn--mnchen-3ya.test", "münchen.test")],
)
def test_a_host_is_named_as_the_transport_sees_it(origin, host, show):
    settings = show(ended(model=None, endpoint=origin + "/") * 50)["settings"]
    assert applied(settings, host, None) == limits(60, 60)


@pytest.mark.parametrize(
    "model",
    ["*", "sonnet[1m]", "a?", "[!x]", "", "'\"}, 1/0: {\\", "\x1b[2J\r\n\n\u202e\ud800", "模型🙂"],
)
def test_a_models_name_stays_text_and_matches_only_itself(model, show, tmp_path):
    text = show(ended(model=model) * 50, as_json=False)
    assert text.replace("\n", "").isprintable()
    assert applied(pasted(text), "a", model) == limits(60, 60)
    assert not any(applied(pasted(text), "a", other) for other in ("sonnet1", "ab", "y"))
    toml = show(*[ended(model=model) for _ in range(50)], as_json=False, flags=["--toml"])
    assert toml.isascii() and toml.replace("\n", "").isprintable()
    (tmp_path / "limits.toml").write_text(toml)
    expected = {} if "\ud800" in model else pasted(text)["models"]
    assert config.read(tmp_path / "limits.toml") == {"hosts": {}, "models": expected}
    assert expected or "left out" in toml


def test_too_few_calls_give_a_file_that_sets_nothing(show, tmp_path):
    (tmp_path / "limits.toml").write_text(show(ended(), as_json=False, flags=["--toml"]))
    assert config.read(tmp_path / "limits.toml") == {"hosts": {}, "models": {}}


def test_only_calls_that_needed_no_rescue_give_healthy_times(show):
    [group] = show(
        ended(1),
        ended(2, hedged=True, requests_sent=2),
        ended(900, hedged=True, hedge_won=True),
        ended(900, rescued_from="http_529", requests_sent=3),
        ended(900, state="provider_error"),
    )["groups"]
    assert group["first_output_seconds"].items() >= {"calls": 2, "max": 2}.items()
    assert group["outcomes"] == {"completed": 4, "provider_error": 1}
    assert group["rescued_from"] == {"slow": 1, "http_529": 1}
    assert (group["rescued"], group["lost"], group["extra_requests"]) == (2, 1, 4)


def test_each_origin_is_shown_with_its_own_attempts(show):
    spare = {"served_by": "https://b", "requests_sent": 2}
    lines = [
        ended(served_by="https://a"),
        ended(rescued_from="failed", **spare),
        ended(rescued_from="http_503", **spare),
        ended(state="stalled", **spare),
    ]
    first, second = show(*lines)["groups"]
    assert first["outcomes"] == {"completed": 1, "failed": 1, "http_503": 1, "other": 1}
    assert [first[key] for key in ("calls", "rescued", "lost", "http_errors")] == [4, 2, 1, 1]
    assert (second["origin"], second["outcomes"]) == ("https://b", {"completed": 2, "stalled": 1})
    assert (second["calls"], second["served_as_spare"]) == (0, 3)
    assert "the spare for 3 calls" in show(*lines, as_json=False)


def test_a_real_sdks_retries_count_once(provide, tmp_path, show):
    provider = provide("overloaded", "healthy", "healthy", "overloaded")
    transport = httpx2.LivenessTransport(ledger=tmp_path / "real")
    http_client = openai.DefaultHttpxClient(transport=transport)
    arguments = {"base_url": provider.url + "/v1", "api_key": "key", "max_retries": 1}
    with openai.OpenAI(**arguments, http_client=http_client) as client:
        for _ in range(2):
            client.responses.create(model="m", input="Hello")
        with pytest.raises(openai.InternalServerError):
            client.responses.create(model="m", input="Hello")
    text = show((tmp_path / "real").read_bytes(), as_json=False)
    assert "3 calls: 1 answered, 1 rescued (http_503), 1 lost (http_503); " in text
    assert "; 0 extra requests, 3 refused" in text
    assert len(provider.requests) == 5


def test_since_and_label_choose_the_calls(show, tmp_path, capsys):
    labels = {10: "job-1", 5400: "job-2", 200_000: "run[1]", 300_000: "run1"}
    lines = [line(name, ago, kind="call_finished", label=name) for ago, name in labels.items()]

    def calls(*flags):
        return show(*lines, flags=flags)["groups"][0]["calls"]

    yesterday = datetime.datetime.now() - datetime.timedelta(days=1)
    moments = ("60", "1h", "2 H", yesterday.isoformat(" "), "3d", "2001-02-03T04:05:06Z")
    assert [calls("--since", moment) for moment in moments] == [1, 1, 2, 2, 3, 4]
    assert [calls("--label", label) for label in ("job-1", "job-*", "run*", "run[1]")] == [
        1,
        2,
        2,
        1,
    ]
    assert main(["report", str(tmp_path / "ledger"), "--label", "run[1]", "--since", "1d"]) == 1
    assert "since that time with the label run[1]" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        calls("--since", "lately")
    assert "not 'lately'" in capsys.readouterr().err


def test_a_ledger_of_0_2_0_is_read_whole(show):
    content = (ROOT / "tests/data/ledger-0.2.0.jsonl").read_bytes()
    assert all(map(ledger_reader.parse, content.splitlines()))
    [group] = show(content)["groups"]
    assert group["outcomes"] == {"completed": 4, "closed": 1, "truncated": 1, "stalled": 1}
    assert group["rescued_from"] == {"slow": 1, "other": 2}
    assert (group["first_output_seconds"]["calls"], group["lost"]) == (1, 3)


@pytest.mark.parametrize(
    ("name", "as_0_3_0_counted"),
    [
        ("ledger-v1.jsonl", [3, 1, 1, 0, 0]),
        ("ledger-v1-models.jsonl", [9, 0, 3, 0, 0]),
        ("ledger-0.2.0.jsonl", [7, 3, 3, 1, 0]),
        ("ledger-0.3.0.jsonl", [6, 4, 1, 5, 1]),
    ],
)
def test_each_releases_ledger_opens_whole_and_keeps_its_counts(name, as_0_3_0_counted, show):
    lines = (ROOT / "tests/data" / name).read_bytes().splitlines(keepends=True)
    for text in lines:
        assert vars(ledger_reader.parse(text).call).items() >= json.loads(text)["call"].items()
    result = show(*lines)
    keys = ("calls", "rescued", "lost", "extra_requests", "served_as_spare", "in_flight")
    counts = [sum(group[key] for group in result["groups"]) for key in keys]
    assert (counts, result["skipped_lines"]) == ([*as_0_3_0_counted, 0], 0)


@pytest.mark.parametrize("form", FORMS)
def test_calls_in_flight_count_by_their_last_lines(form, show):
    def sent(call_id, requests, refused, kind="call_waiting"):
        counts = {"requests_sent": requests, "requests_refused": refused}
        return line(call_id, 0, kind=kind, endpoint="https://a/v1", **counts)

    lines = [sent("a", 1, 0), sent("b", 1, 1), sent("c", 1, 0), sent("a", 5, 2)]
    lines += [sent("b", 4, 3, "call_finished"), sent("c", 1, 0, "limit_exceeded"), ended()]
    content = FORMS[form]([ended(), *lines])
    [group] = show(content)["groups"]
    keys = ("calls", "in_flight", "extra_requests", "requests_refused")
    assert [group[key] for key in keys] == [3, 2, 2, 5]
    assert "5 calls: 3 answered, 0 rescued, 0 lost, 2 still in" in show(content, as_json=False)


@pytest.mark.parametrize("origin", ["https://a", "https://b"])
def test_a_spare_is_shown_under_the_model_that_it_was_sent(origin, show):
    served = {"served_by": origin, "served_model": "cheap"}
    refused, never_sent = ended(rescued_from="http_429", requests_sent=2, **served), ended(**served)
    spare, first = show(refused, never_sent)["groups"]
    assert (first["model"], first["answered_by_spare"], first["rescued"]) == ("m", 2, 1)
    assert first["outcomes"] == {"http_429": 1}
    assert (spare["origin"], spare["model"], spare["served_as_spare"]) == (origin, "cheap", 2)


def test_a_wait_in_a_queue_is_no_reason_for_a_longer_limit(show):
    lines = [ended(1)] * 50 + [ended(500, waited_seconds=499.0)]
    assert show(*lines)["settings"] == {"models": {"m": limits(60, 60)}}


def test_a_real_ledger_becomes_settings_that_end_a_hang(
    provide, make_client, tmp_path, show, monkeypatch
):
    monkeypatch.setattr(suggestions, "FEWEST_CALLS", 3)
    monkeypatch.setattr(suggestions, "_limit", lambda longest: 0.3)
    provider = provide("healthy", "healthy", "healthy", "comment_pings")
    watching = make_client(ledger=tmp_path / "real")
    for _ in range(3):
        watching.fetch(provider.url)
    watching.close()
    guarded = make_client(**pasted(show((tmp_path / "real").read_bytes(), as_json=False)))
    with ends_at(0.3, StreamStalled, "first_progress_timeout"):
        guarded.fetch(provider.url)


def test_a_ledger_of_0_1_0_is_read_whole_and_says_what_it_lacks(show):
    content = RELEASED.read_bytes()
    small, large, nameless = show(content)["groups"]
    assert (small["model"], small["outcomes"]) == ("small", {"completed": 3, "failed": 1})
    assert (large["outcomes"], large["http_errors"]) == ({"completed": 3, "stalled": 1}, 1)
    assert (nameless["model"], nameless["calls"]) == (None, 1)
    assert (small["first_progress_seconds"]["calls"], small["calls_from_0_1_0"]) == (3, 4)
    assert small["lacking"] == ["first_output_seconds", "longest_idle_seconds"]
    assert [small[name] for name in small["lacking"]] == [None, None]
    text = show(content * 17, as_json=False)
    assert "0.1.0 wrote 153 calls, without the time to first output or the longest idle" in text
    assert pasted(text) == {"models": {"small": {"first_progress_timeout": 60}}}


@pytest.mark.parametrize("form", FORMS)
def test_a_ledger_as_other_systems_leave_it(form, show, monkeypatch):
    lines = RELEASED.read_bytes().splitlines(keepends=True)
    clean = show(*lines)["groups"]
    assert show(FORMS[form](lines))["groups"] == clean
    if "zeros" not in form:
        monkeypatch.setattr(ledger_reader, "_BLOCK", 100)
        assert show(FORMS[form](lines))["groups"] == clean


def test_a_call_that_cannot_be_read_is_not_dropped_in_silence(show):
    lines = [
        ended(),
        ended()[:200] + b"\n",
        ended(attempt="1"),
        line("a", 0, label="call_finished"),
    ]
    assert (show(*lines)["skipped_lines"], show(*lines)["groups"][0]["calls"]) == (2, 1)
    assert "Skipped 2 lines" in show(*lines, as_json=False)


def test_past_the_last_group_calls_still_count_and_no_limit_rests_on_part_of_them(
    show, monkeypatch
):
    monkeypatch.setattr(groups, "MOST_GROUPS", 3)
    lines = [ended(), ended(model="whole"), ended(model=None, endpoint="https://c/")] * 50
    result = show(*lines, ended(500, endpoint="https://b/"), ended(model="late") * 60)
    assert [(group["origin"], group["calls"]) for group in result["groups"]][3:] == [(None, 61)]
    assert result["settings"] == {"models": {"whole": limits(60, 60)}}


def test_an_overlong_name_is_not_kept(show):
    [others] = show(ended(model="m" * 301), ended(endpoint="https://" + "h" * 300))["groups"]
    assert (others["origin"], others["model"], others["calls"]) == (None, None, 2)


HOSTILE = {
    "long names": lambda n: ended(model=f"{n}" * 9000, call_id=f"{n}" * 9000),
    "origins": lambda n: ended(endpoint=f"https://{n}/"),
    "outcomes": lambda n: ended(state=f"{n}" * 9000),
    "causes": lambda n: ended(rescued_from=f"{n}" * 9000, served_by=f"{n}" * 9000),
    "calls that never end": lambda n: exceeded(f"{n}" * 9000, f"{n}" * 9000),
    "calls in flight": lambda n: line(f"{n}", 0, label="x" * 30_000, requests_refused=0),
    "one line": lambda n: b"call_finished" * 3000,
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_memory_does_not_grow_with_the_ledger(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 10)
    (tmp_path / "ledger").write_bytes(b"".join(map(HOSTILE[kind], range(500))))
    tracemalloc.start()
    try:
        report._read(tmp_path / "ledger")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(("name", "code"), [("missing", 1), ("active", 1), (".", 2)])
def test_nothing_to_report_is_one_line_and_an_exit_code(name, code, tmp_path):
    (tmp_path / "active").write_bytes(line("a", 0))
    result = python("-m", "httpx_liveness", "report", tmp_path / name, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)


@posix_only
@pytest.mark.parametrize(("path", "drawn"), [(RELEASED, b"0 MB, 100%"), ("/dev/stdin", b"0 MB ")])
def test_a_terminal_gets_a_progress_line_that_is_wiped(path, drawn, stack):
    screen, terminal = os.openpty()
    stack.callback(os.close, screen), stack.callback(os.close, terminal)
    arguments = ["-m", "httpx_liveness", "report", path, "--json"]
    output = subprocess.check_output(
        [sys.executable, *arguments], input=RELEASED.read_bytes(), stderr=terminal
    )
    os.write(terminal, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(screen, 1000)
    assert shown.startswith(b"\rreading: " + drawn) and shown.split(b"\r")[-2].isspace()
    assert len(json.loads(output)["groups"]) == 3
