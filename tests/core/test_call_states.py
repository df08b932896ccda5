"""A state machine over the table itself: any event, from anybody, in any order."""

import typing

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
from support.core import make_attempt, make_call

from httpx_liveness._core import states, verdicts

STALLED = verdicts.stalled("host", "silence", "stall_timeout", 1)
LIVE_ATTEMPTS = {"running": 1, "racing": 2, "rescuing": 1, "committed": 1, "dropped": 0, "ended": 0}
visited = set()


class Anything(RuleBasedStateMachine):
    @initialize(reconnects=st.sampled_from([0, 5]))
    def start(self, reconnects):
        self.events, self.endings, self.winner = [], [], None
        self.call = make_call(lambda kind, *_: self.events.append(kind), reconnects=reconnects)
        self.attempts, self.first = [self.call.attempt], self.call.attempt

    def begin(self, step):
        if step(attempt := make_attempt()):
            self.attempts.append(attempt)
            return attempt
        return None

    @precondition(lambda self: self.call.hedge is None)
    @rule(data=st.data())
    def a_hedge_is_ready(self, data):
        first = data.draw(st.sampled_from(self.attempts))
        if self.begin(lambda hedge: self.call.add_hedge(first, hedge)):
            assert first is self.first and self.winner is not first

    @rule(is_good=st.booleans())
    def the_first_is_in(self, is_good):
        is_good = is_good and not self.first.verdict
        must_wait = self.call.report_first(self.first, is_good=is_good)
        hedge = self.call.hedge
        assert not must_wait or not hedge.verdict or self.call.attempt is hedge
        if is_good and not must_wait:
            self.winner = self.first

    @rule()
    def the_hedge_has_output(self):
        if self.call.prefer_hedge():
            assert self.winner is not self.first and self.call.attempt is self.call.hedge

    @rule(data=st.data())
    def an_attempt_stalls(self, data):
        attempt, others = data.draw(st.sampled_from(self.attempts)), self.call.live_attempts
        self.call.end_attempt(attempt, STALLED)
        assert attempt.verdict and self.call.live_attempts == [
            a for a in others if a is not attempt
        ]

    @rule()
    def the_owner_reconnects(self):
        self.first = self.begin(lambda attempt: self.call.reconnect(attempt, "")) or self.first

    @precondition(lambda self: len(self.events) > 1 or self.winner or self.call.state == "dropped")
    @rule()
    def somebody_aborts(self):
        was_over = self.call.verdict is not None
        assert self.call.abort(None) is not was_over

    @invariant()
    def the_state_tells_how_many_attempts_hold_a_connection(self):
        holding = [attempt for attempt in self.attempts if not attempt.lease.releases]
        assert len(holding) == LIVE_ATTEMPTS[self.call.state]
        assert set(holding) == set(self.call.live_attempts)
        visited.add(self.call.state)

    @invariant()
    def an_end_is_final(self):
        self.endings += filter(None, [self.call.ending])
        assert len(set(self.endings)) == self.events.count("call_finished") <= 1
        assert not self.endings or self.events[-1] == "call_finished"


def test_no_order_of_events_leaks_a_connection_or_ends_a_call_twice():
    run_state_machine_as_test(Anything, settings=settings(max_examples=400, stateful_step_count=12))
    assert visited == LIVE_ATTEMPTS.keys()


def test_every_state_but_the_last_can_finish():
    can_finish = {state for state, event in states.CALL if event == "finish"}
    assert set(typing.get_args(states.CallState)) - can_finish == {"ended"}
