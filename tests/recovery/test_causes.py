"""What the race is given to decide with: the policy, and the facts of a failure."""

from math import inf

import pytest
from support.bodies import data, token
from support.core import DROP, NO_CONNECTION, make_attempt, make_info, make_policy

from httpx_liveness._core import causes, verdicts
from httpx_liveness._core.head import read_head
from httpx_liveness._core.policy import hedge_or_reconnect, wants_rescue
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._settings import check

NO_CONNECTION = NO_CONNECTION._replace(is_refusal=False)
OVERLOADED = data({"error": {"type": "overloaded_error"}})


@pytest.mark.parametrize(
    ("status", "body", "after", "is_refusal"),
    [
        (429, b"", 60, True),
        (503, b"", 4.9, True),
        (503, b"", 5.1, False),
        (500, b"", 1, False),
        (400, b"", 1, False),
        (200, OVERLOADED, 1, True),
        (200, token() + OVERLOADED, 1, False),
        (200, data({"error": {"type": "server_error"}}), 1, False),
    ],
)
def test_which_responses_are_refusals(status, body, after, is_refusal):
    attempt = make_attempt()
    head, codings = read_head(status, {b"content-type": b"text/event-stream"}, "POST")
    progress = BodyProgress(head.media, codings, dialect=attempt.info.dialect, status=status)
    attempt.headers_arrived(head, progress)
    attempt.deliver(body)
    verdict = causes.explain(attempt, verdicts.COMPLETED, attempt.began + after)
    assert verdict.cause and verdict.is_refusal == is_refusal


def test_without_a_response_only_a_quick_failure_to_connect_is_one():
    def is_refusal(verdict, after):
        attempt = make_attempt()
        return causes.explain(attempt, verdict, attempt.began + after).is_refusal

    assert is_refusal(NO_CONNECTION, 4.9)
    assert not is_refusal(NO_CONNECTION, 5.1) and not is_refusal(DROP, 1)


@pytest.mark.parametrize(
    ("value", "patience", "hold"), [("output", 0, inf), ("text", 0, 90), ("end", None, inf)]
)
def test_the_defaults_of_a_rescue(value, patience, hold):
    made = make_policy({"rescue_until": value})
    assert (made.release, made.patience, made.hold_seconds) == (value, patience, hold)
    assert (made.max_attempts, made.hedge_after, made.hold_bytes) == (5, "auto", 64 * 2**20)
    assert make_policy({"rescue_until": value}, is_local=True).max_hedges == 0
    assert make_policy({"rescue_until": value, "hedge_after": 9}, is_local=True).max_hedges == inf


def test_what_holds_nothing_back():
    assert wants_rescue(check({"rescue_until": "end"}), make_info())
    assert not wants_rescue(check({"rescue_until": "off"}), make_info())
    assert not wants_rescue(check({"rescue_until": "end", "enforce": False}), make_info())
    assert not hedge_or_reconnect(check({"hedge_after": 9}), may_hedge=False).holds
    assert not make_policy({"hedge_after": 9, "hedge_budget": 0}).holds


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
    monkeypatch.setattr("time.time", lambda: 1000.0)
    assert read_head(429, fields, "POST")[0].retry_after == expected
