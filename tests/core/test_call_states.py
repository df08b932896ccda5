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
visited = set()


class Anything(RuleBasedStateMachine):
    @initialize(holds=st.booleans())
    def start(self, holds):
        self.events, self.endings, self.winner = [], [], None
        self.call = make_call(lambda kind, *_: self.events.append(kind), holds=holds)

    def any_attempt(self, data):
        return data.draw(st.sampled_from(self.call.attempts))

    @rule(data=st.data())
    def a_hedge_is_ready(self, data):
        older, state = self.any_attempt(data), self.call.state
        self.call.prefer(older)
        is_added = self.call.add(make_attempt(is_hedge=True), "", beside=older)
        assert is_added is (state == "holding" and not older.verdict)

    @rule(data=st.data())
    def an_attempt_is_chosen(self, data):
        attempt = self.any_attempt(data)
        if self.call.commit(attempt, attempt.verdict, None):
            assert self.winner is None
            self.winner = attempt

    @rule(data=st.data())
    def an_attempt_stalls(self, data):
        attempt, others = self.any_attempt(data), self.call.live_attempts
        self.call.end_attempt(attempt, STALLED)
        assert attempt.verdict
        assert self.call.live_attempts == [one for one in others if one is not attempt]

    @precondition(lambda self: not self.call.live_attempts)
    @rule()
    def the_owner_resends(self):
        state = self.call.state
        assert self.call.add(make_attempt(), "") is (state == "holding")

    @precondition(lambda self: len(self.events) > 1 or self.winner)
    @rule()
    def somebody_aborts(self):
        was_over = self.call.verdict is not None
        assert self.call.abort(None) is not was_over

    @invariant()
    def only_running_attempts_hold_a_connection(self):
        call = self.call
        assert [one for one in call.attempts if not one.lease.releases] == call.live_attempts
        assert call.live_attempts[:1] in ([], [call.attempt])
        assert self.winner in (None, call.attempt)
        visited.add((call.state, len(call.live_attempts)))

    @invariant()
    def an_end_is_final(self):
        self.endings += filter(None, [self.call.ending])
        assert len(set(self.endings)) == self.events.count("call_finished") <= 1
        assert not self.endings or self.events[-1] == "call_finished"


def test_no_order_of_events_leaks_a_connection_or_ends_a_call_twice():
    run_state_machine_as_test(Anything, settings=settings(max_examples=400, stateful_step_count=12))
    most = {"holding": 2, "committed": 1, "ended": 0}
    assert visited == {(state, n) for state in most for n in range(most[state] + 1)}


def test_every_state_but_the_last_can_finish():
    can_finish = {state for state, event in states.CALL if event == "finish"}
    assert set(typing.get_args(states.CallState)) - can_finish == {"ended"}
