"""A later `install` or `guard` changes only what it names, and so does `install` under `run`."""

import json
import os

import httpx
import pytest
from support.checks import ROOT, python
from support.clients import CHAT, STREAM, eventually
from support.run import RUN

from httpx_liveness import CircuitOpen, StreamStalled, guard, install, status_of, uninstall
from httpx_liveness._install import installation
from httpx_liveness._policy.tables import Tables


@pytest.fixture
def client(stack):
    yield stack.enter_context(httpx.Client(verify=False))
    installation._installation._with_guarded_clients.clear()
    uninstall()


@pytest.fixture(params=["install", "guard"])
def configure(request, client):
    return install if request.param == "install" else lambda **given: guard(client, **given)


@pytest.mark.parametrize("later", [{}, {"stall_timeout": 50, "label": None, "hosts": {"a": {}}}])
def test_what_is_not_named_stays(later, configure, client, provide, tmp_path, monkeypatch):
    first, second, events = provide("overloaded"), provide("healthy"), []

    def hedge(request):
        return httpx.Request("POST", second.url + CHAT, json=STREAM)

    ledger = tmp_path / "calls.jsonl"
    configure(rescue_until="end", label="app", hedge=hedge, on_event=events.append, ledger=ledger)
    monkeypatch.setenv("HTTPX_LIVENESS_LEDGER", str(tmp_path / "other.jsonl"))
    configure(**later)
    response = client.post(first.url + CHAT, json=STREAM)
    uninstall()
    assert (response.status_code, status_of(response).label) == (200, "app")
    assert events[-1].type == "call_finished"
    assert list(tmp_path.iterdir()) == [ledger]


def test_what_is_named_changes(configure, client, provide):
    old, new = [], []
    configure(label="old", on_event=old.append)
    configure(label="new", on_event=new.append)
    assert status_of(client.post(provide("healthy").url + CHAT, json=STREAM)).label == "new"
    eventually(lambda: new and new[-1].type == "call_finished")
    assert not old


def test_an_open_circuit_stays_open(configure, client, provide):
    url = provide("silence").url + CHAT
    configure(stall_timeout=0.1, breaker_threshold=1)
    for error in (StreamStalled, CircuitOpen):
        with pytest.raises(error):
            client.post(url, json=STREAM)
        configure()


def test_uninstall_forgets_everything(client, provide):
    install(label="old")
    uninstall()
    install()
    assert status_of(client.post(provide("healthy").url + CHAT, json=STREAM)).label is None


OFF, END, NAMED = {"rescue_until": "off"}, {"rescue_until": "end"}, {"label": "named"}


@pytest.mark.parametrize("kind", ["hosts", "models"])
@pytest.mark.parametrize(
    ("earlier", "later", "for_a", "for_b"),
    [
        ({"a": OFF}, {"b": END}, OFF, END),
        ({"a": OFF}, {"a": NAMED}, OFF | NAMED, {}),
        ({"a": OFF}, {"a": END}, END, {}),
        ({"a": OFF}, {"*": END}, OFF, END),
        ({"*": END | NAMED}, {"a": OFF}, OFF | NAMED, END | NAMED),
        ({"*": END}, {"a": OFF, "*": NAMED}, OFF, END | NAMED),
        ({}, {"*": END, "a": OFF}, END, END),
    ],
)
def test_patterns_merge_by_setting(kind, earlier, later, for_a, for_b):
    def tables(table):
        return Tables.checked({}, **{"hosts": None, "models": None, kind: table})

    merged = tables(earlier).updated(tables(later))
    assert [merged.settings_for(name, name) for name in "ab"] == [for_a, for_b]


def test_a_later_pattern_takes_nothing_from_a_narrower_one():
    earlier = Tables.checked({}, None, {"gpt-?": END})
    merged = earlier.updated(Tables.checked({}, None, {"gpt-*": NAMED}))
    assert merged.settings_for("host", "gpt-4o") == NAMED


@pytest.mark.parametrize("prelude", ["", "import httpx"])
def test_install_under_run_keeps_the_flags(prelude, provide, tmp_path):
    program = f"""
{prelude}
import sys, httpx_liveness
httpx_liveness.install(label="program")
import httpx
print(httpx.post(sys.argv[1], json={STREAM}, verify=False).status_code)
"""
    flags = ("--rescue-until=end", "--label=flag", "--ledger", tmp_path / "calls.jsonl")
    url, environment = provide("overloaded", "healthy").url, {**os.environ, "PYTHONPATH": str(ROOT)}
    assert python(*RUN, *flags, "-c", program, url + CHAT, env=environment).stdout == "200\n"
    assert json.loads(flags[-1].read_text().splitlines()[-1])["call"]["label"] == "program"
