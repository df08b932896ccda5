"""A state machine over the life of a call with one attempt.

It plays the owner, the supervisor and strangers.
"""

from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.bodies import DONE, PING, token
from support.clients import eventually
from support.core import make_attempt, make_info, receive_headers, send

from httpx_liveness._core import verdicts
from httpx_liveness._core.attempt import AttemptStopped
from httpx_liveness._core.call import Call
from httpx_liveness._core.limits import Limits
from httpx_liveness._core.probes import Origin, Probe, ProbeResult, ProbeTally
from httpx_liveness._runtime import clock
from httpx_liveness._watchdog.monitor import Monitor
from httpx_liveness._watchdog.supervisor import supervisor

STALL, CEILING, DRAIN = 40, 200, 2


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = self.slept = 0.0
        clocks = {"awake": lambda: self.now, "with_sleep": lambda: self.now + self.slept}
        self.clocks = mock.patch.multiple(clock, **clocks)
        self.clocks.start()
        self.events, self.attempts, self.probes, self.origin = [], [], [], Origin()
        self.waited = 0.0  # The model's own stall clock.
        self.is_complete = self.has_output = False

    @initialize()
    def start(self):
        limits = {"stall_timeout": STALL, "max_call_seconds": CEILING}
        pace = {"probe_interval": 10, "probe_failures": 2, "heartbeat_interval": 15}
        self.limits = Limits(limits | pace, make_info(server_may_run_tools=False))
        self.call = Call(
            self.new_attempt(),
            self.limits,
            lambda kind, call, detail: self.events.append((kind, call.status())),
        )
        self.monitor = Monitor(self.call, lambda monitor, time: None)
        self.call.emit("call_started")
        self.monitor.attempt_began()

    @property
    def attempt(self):
        return self.attempts[-1]

    def new_attempt(self):
        def obtain(now, since):
            self.probes.append(Probe(self.origin, now))
            return self.probes[-1]

        self.attempts.append(make_attempt(probes=ProbeTally(self.limits, obtain)))
        send(self.attempt)
        self.waited = 0.0
        return self.attempt

    def look(self):
        due = self.monitor.look(self.now, self.now + self.slept)
        self.monitor.look_by(due)
        assert self.call.verdict or due > self.now

    def advance(self, time):
        is_waiting = self.attempt.stopwatch.running and not self.attempt.verdict
        self.waited += (time - self.now) * is_waiting
        self.now = time

    @rule(seconds=st.sampled_from([0.5, 3, 11, 25, 70]))
    def time_passes(self, seconds):
        end = self.now + seconds
        while not self.call.verdict and self.monitor.due <= end:
            self.advance(max(self.now + 1e-6, self.monitor.due))
            self.look()
        self.advance(max(end, self.now))

    @rule()
    def the_machine_sleeps(self):
        self.slept += 60
        self.monitor.notice_sleep(self.slept)
        self.time_passes(0)

    @precondition(lambda self: self.attempt.phase != "receiving" and not self.attempt.verdict)
    @rule()
    def headers_arrive(self):
        self.attempt.lease.heard_at = self.now
        receive_headers(self.attempt)
        self.monitor.headers_arrived(self.attempt)
        self.call.respond(self.attempt.head)

    @precondition(lambda self: self.attempt.phase == "receiving")
    @rule(chunk=st.sampled_from([PING, PING, token(), DONE]), consumer_is_busy=st.booleans())
    def a_chunk_arrives(self, chunk, consumer_is_busy):
        attempt = self.attempt
        if attempt.verdict:
            with pytest.raises(AttemptStopped):
                attempt.deliver(chunk)
            return
        attempt.lease.heard_at = self.now
        attempt.resume()
        attempt.deliver(chunk)
        attempt.resume()
        self.waited *= chunk == PING
        self.has_output |= chunk == token()
        if chunk != PING:
            self.is_complete = chunk == DONE and self.has_output
        if consumer_is_busy:
            attempt.pause()

    @precondition(lambda self: any(probe.result is None for probe in self.probes))
    @rule(answered=st.sampled_from([False, False, True, None]))
    def a_probe_finishes(self, answered):
        self.probes[-1].finish(ProbeResult(answered, ""), self.now)

    @precondition(lambda self: self.now > 30)
    @rule(how=st.sampled_from(["abort", "close", "finish", "vanish"]))
    def somebody_ends_it(self, how):
        call, before = self.call, self.call.verdict
        if how == "abort":
            assert call.abort("stop") is (before is None)
        elif how == "close":
            call.close("closed")
        elif how == "finish" and not self.attempt.verdict:
            call.finish(verdicts.COMPLETED)
        elif how == "vanish":
            call.end_attempt(self.attempt, verdicts.connection_lost("host"))
        assert before is None or call.verdict is before

    @invariant()
    def one_verdict_and_one_last_event(self):
        kinds = [kind for kind, _ in self.events]
        assert kinds[0] == "call_started" and kinds.count("response_started") <= 1
        assert kinds.count("call_finished") == (self.call.verdict is not None)
        if self.call.verdict:
            assert kinds[-1] == "call_finished"
            assert self.events[-1][1].state == self.call.verdict.outcome

    @invariant()
    def only_a_live_attempt_holds_a_connection(self):
        for attempt in self.attempts:
            is_live = attempt is self.attempt and not attempt.verdict
            is_reused = attempt is self.attempt and self.call.verdict is verdicts.COMPLETED
            assert attempt.lease.releases == (set() if is_live else {is_reused})

    @invariant()
    def never_early_and_never_late(self):
        call = self.call
        outcome = self.attempt.verdict and self.attempt.verdict.outcome
        if outcome == "stalled":
            assert self.waited >= STALL - 1e-3
        elif outcome == "deadline_exceeded":
            assert call.status().elapsed_seconds >= CEILING
        elif outcome == "provider_unreachable":
            assert sum(bool(p.result and p.result.answered is False) for p in self.probes) >= 2
        elif outcome is None:
            assert self.waited <= (DRAIN if self.is_complete else STALL) + 0.1
        assert call.verdict or self.now + self.slept <= CEILING + 1e-3

    def teardown(self):
        try:
            if hasattr(self, "call"):
                self.time_passes(CEILING + 1)
                assert self.call.verdict
                self.one_verdict_and_one_last_event()
        finally:
            self.clocks.stop()


def test_every_call_gets_exactly_one_verdict():
    # The clocks are the whole process's, so the real supervisor must not be reading them.
    eventually(lambda: not supervisor.thread.is_running)
    run_state_machine_as_test(Life, settings=settings(max_examples=300, stateful_step_count=30))
