"""A state machine over one call's life. It plays the owner, the supervisor and strangers."""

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
from support.core import FakeWire, make_call, receive_headers

from httpx_liveness import _clock
from httpx_liveness._supervision import verdicts
from httpx_liveness._supervision.call import Halted
from httpx_liveness._supervision.probes import Origin, Probe, ProbeResult, ProbeTally
from httpx_liveness._supervision.supervisor import supervisor
from httpx_liveness._supervision.watch import Watch

STALL, CEILING, DRAIN = 40, 200, 2


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = self.slept = 0.0
        clocks = {"awake": lambda: self.now, "with_sleep": lambda: self.now + self.slept}
        self.clocks = mock.patch.multiple(_clock, **clocks)
        self.clocks.start()
        self.events, self.wires, self.probes = [], [], []
        self.waited = 0.0  # The model's own stall clock.
        self.is_complete = False

    @initialize(reconnects=st.integers(0, 2))
    def start(self, reconnects):
        self.call = make_call(
            lambda kind, call, detail: self.events.append((kind, call.status())),
            stall_timeout=STALL,
            max_call_seconds=CEILING,
            reconnects=reconnects,
            probe_interval=10,
            probe_failures=2,
            heartbeat_interval=15,
        )
        origin = Origin()

        def obtain(call, now, since):
            self.probes.append(Probe(origin, now))
            return self.probes[-1]

        def look_by(watch, time):
            watch.due = min(watch.due, time)

        self.watch = Watch(self.call, self.now, look_by, probes=ProbeTally(obtain))
        self.watch.due = self.watch.first_due(self.now, self.now)
        self.call.start(lambda: True)
        self.send()

    def send(self):
        self.wires.append(FakeWire(lambda: self.now))
        self.call.begin_attempt(self.wires[-1])
        self.call.enter("awaiting_headers")
        self.waited = 0.0

    def look(self):
        watch, call = self.watch, self.call
        watch.due = float("inf")
        due = watch.check_clocks(self.now, self.now + self.slept)
        if not call.verdict:
            due = min(due, watch.examine(self.now, call.catch_up))
        watch.due = min(watch.due, due)
        assert call.verdict or due > self.now

    def advance(self, time):
        self.waited += (time - self.now) * (self.call.stopwatch.running and not self.call.halt)
        self.now = time

    @rule(seconds=st.sampled_from([0.5, 3, 11, 25, 70]))
    def time_passes(self, seconds):
        end = self.now + seconds
        while not self.call.verdict and self.watch.due <= end:
            self.advance(max(self.now + 1e-6, self.watch.due))
            self.look()
        self.advance(max(end, self.now))

    @rule()
    def the_machine_sleeps(self):
        self.slept += 60
        self.watch.slept = True
        if not self.call.verdict:
            self.look()

    @precondition(lambda self: self.call.phase != "receiving" and not self.call.halt)
    @rule()
    def headers_arrive(self):
        self.wires[-1].heard_at = self.now
        receive_headers(self.call)
        self.watch.expect_last_frame()

    @precondition(lambda self: self.call.phase == "receiving")
    @rule(chunk=st.sampled_from([PING, PING, token(), DONE]), consumer_is_busy=st.booleans())
    def a_chunk_arrives(self, chunk, consumer_is_busy):
        if self.call.halt:
            with pytest.raises(Halted):
                self.call.deliver(chunk)
            return
        self.wires[-1].heard_at = self.now
        self.call.resume()
        self.call.deliver(chunk)
        self.waited *= chunk == PING
        self.is_complete |= chunk == DONE
        if not consumer_is_busy:
            self.call.resume()

    @precondition(lambda self: any(probe.result is None for probe in self.probes))
    @rule(answered=st.sampled_from([False, False, True, None]))
    def a_probe_finishes(self, answered):
        self.probes[-1].finish(ProbeResult(answered, ""), self.now)

    @precondition(lambda self: self.call.halt and not self.call.verdict)
    @rule()
    def the_owner_finds_its_attempt_halted(self):
        call = self.call
        assert not call.has_progressed
        if call.reconnects_left:
            assert call.reconnect("stall")
            self.send()
        else:
            call.end(call.halt)

    @precondition(lambda self: self.now > 30)
    @rule(how=st.sampled_from(["abort", "close", "finish", "vanish", "stale"]))
    def somebody_ends_it(self, how):
        call, before = self.call, self.call.verdict
        if how == "abort":
            assert call.abort("stop") is (before is None)
        elif how == "close":
            call.close("closed")
        elif how == "finish" and not call.halt:
            call.end(verdicts.COMPLETED, reuse=True)
        elif how == "vanish":
            call.catch_up()
            call.peer_vanished()
        elif how == "stale" and len(self.wires) > 1:
            call.halt_attempt(verdicts.FAILED, self.wires[0])
            assert call.verdict is before
        assert before is None or call.verdict is before

    @invariant()
    def one_verdict_and_one_last_event(self):
        kinds = [kind for kind, _ in self.events]
        assert kinds[0] == "call_started" and kinds.count("response_started") <= 1
        assert kinds.count("call_finished") == (self.call.verdict is not None)
        if self.call.verdict:
            assert kinds[-1] == "call_finished"
            assert self.events[-1][1].state == self.call.verdict.outcome
            assert all(wire.released for wire in self.wires)
            assert not self.wires[-1].reused or self.call.verdict is verdicts.COMPLETED

    @invariant()
    def never_early_and_never_late(self):
        call = self.call
        outcome = call.halt and call.halt.outcome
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
