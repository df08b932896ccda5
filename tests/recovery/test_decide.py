"""What a call sends next, as a table. Nothing here has a clock or a socket."""

from math import inf

import pytest
from httpx_liveness._core.recovery import Facts, Over, Plan, Tried, looks_like_an_outage, next_plan

from httpx_liveness._core.causes import REPLACED, Cause
from httpx_liveness._core.head import read_head
from httpx_liveness._core.policy import policy_for
from httpx_liveness._settings import check

DROP, STALL = Cause("drop", "failed"), Cause("stall", "stalled")
TRUNCATION, TIMEOUT = Cause("truncation", "truncated"), Cause("timeout", "failed")
REFUSED, BAD_CERTIFICATE = Cause("connect", "failed"), Cause("other", "failed", False)
OVERLOADED = Cause("provider_error", "provider_error")
OPEN_CIRCUIT, VANISHED = Cause("circuit_open", "circuit_open"), Cause("drop", "connection_lost")

RESCUE, OUTAGE = {"rescue_until": "end", "outage_seconds": 0}, {"rescue_until": "end"}
RECONNECT, HEDGE = {"reconnects": 1}, {"hedge_after": 10}
SPARE = {"spare_valid_until": inf}
NOW = 1000.0


def status(code, retry_after=None):
    return Cause("status", f"http_{code}", code in (429, 500, 503, 504), code, retry_after)


def one(cause=None, *, after=6.0, ago=0.0, hedge=False, spare=False, waited=0.0, **facts):
    """An attempt that failed `after` its start, and so long `ago`; or without a cause, runs."""
    facts.setdefault("had_head", cause is not None and cause.kind in ("status", "provider_error"))
    return Tried(
        Plan(waited, spare, hedge), cause, began=NOW - ago - after, ended=NOW - ago, **facts
    )


def quick(cause, since=0.0, **facts):
    return one(cause, after=0.1, outage_began=NOW - since, **facts)


def hedge(delay, to_spare=False):
    return Plan(delay, to_spare, is_hedge=True)


def policy(settings, is_repeatable=True, may_hedge=False, is_local=False):
    return policy_for(
        check(settings), is_repeatable=is_repeatable, may_hedge=may_hedge, is_local=is_local
    )


