"""Settings as people type them: in flags, in variables and in a file."""

import codecs
import os
import re
from math import inf

import pytest

import httpx_liveness
from httpx_liveness.__main__ import main
from httpx_liveness._commands import config, run
from httpx_liveness._commands.hosts import parse_hosts
from httpx_liveness._reporting.ledger import chosen_ledger
from httpx_liveness._settings import check, from_environment

FILE = """\
rescue_until = "end"  # Für Agenten.
max_attempts = 3
enforce = false
tcp_keepalive = false

[models."gpt-4.1*"]
stall_timeout = "15m"

[hosts."*.example.com"]
max_call_seconds = inf
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "limits.toml").write_bytes(
            content.encode() if type(content) is str else content
        )
        return config.read(tmp_path / "limits.toml")

    return read


@pytest.fixture
def flag(monkeypatch):
    def flag(name, text):
        given = {}
        monkeypatch.setattr(run, "run", lambda **arguments: given.update(arguments))
        main(["run", f"--{name.replace('_', '-')}={text}", "app.py"])
        return given[name]

    return flag


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(
            ("stall_timeout", text, 30)
            for text in ("30", "30s", " 30 S ", "0.5m", "30000ms", "3e1")
        ),
        ("max_call_seconds", "1.5h", 5400),
        ("hedge_after", "2min", 120),
        ("hedge_after", "Auto", "auto"),
        *(("hold_seconds", text, inf) for text in ("off", "None", "0", "0s", "inf")),
        ("outage_seconds", "off", 0),
        ("reconnects", "none", 0),
        ("hedge_budget", "off", 0),
        ("repeat_limit", "off", inf),
        ("require_complete", "none", False),
        ("rescue_until", "END", "end"),
        ("rescue_until", "none", "off"),
        ("label", "off", "off"),
    ],
)
def test_a_value_means_the_same_everywhere(name, text, value, flag, read):
    assert check({name: flag(name, text)}) == {name: value}
    assert from_environment({f"HTTPX_LIVENESS_{name.upper()}": text}) == {name: value}
    assert check({name: read(f'{name} = "{text}"')[name]}) == {name: value}


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        *(("stall_timeout", text, "a time such as") for text in ("1,5", "-2m", "5 weeks", "m")),
        ("hedge_budget", "10", "from 0 to 1"),
        ("hedge_budget", "1s", "from 0 to 1"),
        ("reconnects", "2m", "an integer"),
        ("max_attempts", "off", "1 or more"),
        ("rescue_until", "true", "output, text, end or off"),
    ],
)
def test_a_wrong_value_is_shown_with_what_is_expected(name, text, wanted, flag, read, capsys):
    message = f"{wanted}.*, not '{text}'"
    with pytest.raises(SystemExit):
        flag(name, text)
    assert re.search(message, capsys.readouterr().err)
    with pytest.warns(UserWarning, match=f"{name.upper()}.*{message}"):
        assert from_environment({f"HTTPX_LIVENESS_{name.upper()}": text}) == {}
    with pytest.raises(ValueError, match=f"limits.toml: {name}.*{message}"):
        read(f'{name} = "{text}"')


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("HTTPX_LIVENESS_STALL_TIMEOUT_SECONDS", "did you mean HTTPX_LIVENESS_STALL_TIMEOUT?"),
        ("httpx_liveness_reconnects", "did you mean HTTPX_LIVENESS_RECONNECTS?"),
        ("HTTPX_LIVENESS_LEDGER", "a path or off"),
        ("HTTPX_LIVENESS_SPARE", "belongs in an entry of hosts"),
    ],
)
def test_a_variable_that_would_do_nothing_warns(variable, message):
    with pytest.warns(UserWarning, match=f"{variable}: .*{re.escape(message)}") as caught:
        assert from_environment({variable: "1", "HTTPX_LIVENESS_RUN_PID": "1"}) == {}
    assert len(caught) == 1


def test_a_ledgers_path(monkeypatch):
    home = os.path.expanduser("~")
    for text, path in {"OFF": None, "0": None, "true": None, "~/a": f"{home}/a"}.items():
        monkeypatch.setenv("HTTPX_LIVENESS_LEDGER", text)
        assert chosen_ledger(None) == path
    assert (chosen_ledger("~/b"), chosen_ledger("off")) == (f"{home}/b", "off")


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        codecs.BOM_UTF8 + FILE.replace("\n", "\r\n").encode(),
        FILE.encode("utf-16"),
    ],
    ids=["plain", "notepad", "powershell"],
)
def test_a_file_as_editors_save_it(content, read):
    assert read(content) == {
        "rescue_until": "end",
        "max_attempts": 3,
        "enforce": False,
        "tcp_keepalive": False,
        "models": {"gpt-4.1*": {"stall_timeout": 900}},
        "hosts": {"*.example.com": {"max_call_seconds": inf}},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("stall-timeout = 5", "unknown key stall-timeout; did you mean stall_timeout?"),
        ("\nstall_timeout = 5m", "line 2"),
        (b"\n\n# \xe4", "line 3 is not UTF-8"),
        ("stall_timeout = true", "stall_timeout must be a number"),
        ("ledger = 1", "ledger must be a path"),
        ("models = ['a']", "models must be tables"),
        ("[models]\na = 5", '[models."a"] must be a table'),
        ("[models.gpt-4.1]", 'key 1 in [models."gpt-4"]; a name with a dot needs quotes'),
        ("[hosts.a]\nledger = 'b'", "it belongs above the first table"),
        ("[hosts.a]\nmax_attempts = 0", 'max_attempts in [hosts."a"] must be 1 or more'),
        ("spare = { base_url = 'http://a' }", "spare belongs in an entry of hosts"),
        ("[models.a]\nspare.base_url = 'http://a'", "belongs in an entry of hosts"),
        ("[hosts.a]\nspare = 'http://a'", 'spare in [hosts."a"] must be a table with a base_url'),
        ("[hosts.a.spare]\nurl = 'http://a'", 'unknown key url of spare in [hosts."a"]'),
        ('[hosts."https://a:1"]', "with no scheme, port or path"),
    ],
)
def test_a_mistake_in_a_file_is_named(content, message, read):
    with pytest.raises(ValueError, match=f"limits.toml: .*{re.escape(message)}"):
        read(content)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("*.example.com", [("*.example.com", "")]),
        ("https://user:pass@gw.test/", [("gw.test", "")]),
        ("http://gw.test:8080/v1", [("gw.test", ":8080/v1")]),
        ("a:1, b,c", [("a", ":1"), ("b", ""), ("c", "")]),
        ("http://[::1]:80 ::1", [("::1", ":80"), ("::1", "")]),
        ("[ab].test", [("[ab].test", "")]),
    ],
)
def test_a_host_as_people_paste_it(text, hosts):
    assert parse_hosts(text) == hosts


def test_the_help_gives_each_settings_meaning_and_default(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    for name in httpx_liveness.Settings.__annotations__.keys() - {"spare"}:  # Only a file has it.
        assert re.search(rf"--{name.replace('_', '-')} \S+ [^(]{{20,}}\(default: ", text), name


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"httpx-liveness {httpx_liveness.__version__}\n"
