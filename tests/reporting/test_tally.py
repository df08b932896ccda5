"""A call and its retries count once, in the tally and in the log's words."""

import logging

import pytest
from support.ledgers import event

from httpx_liveness._reporting import log, tally

STALLED = {"state": "stalled"}
BUSY = {"status_code": 503}
REFUSED = {"status_code": 429, "requests_refused": 1}
MOVED = {"status_code": 307}
STOPPED = {"state": "closed", "model": "m", "served_by": "https://a", "first_output_seconds": 1.0}


def count(*chains):
    """Each chain is its calls' fields. The chains are interleaved, as in a busy process."""
    counter, counts = tally.Chains(), tally.Tally()
    for step in range(max(map(len, chains))):
        for name, chain in enumerate(chains):
            if step < len(chain):
                call = event(f"{name}.{step}", "call_finished", **chain[step]).call
                counter.add(call, f"{name}.0", counts)
    return counts


@pytest.mark.parametrize(
    ("chain", "answered", "rescued", "lost", "extra"),
    [
        ([{}], 1, {}, 0, 0),
        ([STOPPED], 1, {}, 0, 0),
        ([STOPPED | {"first_output_seconds": None}], 0, {}, 1, 0),
        ([STOPPED | {"first_output_seconds": None, "model": None}], 1, {}, 0, 0),
        ([STOPPED | {"served_by": None}], 0, {}, 1, 0),
        ([{"hedged": True, "requests_sent": 2}], 1, {}, 0, 1),
        ([{"rescued_from": "truncated", "requests_sent": 3}], 0, {"truncated": 1}, 0, 2),
        ([{"state": "provider_error"}], 0, {}, 1, 0),
        ([{"state": "circuit_open", "requests_sent": 0}], 0, {}, 1, 0),
        ([STALLED, BUSY, {"attempt": 3}], 0, {"stalled": 1}, 0, 2),
        (
            [BUSY, {"attempt": 3, "rescued_from": "slow", "requests_sent": 2}],
            0,
            {"http_503": 1},
            0,
            2,
        ),
        ([STALLED | {"requests_sent": 5}, BUSY, BUSY], 0, {}, 1, 6),
        ([MOVED, MOVED, {}], 1, {}, 0, 0),
        ([MOVED, BUSY, MOVED, {"attempt": 2}], 0, {"http_503": 1}, 0, 1),
        ([BUSY, MOVED, STALLED], 0, {}, 1, 1),
        ([REFUSED | {"requests_sent": 9, "requests_refused": 9}], 0, {}, 1, 0),
        ([REFUSED, REFUSED, {"attempt": 3}], 0, {"http_429": 1}, 0, 0),
        ([STALLED, REFUSED, {"attempt": 3}], 0, {"stalled": 1}, 0, 1),
        ([REFUSED, STALLED, {"attempt": 3}], 0, {"http_429": 1}, 0, 1),
        (
            [{"rescued_from": "slow", "requests_sent": 9, "requests_refused": 7}],
            0,
            {"slow": 1},
            0,
            1,
        ),
    ],
)
def test_a_chain_counts_once(chain, answered, rescued, lost, extra):
    counts = count(chain)
    assert (counts.answered.total(), counts.lost.total()) == (answered, lost)
    assert +counts.rescued == rescued
    assert (counts.ended, counts.extra_requests) == (1, extra)


def test_the_words():
    counts = count([{}], [BUSY, {}], [STALLED, {}], [STALLED, {}], [BUSY, MOVED, BUSY])
    assert counts.describe("model call") == (
        "5 model calls: 1 answered, 3 rescued (2 stalled, 1 http_503), 1 lost (http_503); "
        "4 extra requests"
    )
    assert count([{}]).describe("call") == "1 call: 1 answered, 0 rescued, 0 lost; 0 extra requests"


def test_refusals_spares_length_limits_and_calls_in_flight_each_count_once():
    throttled = {"rescued_from": "http_429", "requests_sent": 1001, "requests_refused": 1000}
    spare = {"served_by": "https://a", "endpoint": "https://a/v1", "served_model": "other"}
    active = {"active": True, "state": "active", "requests_sent": 3, "requests_refused": 1}
    counts = count(
        [throttled],
        [throttled | spare],
        [spare | BUSY],
        [REFUSED],
        [{"stopped_at_length": True}],
        [STALLED, active],
    )
    assert counts.describe("call") == (
        "6 calls: 1 answered, 2 rescued (http_429), 2 lost (1 http_503, 1 http_429), "
        "1 still in flight; 2 extra requests, 2,002 refused; 1 answered by a spare; "
        "1 stopped at a length limit"
    )


def test_only_so_many_failures_wait_for_a_retry(monkeypatch):
    monkeypatch.setattr(tally, "MOST_CHAINS", 2)
    counts = count([BUSY, {"attempt": 2}], [BUSY, {"attempt": 2}], [BUSY, {"attempt": 2}])
    assert (counts.lost.total(), +counts.rescued) == (1, {"other": 1, "http_503": 2})


def test_the_log_tells_of_a_hold_and_a_rescue(caplog):
    caplog.set_level(logging.DEBUG, "httpx_liveness")
    call = {"endpoint": "https://a/v1/path"}
    log.write(event("x", "call_progressing", held_bytes=4096, **call))
    log.write(event("x", "call_finished", rescued_from="stalled", served_by="https://b", **call))
    held, finished = caplog.messages
    assert "POST https://a: " in held and held.endswith("holding 4096 bytes")
    assert finished.endswith("rescued from stalled, served by https://b, model m")


@pytest.mark.parametrize(("status", "lost"), [(200, 0), (None, 1)])
def test_in_an_old_ledger_a_closed_call_is_lost_only_without_a_response(status, lost):
    counts = tally.Tally()
    call = event("a", "call_finished", state="closed", model="m", status_code=status).call
    tally.Chains().add(call, None, counts)
    assert (counts.ended, counts.lost.total()) == (1, lost)