TABLE = {
    # reconnects.
    "a drop is sent again at once": (RECONNECT, [one(DROP)], {}, Plan()),
    "and so is each later one": ({"reconnects": 2}, [one(STALL), one(DROP)], {}, Plan()),
    "but only so often": (RECONNECT, [one(DROP), one(DROP)], {}, Over(0)),
    "max_attempts binds a hedge too": ({"max_attempts": 2, **HEDGE}, [one()], {}, Over(0)),
    "never a status": (RECONNECT, [one(status(503))], {}, Over(0)),
    "nor a failure to connect": (RECONNECT, [one(REFUSED)], {}, Over(0)),
    "nor to the spare": (RECONNECT, [one(DROP)], SPARE, Plan()),
    "a hedge's status does not stop it": (
        {**RECONNECT, **HEDGE},
        [one(STALL), one(status(429), hedge=True)],
        {},
        Plan(),
    ),
    "an SDK's retry starts afresh": (RECONNECT, [one(DROP)], {"earlier": [one(DROP)] * 9}, Plan()),
    # hedge_after.
    "a silent attempt is hedged": (HEDGE, [one()], {}, hedge(10)),
    "at the spare, if there is one": (HEDGE, [one()], SPARE, hedge(10, True)),
    "once": (HEDGE, [one(), one(DROP, hedge=True)], {}, Over(1)),
    "never without a delay": (HEDGE, [one()], {"hedge_delay": inf}, Over(0)),
    "a failure is not sent again": (HEDGE, [one(DROP)], {}, Over(0)),
    # Which failure the caller gets.
    "the first that had a head": (
        {"reconnects": 2},
        [one(DROP), one(STALL, had_head=True), one(DROP, had_head=True)],
        {},
        Over(1),
    ),
    "a final response in its place": (
        RESCUE,
        [one(DROP, had_head=True), one(status(400))],
        {},
        Over(1),
    ),
    "but not a 401 to a resend": (RESCUE, [one(DROP), one(status(401))], {}, Over(0)),
    "nor the spare's": (
        {**RESCUE, "max_attempts": 2},
        [one(DROP), one(status(404), spare=True)],
        SPARE,
        Over(0),
    ),
    "nor that of one which we cut": (
        HEDGE,
        [one(REPLACED, had_head=True), one(DROP, hedge=True)],
        {},
        Over(1),
    ),
    # A rescue's resends.
    "the first after a truncation goes at once": (RESCUE, [one(TRUNCATION)], {}, Plan()),
    "also behind a status": (RESCUE, [one(status(503)), one(STALL, waited=1)], {}, Plan()),
    "the second backs off": (RESCUE, [one(DROP), one(DROP)], {}, Plan(0.5)),
    "as others do, with jitter": (RESCUE, [one(OVERLOADED)], {"jitter": 1}, Plan(1.0)),
    "for twice as long each time": (RESCUE, [one(REFUSED), one(REFUSED, waited=1)], {}, Plan(1.0)),
    "up to 15 s": (OUTAGE, [quick(REFUSED, waited=1)] * 2000, {"jitter": 1}, Plan(15.0)),
    "nothing final is sent again": (RESCUE, [one(BAD_CERTIFICATE)], SPARE, Over(0)),
    "nor past the ceiling": (RESCUE, [one(REFUSED)], {"deadline": NOW + 0.4}, Over(0)),
    "nor on an old signature": (
        RESCUE,
        [one(STALL)],
        {"first_valid_until": NOW},
        Over(0, needs_new_signature=True),
    ),
    # Retry-After.
    "15 s is always obeyed": (RESCUE, [one(status(429, 15))], {}, Plan(15)),
    "longer goes to the caller": (
        RESCUE,
        [one(DROP, had_head=True), one(status(429, 16))],
        {},
        Over(1),
    ),
    "unless the outage leaves time": (OUTAGE, [quick(status(429, 100), 10)], {}, Plan(100)),
    "which runs out": (OUTAGE, [quick(status(429, 100), 30)], {}, Over(0)),
    "as the ceiling does": (RESCUE, [one(status(429, 9))], {"deadline": NOW + 8}, Over(0)),
    "it does not bind the spare": (RESCUE, [one(status(429, 99))], SPARE, Plan(0, True)),
    "but still the first origin": (
        RESCUE,
        [one(status(429, 10), ago=2), one(status(503), spare=True)],
        SPARE,
        Plan(8),
    ),
    "and its hedges": (RESCUE, [one(), one(status(429, 9), hedge=True)], {}, Over(1)),
    # The allowance.
    "four failures leave one": (RESCUE, [one(status(500))] * 4, {}, Plan(0.5)),
    "five leave none": (RESCUE, [one(status(500))] * 5, {}, Over(0)),
    "an SDK's retries share it": (RESCUE, [one(DROP)], {"earlier": [one(DROP)] * 4}, Over(0)),
    "a hedge never takes the last": (RESCUE, [*[one(DROP)] * 3, one()], {}, Over(0)),
    "but the one before": (RESCUE, [*[one(DROP)] * 2, one()], {}, hedge(10)),
    "an outage is not counted": (OUTAGE, [quick(status(503), 119)] * 9, {}, Plan(0.5)),
    "until it has lasted too long": (OUTAGE, [quick(status(503), 120)] * 5, {}, Over(0)),
    "other calls' successes do not prolong it": (
        OUTAGE,
        [quick(REFUSED, 200, ago=200), *[quick(REFUSED)] * 5],
        {},
        Over(0),
    ),
    "nor does the spare's long outage shorten it": (
        OUTAGE,
        [quick(REFUSED, 999, spare=True), *[quick(REFUSED)] * 5],
        {},
        Plan(0.5),
    ),
    # A failure that repeats itself.
    "two cuts at one time are a limit": (
        RESCUE,
        [one(DROP, after=99.5), one(status(504), after=100)],
        {},
        Over(1, fixed_limit=100),
    ),
    "also for an SDK's retry": (
        RESCUE,
        [one(TIMEOUT, after=30)],
        {"earlier": [one(TIMEOUT, after=30)]},
        Over(0, fixed_limit=30),
    ),
    "not a second apart": (RESCUE, [one(DROP, after=100), one(DROP, after=102)], {}, Plan(0.5)),
    "nor within 25 s": (RESCUE, [one(DROP, after=25)] * 2, {}, Plan(0.5)),
    "nor our own limits": (
        RESCUE,
        [one(STALL, after=600), one(VANISHED, after=120)] * 2,
        {},
        Plan(0.5),
    ),
    # A rescue's hedges.
    "each waits three times as long": (RESCUE, [one(), one(DROP, hedge=True)], {}, hedge(30)),
    "up to half the limit": (
        RESCUE,
        [one(), one(hedge=True)],
        {"longest_hedge_delay": 25},
        hedge(25),
    ),
    "one with output is not replaced": (
        RESCUE,
        [one(), one(hedge=True, had_output=True)],
        {},
        Over(0),
    ),
    "0 means never two at once": ({**RESCUE, "hedge_after": 0}, [one()], {}, Over(0)),
    # The spare.
    "the first resend goes there at once": (RESCUE, [one(status(503))], SPARE, Plan(0, True)),
    "the next goes back": (RESCUE, [one(REFUSED), one(REFUSED, spare=True)], SPARE, Plan(0.5)),
    "a final failure only retires it": (
        RESCUE,
        [one(REFUSED), one(status(401), spare=True), one(REFUSED)],
        SPARE,
        Plan(0.5),
    ),
    "an attempt there is hedged at the first": (
        RESCUE,
        [one(DROP), one(spare=True)],
        SPARE,
        hedge(10),
    ),
    "an open circuit leads there": (RESCUE, [one(OPEN_CIRCUIT)], SPARE, Plan(0, True)),
    "and stays open": (
        RESCUE,
        [one(OPEN_CIRCUIT), one(REFUSED, spare=True)],
        SPARE,
        Plan(0.5, True),
    ),
    "and without a spare is the end": (RESCUE, [one(OPEN_CIRCUIT)], {}, Over(0)),
}


