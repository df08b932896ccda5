"""`install` and `guard` with the real libraries: a switch is turned, unless the user has chosen."""

import json

import pytest
from support import programs
from support.clients import CHAT

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def ask(start, provide):
    def ask(name, behaviour="healthy"):
        process = start("switches.py", name, provide(behaviour, lifetime=280).url)
        assert "refused to reach" not in process.stderr
        warnings = [line for line in process.stderr.splitlines() if ":httpx_liveness:" in line]
        return json.loads(process.stdout.splitlines()[-1]), [w for w in warnings if "guarded" in w]

    return ask


def test_langchains_timers_are_off_only_while_every_answer_is_held(ask):
    results, _ = ask("through_langchain")
    assert results == {
        "default": [0, 0],
        "chosen": [7, 7],
        "variables": [],
        "again": [0, 0],
        "by variable": [8, 0],
        "but for one host": [120, 120],
        "not enforced": [120, 120],
        "uninstalled": [120, 120],
        "for one host": [120, 120],
    }


def test_each_library_that_goes_round_httpx_is_named_once(ask):
    statuses, warnings = ask("round_httpx")
    assert statuses == [200] * 6
    for library, warning in zip(("requests", "boto3", "aiohttp"), warnings, strict=True):
        assert f"a call to 127.0.0.1 is not guarded, since it goes through {library}" in warning


def test_a_call_is_guarded_through_sentrys_patch_of_connecting(ask):
    assert ask("beside_sentry", "comment_pings") == ({"is patched": True}, [])


def test_an_sdk_that_calls_guard(start, provide, authority, tmp_path):
    plain = provide("comment_pings", lifetime=100)
    secure = provide("healthy", "comment_pings", "silence", tls=authority.server(), lifetime=100)
    flags = ("--stall-timeout", "2", "--ledger", tmp_path / "calls.jsonl")
    with programs.tinyproxy(tmp_path) as port:
        arguments = (authority.write(tmp_path)[0], plain.url + CHAT, secure.url + CHAT)
        run = ("-m", "httpx_liveness", "run", *flags, "typed_sdk.py")
        process = start(*run, f"http://user:pass@127.0.0.1:{port}", *arguments)
        refused = start(
            *run[:3],
            "--stall-timeout",
            "0.1",
            run[-1],
            f"http://127.0.0.1:{port}",
            *arguments,
            check=False,
        )
    assert process.stdout.split() == ["StreamStalled", "200", "StreamStalled", "ReadTimeout"]
    assert "ProxyError: 407" in refused.stderr
    records = [json.loads(line) for line in flags[-1].read_text().splitlines()]
    ended = [record["call"] for record in records if record["type"] == "call_finished"]
    assert [call["label"] for call in ended] == ["acme"] * 4
