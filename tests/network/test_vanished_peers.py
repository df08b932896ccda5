"""Real packet loss, in a network namespace that holds nothing but loopback."""

import json
import subprocess
import sys

import pytest
from support.checks import ROOT, SLACK, linux_only
from support.programs import program

pytestmark = linux_only
BUDGET = 3


def run(case):
    unshare = [program("unshare"), "--net", "--map-root-user"]
    tools = [program("ip"), program("nft")]
    trial = subprocess.run([*unshare, tools[1], "add table inet t"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"cannot make a network namespace with a firewall: {trial.stderr.strip()}")
    command = [*unshare, sys.executable, "-m", "scripts.vanishing", case, *tools]
    result = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)
    assert len(results) == 7
    return results


@pytest.mark.parametrize("case", ["headers", "body", "close-delimited", "pooled", "pooled-upload"])
def test_a_vanished_peer_is_found_within_the_keepalive_budget(case):
    for client, (error, seconds) in run(case).items():
        assert error == "ConnectionLost", client
        assert seconds < BUDGET + SLACK, client


def test_a_live_server_that_is_slow_to_read_is_not_dropped():
    assert {error for error, _ in run("slow-reader").values()} == {"NoneType"}
