"""The real frameworks under `run`, unchanged. They are slow to import, so processes are few."""

import contextlib
import json
from types import SimpleNamespace

import pytest
from apps.frameworks import GUARDED, UNGUARDED

from httpx_liveness.testing import ANSWER, FaultyProvider

pytestmark = pytest.mark.timeout(300)

RUN = ("-m", "httpx_liveness", "run")
ENDING = ("--stall-timeout", "0.3")
HEDGING = ("--hedge-after", "0.2")


def ask(start, routes, behaviours, *flags, **variables):
    with contextlib.ExitStack() as stack:
        providers = {
            route: stack.enter_context(FaultyProvider(behaviours, lifetime=300)) for route in routes
        }
        urls = json.dumps({route: provider.url for route, provider in providers.items()})
        process = start(*RUN, *flags, "frameworks.py", urls, **variables)
    assert "refused to reach" not in process.stderr
    results = json.loads(process.stdout.splitlines()[-1])
    return SimpleNamespace(results=results, providers=providers, log=process.stderr)


def test_each_route_ends_a_hang(start, subtests, tmp_path):
    flags = (*ENDING, "--ledger", tmp_path / "calls.jsonl")
    run = ask(start, GUARDED, ["comment_pings"], *flags)
    calls = [json.loads(line)["call"] for line in flags[-1].read_text().splitlines()]
    for route, provider in run.providers.items():
        with subtests.test(route):
            its_calls = [call for call in calls if call["endpoint"].startswith(provider.url + "/")]
            assert "error" in run.results[route]
            assert its_calls, run.results[route]
            assert its_calls[-1]["state"] == "stalled"
    assert "not guarded" not in run.log


def test_each_route_is_rescued_by_a_hedge(start, subtests):
    behaviours = ["comment_pings", "healthy"]
    run = ask(start, GUARDED, behaviours, *HEDGING)
    for route in GUARDED:
        with subtests.test(route):
            assert run.results[route] == {"text": ANSWER}


def test_what_cannot_be_guarded_works_and_names_its_switch_once(start):
    run = ask(start, UNGUARDED, ["healthy"])
    assert run.results == {route: {"text": ANSWER} for route in UNGUARDED}
    switches = ["DISABLE_AIOHTTP_TRANSPORT", *["DefaultAioHttpClient"] * 2, 'engine="litellm"']
    warnings = [line for line in run.log.splitlines() if "not guarded" in line]
    assert len(warnings) == len(switches), warnings
    assert all(switch in line for switch, line in zip(switches, warnings, strict=True))


@pytest.mark.parametrize("flags", [ENDING, HEDGING], ids=["hang", "hedge"])
def test_the_llm_command(flags, start, provide):
    provider = provide("comment_pings", "healthy", lifetime=100)
    process = start(
        *(*RUN, *flags, "llm", "-m", "gpt-4o-mini", "--key", "key", "Hello"),
        check=False,
        OPENAI_BASE_URL=provider.url + "/v1",
    )
    if flags is HEDGING:
        assert process.stdout.strip() == ANSWER, process.stderr
    else:
        assert process.returncode == 1
        assert "stall_timeout=0.3" in process.stderr
