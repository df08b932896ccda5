"""What holds for a race whatever the order of its events. There is no thread and no clock.

The machine stands for the shells and the queues. It knows the race only by its effects, and sends
events that are on time, late, or said twice.
"""

import collections
import random
from math import inf

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    rule,
    run_state_machine_as_test,
)
from support import core
from support.core import make_policy, status

from httpx_liveness._core import events, verdicts
from httpx_liveness._core.policy import SEND_ONCE, hedge_or_reconnect
from httpx_liveness._core.race import decide, new_race

ABORT = verdicts.aborted("host", None)
FAILURES = [
    *(core.DROP, core.STALL, core.TIMEOUT, core.TRUNCATION, core.NO_CONNECTION, core.NO_CREDIT),
    *(core.SERVER_ERROR, core.UNKNOWN_ERROR, verdicts.FAILED, verdicts.REPLACED),
    *(status(429), status(429, 5), status(429, 500), status(503), status(500), status(401)),
]
RESCUES = [
    make_policy({"rescue_until": "end", **chosen, **allowance}, has_spare_setting=has_spare)
    for chosen in ({}, {"outage_seconds": 0}, {"hold_seconds": 20})
    for allowance in ({}, {"max_attempts": 4}, {"max_attempts": 3}, {"max_attempts": 1})
    for has_spare in (False, True)
]
OTHERS = [
    make_policy({"rescue_until": "end"}, has_somewhere_better=True),
    make_policy({"hedge_after": 5}),
    make_policy({"reconnects": 2}),
    make_policy({"hedge_after": 5, "reconnects": 2, "max_attempts": 3}),
    # Those of an unrepeatable request, with and without a rescue.
    SEND_ONCE,
    hedge_or_reconnect({"hedge_after": 5}, may_hedge=False),
]


class Attempt:
    """An attempt as its shell has it."""

    def __init__(self, number):
        self.number = number
        self.is_sent = self.has_head = self.has_failed = self.is_free = self.is_dropped = False
        self.cut_for = None
        self.received, self.held = [], []

    def __repr__(self):
        return f"<attempt {self.number}>"