@pytest.mark.parametrize("row", TABLE)
def test_what_comes_next(row):
    settings, tried, facts, expected = TABLE[row]
    facts = Facts(**{"now": NOW, "hedge_delay": 10, **facts})
    assert next_plan(policy(settings), tried, facts) == expected


def test_what_looks_like_an_outage():
    assert all(looks_like_an_outage(one(cause, after=5)) for cause in (REFUSED, DROP, status(503)))
    for tried in (
        *(one(REFUSED, after=5.1), one(DROP, after=1, had_output=True)),
        *(one(cause, after=1) for cause in (status(500), status(400), REPLACED)),
    ):
        assert not looks_like_an_outage(tried)


@pytest.mark.parametrize(
    ("value", "outage", "hold"), [("output", 0, inf), ("text", 0, 90), ("end", 120, inf)]
)
def test_the_defaults_of_a_rescue(value, outage, hold):
    made = policy({"rescue_until": value})
    assert (made.release, made.outage_seconds, made.hold_seconds) == (value, outage, hold)
    assert (made.max_attempts, made.hedge_after, made.hold_bytes) == (5, "auto", 64 * 2**20)
    assert policy({"rescue_until": value}, is_local=True).max_hedges == 0
    assert policy({"rescue_until": value, **HEDGE}, is_local=True).max_hedges == inf


@pytest.mark.parametrize(
    "made",
    [
        policy({"rescue_until": "off"}),
        policy({**RESCUE, "enforce": False}),
        policy(RESCUE, is_repeatable=False, may_hedge=True),
        policy(HEDGE, is_repeatable=False),
        policy({**HEDGE, "hedge_budget": 0}),
    ],
)
def test_what_is_sent_only_once(made):
    assert (made.max_resends, made.max_hedges) == (0, 0)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({b"retry-after": b" 2.5 "}, 2.5),
        ({b"retry-after": b"9", b"retry-after-ms": b"250"}, 0.25),
        ({b"retry-after": b"Thu, 01 Jan 1970 00:17:10 GMT"}, 30),
        ({b"retry-after": b"Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        *(({b"retry-after": text}, None) for text in (b"soon", b"-1", b"nan", b"inf", b"\xff")),
    ],
)
def test_retry_after_as_servers_write_it(fields, expected, monkeypatch):
    monkeypatch.setattr("time.time", lambda: NOW)
    assert read_head(429, fields, "POST")[0].retry_after == expected
