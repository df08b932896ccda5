"""What a queue leaves in the log and in the ledger."""

import collections
import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.checks import python
from support.clients import CHAT, eventually
from support.ledgers import event
from support.run import RUN

from httpx_liveness import LivenessTransport
from httpx_liveness.__main__ import main
from httpx_liveness._queue import standing
from httpx_liveness._reporting import log, reporter, waiting
from httpx_liveness.testing import Fault, RateLimit


def announce(state, answered=0, cause="http_429", model="m"):
    for listener in standing.listeners:
        listener(standing.Standing("https://a", model, state, answered, 64, 1500, cause, 90.0))


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (
            ["began"],
            "rate limit (http_429) at https://a, model m: calls now wait their turn; "
            "the queue gives up if none is answered in 90 s",
        ),
        (
            ["holding", 16],
            "rate limit (http_429) at https://a, model m: "
            "16 calls answered, 64 waiting, 1,500 requests refused",
        ),
        (
            ["clear", 1, "connect", None],
            "outage (connect) at https://a: no call waits any more; "
            "meanwhile 1 call answered, 1,500 requests refused",
        ),
        (
            ["gave_up", 0, "http_503", "\n%s"],
            r"gave up on the outage (http_503) at https://a, model \n%s",
        ),
    ],
)
def test_a_queue_says_how_it_stands(arguments, line, caplog):
    announce(*arguments)
    for pause in reporter.flush():
        time.sleep(pause)
    [record] = caplog.records
    assert record.levelname == "WARNING" and record.message.startswith(line)
    assert record.thread != threading.get_ident()


def test_a_call_logs_its_wait_only_for_debugging(caplog):
    caplog.set_level(logging.DEBUG, "httpx_liveness")
    log.write(event("a", "call_waiting", phase="waiting", waiting_on="http_429"))
    log.write(event("a", "call_progressing", "its wait is over", phase="awaiting_headers"))
    for refused in (2, 1):
        counts = {"requests_sent": 2, "requests_refused": refused}
        log.write(event("a", "call_finished", "by Ctrl-C", state="aborted", **counts))
    assert [record.levelname for record in caplog.records] == [*["DEBUG"] * 3, "WARNING"]
    assert caplog.messages[0].endswith("waiting for its turn, after http_429")


BATCH = """
import asyncio, sys, httpx

async def main():
    async with httpx.AsyncClient(verify=False, timeout=60) as client:
        await asyncio.gather(*(client.post(sys.argv[1], json={"model": "m"}) for _ in range(80)))

asyncio.run(main())
"""


@pytest.mark.parametrize("per", [0.3, pytest.param(2, marks=pytest.mark.full)])
def test_a_throttled_batch_is_a_few_lines_and_a_ledger_that_grows_with_its_calls(
    per, provide, tmp_path
):
    provider = provide("healthy", limit=RateLimit(requests=10, per=per), lifetime=100)
    ledger = tmp_path / "ledger"
    flags = ("--rescue-until=end", f"--ledger={ledger}")
    lines = python(*RUN, *flags, "-c", BATCH, provider.url + CHAT).stderr.splitlines()
    assert 2 <= len(lines) <= 12
    assert all(line.startswith(f"rate limit (http_429) at {provider.url}") for line in lines[:-1])
    assert lines[-1].startswith("httpx-liveness: 80 model calls: ")
    assert lines[-1].endswith(f", 0 lost; 0 extra requests, {len(provider.refused)} refused")
    kinds = collections.Counter(
        json.loads(line)["type"] for line in ledger.read_text().splitlines()
    )
    assert kinds["call_finished"] == 80 and "call_reconnected" not in kinds
    assert kinds.total() < 4 * 80 + 20


def test_status_follows_a_wait_whose_refusals_write_no_line(
    provide, tmp_path, capsys, monkeypatch, stack
):
    monkeypatch.setattr(waiting, "_FIRST_INTERVAL", 0.2)
    monkeypatch.setattr(waiting, "WAITING_INTERVAL", 0.2)
    waiting_calls = waiting.WaitingCalls(reporter._record_still_waiting)
    monkeypatch.setattr(reporter, "_waiting", waiting_calls)
    provider = provide(Fault(503, retry_after=0.1), Fault(429, retry_after=50))
    transport = LivenessTransport(rescue_until="end", ledger=tmp_path / "ledger")
    client = stack.enter_context(httpx.Client(transport=transport))
    pool = stack.enter_context(ThreadPoolExecutor())
    stack.callback(transport.abort_all)
    pool.submit(client.post, provider.url + CHAT, json={"model": "m"})

    def shown():
        main(["status", str(tmp_path / "ledger"), "--json"])
        return json.loads(capsys.readouterr().out or "{}")

    eventually(lambda: shown().get("waiting_on") == "http_429")
    call = shown()
    assert (call["state"], call["phase"], call["requests_refused"]) == ("active", "waiting", 2)
    assert 40 < call["wait_left_seconds"] <= 51
    transport.abort_all()
    eventually(lambda: not waiting_calls._calls)
