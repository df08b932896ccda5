"""What a queue leaves in the log and in the ledger."""

import logging
import threading
import time

import pytest
from support.ledgers import event

from httpx_liveness._queue import standing
from httpx_liveness._reporting import log, reporter


def announce(state, answered=0, cause="http_429", model="m"):
    for listener in standing.listeners:
        listener(standing.Standing("https://a", model, state, answered, 64, 1500, cause, 90.0))


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (
            ["began"],
            "rate limit (http_429) at https://a, model m: calls now wait their turn; "
            "giving up in 90 s unless a call is answered",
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
    assert [record.levelname for record in caplog.records] == ["DEBUG", "DEBUG"]
    assert caplog.messages[0].endswith("waiting for its turn, after http_429")
