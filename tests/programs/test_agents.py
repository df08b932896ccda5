"""Real agents under `run --rescue-until end`, unchanged, with a fault in each of their turns."""

import json

import pytest
from apps.tool_users import AGENTS, FORECAST

from httpx_liveness.testing import ANSWER, Fault, FaultyProvider
from httpx_liveness.testing._dialects.base import ARGUMENTS

pytestmark = pytest.mark.timeout(300)

FAULTS = [  # One for each turn. The last turn calls no tool.
    Fault("drop", "tool_call"),
    Fault("truncation", "tool_call"),
    Fault("error", "text"),
    Fault(529, retry_after=0.1),
    Fault("truncation", "reasoning"),
]


def spoils_each_turn_once():
    spoiled = set()

    def choose(request):
        turn = request.body.count(FORECAST.encode())
        if turn not in spoiled:
            spoiled.add(turn)
            return FAULTS[turn]
        return "tool_call" if turn < len(FAULTS) - 1 else "healthy"

    return choose


@pytest.fixture
def run_agents(start, stack):
    def run(*flags):
        providers = {
            name: stack.enter_context(FaultyProvider(spoils_each_turn_once(), lifetime=300))
            for name in AGENTS
        }
        urls = json.dumps({name: provider.url for name, provider in providers.items()})
        process = start("-m", "httpx_liveness", "run", *flags, "tool_users.py", urls)
        assert "refused to reach" not in process.stderr
        return json.loads(process.stdout.splitlines()[-1]), providers

    return run


def test_each_agent_finishes_and_runs_each_tool_call_once(run_agents, subtests):
    results, providers = run_agents("--rescue-until", "end")
    for name in AGENTS:
        with subtests.test(name):
            assert results[name] == {
                "answer": ANSWER,
                "tool_calls": [ARGUMENTS] * (len(FAULTS) - 1),
            }
            requests = providers[name].requests
            assert len(requests) == 2 * len(FAULTS)
            # The conversation holds the tool calls of the second attempts, and no others.
            numbers = [n for n in range(1, len(requests)) if b'"call_%d"' % n in requests[-1].body]
            assert numbers == [2, 4, 6, 8]


@pytest.mark.full
def test_without_a_rescue_none_of_them_finishes(run_agents):
    results, _ = run_agents()
    assert [name for name, result in results.items() if "error" not in result] == []