class Race(RuleBasedStateMachine):
    """Each of Hypothesis's steps gives a seed for many events, each chosen among those that can
    come at that point. A draw for each event would leave no time for the rare orders."""

    race = None

    @rule(seed=st.integers(0, 2**32))
    def things_happen(self, seed):
        self.random = random.Random(f"{seed} {self.race and self.log[-1]}")
        for _ in range(50):
            if self.race is None or (self.is_cleaned_up and self.random.random() < 0.5):
                self.start(self.random)
            self.something_happens()
            self.the_caller_gets_one_attempt_from_its_start()
            self.an_abort_raises()
            self.no_more_is_sent_than_is_allowed()
            self.every_attempt_is_released()
            self.at_most_one_failure_keeps_its_bytes()
            self.an_open_race_cannot_hang()

    def start(self, random):
        self.now, self.log = 0.0, []
        self.policy = policy = random.choice(random.choice([RESCUES, RESCUES, OTHERS]))
        self.attempts, self.asked, self.turns_on_their_way = [], set(), []
        self.is_seeking, self.timer, self.handed_over, self.end = False, inf, [], None
        self.is_cleaned_up = False
        # Long chains of one kind of event need races in which the other kinds are rare.
        self.tastes = collections.defaultdict(lambda: random.choice([0.1, 1, 3]))
        has_spare = policy.overflows or random.random() < 0.3
        signed_until = random.choice([inf, inf, inf, 30.0])
        self.race = new_race(policy, 0.0, signed_until, may_have_spare=has_spare, earlier=None)
        self.tell(events.Started())

    def something_happens(self):
        choices = {
            self.a_queue_lets_go_of_a_turn: 8 * bool(self.asked),
            self.a_turn_arrives: 8 * bool(self.turns_on_their_way),
            self.the_spare_is_found: 3 * self.is_seeking,
            self.the_timer_fires: 6 * (self.timer < inf),
            self.a_queue_pauses: 1,
            self.time_passes: 1,
            self.the_call_ends: 0.1 if self.race.is_open else 20,
        }
        if self.sent:
            choices |= {self.a_chunk_comes: 2, self.an_attempt_fails: 4, self.one_is_silent: 6}
            choices |= {self.one_is_ready: 0.3, self.a_slot_is_wanted: 0.5}
        weights = [weight * self.tastes[event] for event, weight in choices.items()]
        self.random.choices(list(choices), weights)[0]()

    # Events.

    def a_queue_lets_go_of_a_turn(self):
        """From now on a `Withdraw` cannot stop it, and its attempt is or is not a hedge."""
        self.asked.remove(target := self.random.choice(sorted(self.asked)))
        self.turns_on_their_way.append((target, bool(self.race.running)))

    def a_turn_arrives(self):
        target, is_hedge = self.turns_on_their_way.pop(0)
        if is_hedge and self.random.random() < 0.1:
            self.tell(events.NoRoomForHedge())
        else:
            self.attempts.append(attempt := Attempt(len(self.attempts)))
            self.tell(events.TurnGiven(attempt, target, is_hedge))
            # A late turn can answer a newer ask. The queue then gives one more, which is cut.
            if target in self.asked and target not in self.race.asking:
                self.asked.remove(target)
                self.turns_on_their_way.append((target, is_hedge))

    def the_spare_is_found(self):
        self.is_seeking = False
        valid_until = self.random.choice([inf, inf, self.now + 10, None])
        self.tell(events.SpareKnown(valid_until, may_hedge=self.random.random() < 0.9))

    def the_timer_fires(self):
        self.now, self.timer = max(self.now, self.timer), inf
        self.tell(events.TimerDue())
        self.timer = self.race.timer if self.race.is_open else inf
        assert self.timer > self.now, "the owner would spin"

    def a_queue_pauses(self):
        self.tell(events.QueuePaused(self.random.choice(["first", "spare"])))

    def time_passes(self):
        self.now += self.random.choice([0.1, 3, 26])
        self.tell(events.TimerDue())

    def the_call_ends(self):
        verdict = self.random.choice([ABORT, verdicts.CLOSED])
        self.end = self.end or verdict
        self.tell(events.Ended(verdict, ((self.now, self.now), self.now)))

    def a_chunk_comes(self):
        attempt = self.any_attempt()
        if not attempt.has_head:
            attempt.has_head = True
            self.tell(events.HasHead(attempt, 200))
            return
        attempt.received.append(chunk := (attempt.number, len(attempt.received)))
        if not attempt.is_dropped:
            attempt.held.append(chunk)
        self.tell(events.HasOutput(attempt))

    def an_attempt_fails(self):
        # A final failure ends the race, so most must be of the kinds that it outlives.
        weights = [5 if failure.outlook == "transient" else 1 for failure in FAILURES]
        attempt, verdict = self.any_attempt(), self.random.choices(FAILURES, weights)[0]
        if verdict.cause in ("status", "provider_error", "truncation") and not attempt.has_head:
            attempt.has_head = True
            self.tell(events.HasHead(attempt, verdict.status or 200))
        will_retry = None
        if verdict.is_refusal and self.policy.patience != 0:
            will_retry = self.random.random() < 0.8
        if attempt in self.live and not self.handed_over:
            attempt.has_failed = True
            attempt.is_free = will_retry and self.policy.max_attempts > 1
        deadline = self.now + self.random.choice([inf, inf, inf, 2])
        self.tell(events.Failed(attempt, verdict, deadline, self.random.random(), will_retry))

    def one_is_silent(self):
        self.tell(events.Silent(self.any_attempt(), 5.0))

    def one_is_ready(self):
        self.tell(events.Ready(self.any_attempt(), is_good=True))

    def a_slot_is_wanted(self):
        self.tell(events.SlotWanted(self.any_attempt()))

    def any_attempt(self):
        """Mostly a live one. The reader of one that has been cut may not have noticed yet."""
        return self.random.choice((self.random.random() < 0.85 and self.live) or self.sent)

    # Effects.

    def tell(self, event):
        before = self.race
        snapshot = {
            name: value.copy() if isinstance(value, dict | list | set) else value
            for name, value in vars(before).items()
        }
        self.race, effects = decide(before, event, self.now)
        self.log.append(f"{self.now:g}: {brief(event)} -> {', '.join(map(brief, effects))}")
        assert vars(before) == snapshot, "decide has changed the state that it was given"
        for effect in effects:
            self.carry_out(effect)

    def carry_out(self, effect):
        match effect:
            case events.AskForTurn(target):
                assert not self.handed_over and target not in self.asked
                assert target in self.race.valid_until and target not in self.race.ruled_out
                self.asked.add(target)
            case events.Withdraw(target):
                self.asked.discard(target)
            case events.FindSpare():
                assert not self.is_seeking
                self.is_seeking = True
            case events.Send(attempt):
                assert not (self.handed_over or self.end or attempt.cut_for or attempt.is_sent)
                attempt.is_sent = True
            case events.Cut(attempt, verdict):
                attempt.cut_for = attempt.cut_for or verdict
            case events.Drop(attempt):
                assert attempt.cut_for, "an attempt that is still being read has lost its bytes"
                attempt.is_dropped, attempt.held = True, []
            case events.SetTimer():
                self.timer = self.race.timer
            case events.HandOver():
                self.handed_over.append(self.race.chosen and self.race.chosen.attempt)
            case events.CleanUp():
                self.is_cleaned_up = True

    @property
    def sent(self):
        return [attempt for attempt in self.attempts if attempt.is_sent]

    @property
    def live(self):
        return [attempt for attempt in self.sent if not attempt.cut_for]

    # What must always hold.

    def the_caller_gets_one_attempt_from_its_start(self):
        assert len(self.handed_over) == (not self.race.is_open)
        for chosen in self.handed_over:
            assert chosen is (self.race.chosen and self.race.chosen.attempt)
            assert chosen or not self.sent, "an attempt was sent, and the caller gets none"
            assert [one for one in self.sent if not one.is_dropped] == [chosen] * bool(chosen)
            assert not chosen or chosen.held == chosen.received
            assert not chosen or chosen.has_head or not self.race.shows_head

    def an_abort_raises(self):
        """A body raises the call's verdict, so the first must stand and must stop the reader."""
        if self.end:
            assert self.race.end.verdict is self.end and self.handed_over
            chosen = self.handed_over[0]
            assert not chosen or chosen.has_failed or chosen.cut_for is self.end

    def no_more_is_sent_than_is_allowed(self):
        policy, counted = self.policy, [one for one in self.sent if not one.is_free]
        assert len(counted) <= policy.max_attempts
        assert len(self.sent) <= 1 + policy.max_resends + policy.max_hedges
        assert len(self.live) <= (2 if policy.max_hedges else 1)

    def every_attempt_is_released(self):
        assert all(one.cut_for for one in self.attempts if one.has_failed or not one.is_sent)
        if self.handed_over:
            assert not self.asked and set(self.live) <= set(self.handed_over)
        if self.end:
            assert not self.live and self.is_cleaned_up

    def at_most_one_failure_keeps_its_bytes(self):
        assert len([one for one in self.sent if one.cut_for and not one.is_dropped]) <= 1

    def an_open_race_cannot_hang(self):
        if self.race.is_open:
            is_asking = self.asked or self.turns_on_their_way
            assert self.live or is_asking or self.is_seeking or self.timer < inf

    def teardown(self):
        if self.race:
            note("\n".join([str(self.policy), *self.log]))


def brief(record):
    fields = (part.name if isinstance(part, verdicts.Verdict) else str(part) for part in record)
    return f"{type(record).__name__}({', '.join(fields)})"


@pytest.mark.parametrize("runs", [100, pytest.param(400, marks=pytest.mark.full)])
def test_any_order_of_events(runs):
    # A smaller seed is no simpler a race, so there is nothing to shrink.
    chosen = settings(max_examples=runs, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(Race, settings=chosen)
