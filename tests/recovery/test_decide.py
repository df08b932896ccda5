"""The race's rules, as a table of scenarios over `decide`. Nothing here has a clock or a socket."""

from math import inf
from typing import NamedTuple

import pytest
from support.core import (
    DROP,
    NO_CONNECTION,
    NO_CREDIT,
    OPEN_CIRCUIT,
    SERVER_ERROR,
    STALL,
    TIMEOUT,
    TRUNCATION,
    UNKNOWN_ERROR,
    make_policy,
    status,
)

from httpx_liveness._core import events, verdicts
from httpx_liveness._core.race import decide, new_race

RESCUE, QUEUE = {"rescue_until": "end", "outage_seconds": 0}, {"rescue_until": "end"}
RECONNECT, HEDGE = {"reconnects": 1}, {"hedge_after": 10}
BY_FUNCTION, BY_SETTING = {"spare": "function"}, {"spare": "setting"}
BAD_CERTIFICATE, VANISHED = verdicts.FAILED, verdicts.connection_lost("host")
OLDER, YOUNGER = 0, -1


class Scenario:
    """Stands for the shell. Attempts are numbers from 0, since `decide` never looks inside one."""

    def __init__(self, *, spare=None, signed_until=inf, deadline=inf, jitter=0, **settings):
        facts = {name: settings.pop(name) for name in ["has_somewhere_better"] if name in settings}
        self.policy = make_policy(settings, has_spare_setting=spare == "setting", **facts)
        self.has_spare, self.signed_until = spare is not None, signed_until
        self.deadline, self.jitter = deadline, jitter
        self.now, self.attempts, self.effects, self.race = 0.0, [], [], None
        self.start()

    def start(self):
        self.race = new_race(
            self.policy,
            self.now,
            self.signed_until,
            may_have_spare=self.has_spare,
            earlier=self.race,
        )
        self.tell(events.Started())

    def tell(self, event):
        self.race, effects = decide(self.race, event, self.now)
        self.effects += effects
        if any(isinstance(effect, events.FindSpare) for effect in effects):
            self.tell(events.SpareKnown(inf, may_hedge=True))

    def fire_timer(self):
        self.now = max(self.now, self.race.timer)
        self.tell(events.TimerDue())

    def give_turn(self, target=None):
        self.attempts.append(attempt := Numbered(len(self.attempts)))
        self.tell(events.TurnGiven(attempt, target or self.race.asking[0], bool(self.race.running)))

    def running(self, which):
        """First, whatever the race is waiting to send is sent."""
        if self.race.backs_off_for:
            self.fire_timer()
        if self.race.asking:
            self.give_turn()
        return self.race.running[which].attempt

    def play(self, steps):
        for step in steps:
            (fails(step) if isinstance(step, verdicts.Verdict) else step)(self)
        return self

    def all(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    @property
    def situation(self):
        race = self.race
        if not race.is_open:
            return Gets(race.chosen and race.chosen.attempt.number, race.shows_head)
        if race.backs_off_for:
            return BacksOff(round(race.timer - self.now, 6), race.backs_off_for)
        if race.asking:
            return (Hedges if race.running else Asks)(" and ".join(sorted(race.asking)))
        return Runs([one.attempt.number for one in race.running])


class Numbered:
    def __init__(self, number):
        self.number = number


# How a scenario can stand after its last step.


class Gets(NamedTuple):
    attempt: int | None
    head: bool = True


class BacksOff(NamedTuple):
    seconds: float
    target: str = "first"


class Asks(NamedTuple):
    targets: str = "first"


class Hedges(NamedTuple):
    targets: str = "first"


class Runs(NamedTuple):
    attempts: list


# The steps. A bare verdict stands for `fails(verdict)`.


def fails(verdict, which=OLDER, *, after=1.0, queue_will_retry=None):
    def step(scenario):
        attempt = scenario.running(which)
        scenario.now += after
        if verdict.cause in ("status", "provider_error", "truncation"):
            scenario.tell(events.HasHead(attempt, verdict.status or 200))
        details = (scenario.deadline, scenario.jitter, queue_will_retry)
        scenario.tell(events.Failed(attempt, verdict, *details))

    return step


def on(event, *details, which=OLDER):
    return lambda scenario: scenario.tell(event(scenario.running(which), *details))


def told(event):
    return lambda scenario: scenario.tell(event)


def waits(seconds):
    return lambda scenario: setattr(scenario, "now", scenario.now + seconds)


def turn(target=None):
    return lambda scenario: scenario.give_turn(target)


def silent(scenario):
    """The supervisor says so again once the spare is known."""
    attempt = scenario.running(OLDER)
    for _ in range(2):
        scenario.tell(events.Silent(attempt, 10.0))


timer, sdk_retries = Scenario.fire_timer, Scenario.start
head, hedges_head = on(events.HasHead, 200), on(events.HasHead, 200, which=YOUNGER)
output, hedges_output = on(events.HasOutput), on(events.HasOutput, which=YOUNGER)
ready, hedge_ready = on(events.Ready, True), on(events.Ready, True, which=YOUNGER)
refused = fails(status(429, 1), queue_will_retry=True)
turned_away = fails(status(429, 1), queue_will_retry=False)
paused = told(events.QueuePaused("first"))
aborted = told(events.Ended(verdicts.aborted("host", None), ((0.0, 0.0), 0.0)))
NO_HEAD = False

RECONNECTS = {
    "a drop is sent again at once": (RECONNECT, [DROP], Asks()),
    "and so is each later one": ({"reconnects": 2}, [STALL, DROP], Asks()),
    "but only so often": (RECONNECT, [DROP, DROP], Gets(0, NO_HEAD)),
    "never a status": (RECONNECT, [status(503)], Gets(0)),
    "nor a failure to connect": (RECONNECT, [NO_CONNECTION], Gets(0, NO_HEAD)),
    "nor an unknown error": (RECONNECT, [UNKNOWN_ERROR], Gets(0)),
    "nor to the spare": (RECONNECT | BY_FUNCTION, [DROP], Asks()),
    "a hedge's status does not stop it": (
        RECONNECT | HEDGE,
        [silent, fails(status(429), YOUNGER), STALL],
        Asks(),
    ),
    "in either order": (RECONNECT | HEDGE, [silent, STALL, status(429)], Asks()),
    "an SDK's retry starts afresh": (RECONNECT, [DROP, DROP, sdk_retries, DROP], Asks()),
}
HEDGES = {
    "a silent attempt is hedged": (HEDGE, [silent], Hedges()),
    "at the spare, if there is one": (HEDGE | BY_FUNCTION, [silent], Hedges("spare")),
    "once": (HEDGE, [silent, fails(DROP, YOUNGER), silent], Runs([0])),
    "max_attempts binds it": (HEDGE | {"max_attempts": 2}, [silent], Runs([0])),
    "a failure is not sent again": (HEDGE, [DROP], Gets(0, NO_HEAD)),
    "the first to give output wins": (HEDGE, [silent, hedges_output], Runs([1])),
    "also if that is the older": (HEDGE, [silent, output], Runs([0])),
    "output takes back the ask for a turn": (
        RESCUE,
        [silent, lambda scenario: scenario.tell(events.HasOutput(scenario.attempts[0]))],
        Runs([0]),
    ),
    "so does a full pool": (RESCUE, [silent, told(events.NoRoomForHedge())], Runs([0])),
    "it gives up its slot": (RESCUE, [silent, on(events.SlotWanted, which=YOUNGER)], Runs([0])),
    "unless it is all that is left": (RESCUE, [silent, DROP, on(events.SlotWanted)], Runs([1])),
    "a final response does not wait for it": (HEDGE, [silent, status(400)], Gets(0)),
    "a transient one does": (HEDGE, [silent, status(503)], Runs([1])),
    "even if it asks for a long wait": (HEDGE, [silent, status(429, 30)], Runs([1])),
    "for one more delay": (HEDGE, [silent, status(503), timer], Gets(0)),
    "or on, once it has output": (RESCUE, [silent, status(503), output, timer], Runs([1])),
    "a rescue then sends again": (RESCUE, [silent, status(503), timer], BacksOff(0.5)),
    "and forgets a hedge that it had asked for": (
        RESCUE,
        [silent, status(503), silent, timer, timer],
        Asks(),
    ),
    "in mid-answer, output is not enough": (RESCUE, [output, silent, hedges_output], Runs([0, 1])),
    "since the older may go on": (RESCUE, [output, silent, hedges_output, output], Runs([0])),
    "it must reach the release point": (
        RESCUE,
        [head, output, silent, hedges_head, hedges_output, hedge_ready],
        Gets(1),
    ),
    "a rescue replaces a hedge that failed": (
        RESCUE,
        [silent, fails(DROP, YOUNGER), silent],
        Hedges(),
    ),
    "or is silent": (RESCUE, [silent, silent, turn()], Runs([0, 2])),
    "but not one with output": (RESCUE, [output, silent, hedges_output, silent], Runs([0, 1])),
    "0 means never two at once": (RESCUE | {"hedge_after": 0}, [silent], Runs([0])),
}
WHICH_FAILURE = {
    "the first that had a head": ({"reconnects": 2}, [DROP, head, STALL, head, DROP], Gets(1)),
    "a final response in its place": (RESCUE, [head, DROP, status(400)], Gets(1)),
    "but not a 401 to a resend": (RESCUE, [DROP, status(401)], Gets(0, NO_HEAD)),
    "nor the spare's": (
        RESCUE | BY_FUNCTION | {"max_attempts": 2},
        [DROP, status(404)],
        Gets(0, NO_HEAD),
    ),
    "nor that of one which we cut": (HEDGE, [head, silent, hedges_output, DROP], Gets(1, NO_HEAD)),
    "an abort comes behind a 200": (RESCUE, [head, DROP, status(503), aborted], Gets(0)),
    "but never behind an error's status": (RESCUE, [status(503), aborted], Gets(0, NO_HEAD)),
    "and before any turn there is no attempt": (QUEUE, [aborted], Gets(None, NO_HEAD)),
}
RESENDS = {
    "the first after a truncation goes at once": (RESCUE, [TRUNCATION], Asks()),
    "also behind a status": (RESCUE, [status(503), STALL], Asks()),
    "the second backs off": (RESCUE, [DROP, DROP], BacksOff(0.5)),
    "as others do, with jitter": (RESCUE | {"jitter": 1}, [SERVER_ERROR], BacksOff(1)),
    "for twice as long each time": (RESCUE, [NO_CONNECTION] * 2, BacksOff(1)),
    "up to 15 s": (
        RESCUE | {"jitter": 1, "max_attempts": 2000},
        [NO_CONNECTION] * 1100,
        BacksOff(15),
    ),
    "nothing final is sent again": (RESCUE | BY_SETTING, [BAD_CERTIFICATE], Gets(0, NO_HEAD)),
    "nor past the ceiling": (RESCUE | {"deadline": 1.4}, [NO_CONNECTION], Gets(0, NO_HEAD)),
    "an unknown error is sent again": (RESCUE, [UNKNOWN_ERROR], BacksOff(0.5)),
    "but only once": (RESCUE, [UNKNOWN_ERROR] * 2, Gets(0)),
    "which a refusal does not use up": (QUEUE, [UNKNOWN_ERROR, refused], Asks()),
}
HINTS = {
    "15 s is always obeyed": (RESCUE, [status(429, 15)], BacksOff(15)),
    "with at most 1 s of jitter": (RESCUE | {"jitter": 1}, [status(429, 15)], BacksOff(16)),
    "longer goes to the caller": (RESCUE, [head, DROP, status(429, 16)], Gets(1)),
    "unless it is within the patience": (QUEUE, [status(500, 100)], BacksOff(100)),
    "and not beyond": (QUEUE, [status(500, 121)], Gets(0)),
    "nor past the ceiling": (RESCUE | {"deadline": 9}, [status(429, 9)], Gets(0)),
    "in a queue neither": (QUEUE | {"deadline": 1.5}, [refused], Gets(0)),
    "it does not bind the spare": (RESCUE | BY_FUNCTION, [status(429, 99)], Asks("spare")),
    "but still the first origin": (
        RESCUE | BY_FUNCTION,
        [status(429, 10), fails(status(503), after=2)],
        BacksOff(8),
    ),
    "and its hedges": (RESCUE, [silent, fails(status(429, 9), YOUNGER), silent], Runs([0])),
}
ALLOWANCE = {
    "four failures leave one": (RESCUE, [status(500)] * 4, BacksOff(4)),
    "five leave none": (RESCUE, [status(500)] * 5, Gets(0)),
    "refusals count without a queue": (RESCUE, [status(429)] * 5, Gets(0)),
    "an SDK's retry is still sent": (RESCUE, [*[DROP] * 5, sdk_retries], Asks()),
    "but shares it": (RESCUE, [*[DROP] * 5, sdk_retries, DROP], Gets(5, NO_HEAD)),
    "a redirect gives its attempt back": (
        RESCUE | {"max_attempts": 2},
        [on(events.HasHead, 307), ready, sdk_retries, DROP],
        Asks(),
    ),
    "but a 409 that the SDK retries does not": (
        RESCUE | {"max_attempts": 2},
        [on(events.HasHead, 409), ready, sdk_retries, DROP],
        Gets(1, NO_HEAD),
    ),
    "a hedge never takes the last": (RESCUE, [*[DROP] * 3, silent], Runs([3])),
    "but the one before": (RESCUE, [*[DROP] * 2, silent], Hedges()),
}
REFUSALS = {
    "the queue waits, and not the call": (QUEUE, [refused], Asks()),
    "they use up nothing": (QUEUE, [*[refused] * 50, *[status(500)] * 4], BacksOff(4)),
    "all else does": (QUEUE, [refused, *[TIMEOUT] * 5], Gets(0)),
    "max_attempts=1 never sends twice": (QUEUE | {"max_attempts": 1}, [refused], Gets(0)),
    "a queue that gives up hands over the last": (QUEUE, [refused, turned_away], Gets(1)),
    "or leaves the call to the spare": (QUEUE | BY_FUNCTION, [turned_away], Asks("spare")),
    "with a spare, both are asked": (QUEUE | BY_FUNCTION, [refused], Asks("first and spare")),
    "a router gets each at once": (QUEUE | {"has_somewhere_better": True}, [status(429)], Gets(0)),
    "but is spared a drop": (QUEUE | {"has_somewhere_better": True}, [DROP], Asks()),
}
FIXED_LIMITS = {
    "two cuts at one time are a limit": (
        RESCUE,
        [fails(DROP, after=99.5), fails(status(504), after=100)],
        Gets(1),
    ),
    "also for an SDK's retry": (
        RESCUE,
        [fails(TIMEOUT, after=30), status(401), sdk_retries, fails(TIMEOUT, after=30)],
        Gets(2, NO_HEAD),
    ),
    "not two seconds apart": (
        RESCUE,
        [fails(DROP, after=100), fails(DROP, after=102)],
        BacksOff(0.5),
    ),
    "nor within 25 s": (RESCUE, [fails(DROP, after=25)] * 2, BacksOff(0.5)),
    "nor at two origins": (RESCUE | BY_FUNCTION, [fails(DROP, after=99)] * 2, BacksOff(0.5)),
    "nor our own limits": (
        RESCUE,
        [fails(STALL, after=600), fails(VANISHED, after=120)] * 2,
        BacksOff(2),
    ),
}
SPARE = {
    "the first resend goes there at once": (RESCUE | BY_FUNCTION, [status(503)], Asks("spare")),
    "the next goes back": (RESCUE | BY_FUNCTION, [NO_CONNECTION] * 2, BacksOff(0.5)),
    "a final failure only retires it": (
        RESCUE | BY_FUNCTION,
        [NO_CONNECTION, status(401), NO_CONNECTION],
        BacksOff(1),
    ),
    "an attempt there is hedged at the first": (RESCUE | BY_FUNCTION, [DROP, silent], Hedges()),
    "an open circuit leads there": (RESCUE | BY_FUNCTION, [OPEN_CIRCUIT], Asks("spare")),
    "and stays open": (
        RESCUE | BY_FUNCTION,
        [OPEN_CIRCUIT, NO_CONNECTION],
        BacksOff(0.5, "spare"),
    ),
    "and without a spare is the end": (RESCUE, [OPEN_CIRCUIT], Gets(0, NO_HEAD)),
    "it never gets a bad request": (QUEUE | BY_SETTING, [status(400)], Gets(0)),
    "the setting gets a call out of credit": (QUEUE | BY_SETTING, [NO_CREDIT], Asks("spare")),
    "and keeps it": (QUEUE | BY_SETTING, [NO_CREDIT, status(500)], BacksOff(0.5, "spare")),
    "or else the caller hears why": (QUEUE | BY_SETTING, [NO_CREDIT, status(401)], Gets(0)),
    "a hedge that is running there goes on": (QUEUE | BY_SETTING, [silent, NO_CREDIT], Runs([1])),
    "a function gets no call out of credit": (QUEUE | BY_FUNCTION, [NO_CREDIT], Gets(0)),
    "the setting gets a paused queue's call": (
        QUEUE | BY_SETTING,
        [paused],
        Asks("first and spare"),
    ),
    "whose first turn ends the other wait": (
        QUEUE | BY_SETTING,
        [paused, turn("spare"), turn("first")],
        Runs([0]),
    ),
    "a spare that keeps failing leaves most attempts to the first origin": (
        QUEUE | BY_SETTING,
        [paused, turn("spare"), status(500)] * 2 + [timer, paused],
        Asks(),
    ),
    "and the last one, however few it has had": (
        QUEUE | BY_SETTING,
        [paused, turn("spare"), UNKNOWN_ERROR, paused],
        Asks(),
    ),
    "also after silent hedges": (
        QUEUE | BY_SETTING,
        [silent] * 3 + [fails(STALL, YOUNGER), STALL],
        Asks(),
    ),
    "unless the first origin has had as many": (
        RESCUE | BY_SETTING | {"max_attempts": 4},
        [status(500)] * 3 + [timer],
        Asks("spare"),
    ),
    "or gives up": (
        QUEUE | BY_SETTING,
        [paused, turn("spare"), status(500)] * 2 + [turned_away, timer],
        Asks("spare"),
    ),
    "a function gets no paused queue's call": (QUEUE | BY_FUNCTION, [paused], Asks()),
}
SIGNATURES = {
    "an old one is not sent again, and the error comes before the head": (
        RESCUE | {"signed_until": 1},
        [head, STALL],
        Gets(0, NO_HEAD),
    ),
    "a status is shown, since SDKs retry that": (
        RESCUE | {"signed_until": 1.2},
        [status(503)],
        Gets(0),
    ),
    "nor is it hedged": (RESCUE | {"signed_until": 1}, [head, waits(2), silent], Runs([0])),
    "the caller's own is sent however old": (QUEUE | {"signed_until": -inf}, [turn()], Runs([0])),
    "unless it has aged in the queue": (
        QUEUE | {"signed_until": 240},
        [waits(241), turn()],
        Gets(None, NO_HEAD),
    ),
    "after a refusal too": (QUEUE | {"signed_until": 240}, [refused, waits(241), turn()], Gets(0)),
    "the spare has its own": (RESCUE | BY_FUNCTION | {"signed_until": 1}, [STALL], Asks("spare")),
}
HOLD = QUEUE | {"hold_seconds": 20}
HOLDS = {
    "hold_seconds releases output in a pause": (HOLD, [head, output, timer], Gets(0)),
    "the older's, of two": (HOLD, [head, output, silent, hedges_output, timer], Gets(0)),
    "not before it is due": (HOLD, [output, waits(19), told(events.TimerDue())], Runs([0])),
    "nor before any output": (HOLD, [head, waits(21), told(events.TimerDue())], Runs([0])),
    "the default waits for the next output": (
        {"rescue_until": "text"},
        [head, output, waits(91), told(events.TimerDue())],
        Runs([0]),
    ),
}
TABLES = {
    "reconnects": RECONNECTS,
    "hedges": HEDGES,
    "which failure": WHICH_FAILURE,
    "resends": RESENDS,
    "hints": HINTS,
    "allowance": ALLOWANCE,
    "refusals": REFUSALS,
    "fixed limits": FIXED_LIMITS,
    "spare": SPARE,
    "signatures": SIGNATURES,
    "holds": HOLDS,
}
ROWS = {f"{topic}: {name}": row for topic, table in TABLES.items() for name, row in table.items()}


@pytest.mark.parametrize("row", ROWS)
def test_what_comes_next(row):
    settings, steps, expected = ROWS[row]
    situation = Scenario(**settings).play(steps).situation
    assert (type(situation), situation) == (type(expected), expected)


def test_only_the_best_failure_so_far_keeps_its_bytes():
    scenario = Scenario(**RESCUE).play([DROP, head, DROP, head, DROP, status(503)])
    assert [drop.attempt.number for drop in scenario.all(events.Drop)] == [0, 2, 3]
    scenario.play([head, ready])
    assert [drop.attempt.number for drop in scenario.all(events.Drop)] == [0, 2, 3, 1]


def test_a_call_does_not_grow_with_its_refusals():
    race = Scenario(**QUEUE).play([refused] * 100).race
    assert (race.attempts, race.ruled_out, race.queued_refusals) == ((), (), 100)


@pytest.mark.parametrize(
    ("steps", "rescued_from"),
    [
        ([ready], None),
        ([silent, ready], None),
        ([silent, hedge_ready], "slow"),
        ([status(503), DROP, ready], "http_503"),
        ([DROP, on(events.Ready, False)], None),
    ],
)
def test_a_rescue_is_named_for_the_first_attempts_fate(steps, rescued_from):
    assert Scenario(**RESCUE).play(steps).race.rescued_from == rescued_from


def test_the_user_hears_of_each_resend_but_those_after_a_refusal_in_a_queue():
    sends = Scenario(**QUEUE).play([refused, DROP, refused, silent, turn()]).all(events.Send)
    assert [send.is_reported for send in sends] == [False, False, True, False, True]


def test_only_a_resend_to_where_an_attempt_timed_out_waits_behind_others():
    def asks(settings, steps):
        return [tuple(ask) for ask in Scenario(**settings).play(steps).all(events.AskForTurn)][1:]

    assert asks(RESCUE, [TIMEOUT, DROP]) == [("first", True), ("first", False)]
    assert asks(RESCUE | BY_FUNCTION, [TIMEOUT]) == [("spare", False)]


def test_a_fixed_limit_is_warned_of():
    scenario = Scenario(**RESCUE).play([fails(DROP, after=100)] * 2)
    assert scenario.all(events.WarnOfFixedLimit) == [(100,)]
