import time

import pytest
from support.bodies import token
from support.core import make_attempt, make_call, receive_headers

from httpx_liveness import CircuitOpen, StreamStalled
from httpx_liveness._core.verdicts import Verdict
from httpx_liveness._policy import breaker


class Bench:
    """A threshold of 2 and a cooldown of 60."""

    def __init__(self):
        self.breaker = breaker.Breaker()

    def begin(self, now=0, previous=None, breaker_threshold=2, **request):
        attempt = make_attempt(**request)
        call = make_call(attempt=attempt, previous=previous, breaker_threshold=breaker_threshold)
        return None if self.breaker.refusal(call, now) else call

    def end(self, call, outcome, now=0, progress=False):
        if progress:
            self.progress(call)
        call.finish(Verdict(outcome))
        self.breaker.record(call, call.verdict, now)

    def progress(self, call):
        receive_headers(call.attempt)
        call.attempt.deliver(token())

    def run(self, *outcomes, **options):
        for outcome in outcomes:
            self.end(self.begin(), outcome, **options)
        return self


def test_it_opens_for_one_origin_and_model():
    bench = Bench().run("stalled", "stalled")
    assert not bench.begin(59)
    assert bench.begin(model="other") and bench.begin(origin="https://b.example")
    assert bench.begin(breaker_threshold=float("inf"))


def test_what_resets_the_count_and_what_does_not():
    assert Bench().run("stalled", "completed", "stalled").begin()
    assert Bench().run("stalled").run("closed", progress=True).run("stalled").begin()
    assert not Bench().run("stalled", "failed", "aborted", "stalled").begin()
    assert not Bench().run("stalled", "stalled", progress=True).begin()


def test_neither_a_retry_nor_an_end_that_is_reported_twice_counts():
    bench, call = Bench(), None
    for _ in range(3):
        call = bench.begin(previous=call)
        bench.end(call, "stalled")
        bench.end(call, "stalled")
    assert bench.begin()


def test_one_trial_goes_through_and_settles_at_its_first_progress():
    bench = Bench().run("stalled", "stalled")
    trial = bench.begin(60)
    assert trial and not bench.begin(61)
    bench.progress(trial)
    assert bench.begin(62) and bench.begin(62)


def test_a_trial_that_stalls_starts_another_cooldown():
    bench = Bench().run("stalled", "stalled")
    bench.end(bench.begin(60), "stalled", now=100)
    assert not bench.begin(159) and bench.begin(160)


def test_no_trial_can_wedge_it():
    bench = Bench().run("stalled", "stalled")
    assert bench.begin(60) and not bench.begin(119)
    bench.end(bench.begin(120), "aborted", now=121)
    assert bench.begin(121)


def test_its_state_is_bounded():
    bench = Bench()
    for number in range(3 * breaker.CAPACITY):
        bench.end(bench.begin(model=str(number)), "stalled")
    assert len(bench.breaker._circuits) == breaker.CAPACITY


def test_through_a_real_client(provide, connect):
    provider = provide("silence", "comment_pings", "healthy")
    client = connect(stall_timeout=0.3, breaker_threshold=2, breaker_cooldown=30)
    for _ in range(2):
        with pytest.raises(StreamStalled):
            client.fetch(provider.url)
    with pytest.raises(CircuitOpen, match="breaker_threshold=2") as caught:
        client.fetch(provider.url)
    assert isinstance(caught.value, client.lib.ConnectError)
    assert len(provider.requests) == 2
    time.sleep(0.02)
    client.fetch(provider.url, extensions={"liveness": {"breaker_cooldown": 0.01}})
    assert client.fetch(provider.url).status_code == 200


def test_an_sdks_retries_count_once(provide, make_client):
    url, client = provide("silence").url, make_client(stall_timeout=0.1, breaker_threshold=2)
    for count, error in [*((n, StreamStalled) for n in "0120"), ("1", CircuitOpen)]:
        with pytest.raises(error):
            client.fetch(url, headers={"x-stainless-retry-count": count})
