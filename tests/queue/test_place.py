"""`Place` and `Turn`, with a clock and timers that the test moves."""

import contextlib
import gc
import heapq
import itertools
import sys
import weakref
from functools import partial

import pytest
from support.clients import in_thread
from support.interleaving import every_point

from httpx_liveness._queue import keeper, standing
from httpx_liveness._queue.credential import fingerprint
from httpx_liveness._queue.place import Place
from httpx_liveness._runtime import clock
from httpx_liveness._runtime.memory import forget_all


class Time:
    """Stands in for the supervisor."""

    def __init__(self):
        self.now, self.timers, self._order = 0.0, [], itertools.count()

    def call_at(self, time, function):
        heapq.heappush(self.timers, (time, next(self._order), function))

    def advance(self, seconds=0.0):
        until = self.now + seconds
        while self.timers and self.timers[0][0] <= until:
            self.now, _, function = heapq.heappop(self.timers)
            function()
        self.now = until


@pytest.fixture
def time(monkeypatch):
    time = Time()
    monkeypatch.setattr(keeper, "supervisor", time)
    monkeypatch.setattr(clock, "awake", lambda: time.now)
    return time


@pytest.fixture
def said():
    standing.listeners.append((said := []).append)
    yield said
    standing.listeners.remove(said.append)


class Caller:
    def __init__(self, key=b"one", model="m", patience=None, then=None, after_timeout=None):
        self.turns, self.heard, self._then = [], [], then
        self.place = Place(
            *("https://provider.test", model, {b"authorization": key}, patience),
            on_turn=self._on_turn,
            on_pause=lambda: self.heard.append("pause"),
            on_interrupt=self._on_interrupt,
        )
        self.place.ask(after_timeout=after_timeout)

    def _on_interrupt(self):
        self.heard.append("interrupt")
        self.place.leave()

    def _on_turn(self, turn):
        self.turns.append(turn)
        if self._then:
            self._then(turn)


def pause(seconds):
    """Leaves the queue paused, and sending one attempt at a time after that."""
    for caller in [Caller() for _ in range(64)]:
        caller.turns[0].refused("http_429", seconds)
        caller.place.leave()


def test_a_healthy_call_sets_no_timer_and_says_nothing(time, said):
    for _ in range(200):
        caller = Caller()
        (turn,) = caller.turns
        for step in (turn.written, turn.has_head, turn.answered, caller.place.leave):
            step()
    assert (time.timers, said, caller.place.cause) == ([], [], None)


def test_a_healthy_burst_waits_without_a_cause_or_a_word(time, said):
    callers = [Caller(then=lambda turn: turn.written()) for _ in range(100)]
    assert not callers[-1].turns
    assert (callers[-1].place.cause, callers[-1].place.seconds_left()) == (None, None)
    time.advance(0.5)
    assert callers[-1].turns
    assert said == []


@pytest.mark.parametrize("other", [{"key": b"two"}, {"model": "n"}, {"patience": 5}])
def test_a_pause_holds_only_its_own_queue(time, other):
    pause(10)
    assert not Caller().turns
    assert Caller(**other).turns


def test_credentials_are_told_apart_wherever_they_are():
    signed = b"AWS4-HMAC-SHA256 Credential=%s/20260101/eu/bedrock/aws4_request, Signature=%s"
    names = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
    prints = [fingerprint({name: name + key}, b"") for name in names for key in (b"1", b"2")]
    prints += [fingerprint({}, query) for query in (b"", b"alt=sse&key=1", b"key=2&alt=sse")]
    prints += [fingerprint({b"authorization": signed % (id, b"1")}, b"") for id in (b"A", b"B")]
    assert len(set(prints)) == len(prints)
    assert fingerprint({b"authorization": signed % (b"B", b"2")}, b"alt=sse") == prints[-1]


def test_a_waiting_call_hears_once_of_a_pause_that_is_on_or_begins(time):
    senders, early = [Caller() for _ in range(64)], Caller()
    for sender in senders:
        sender.turns[0].refused("http_429", 10)
    late = Caller()
    time.advance(5)
    assert early.heard == late.heard == ["pause"]
    assert late.place.cause == "http_429"
    assert 5 <= late.place.seconds_left() <= 6


def test_ten_thousand_turns_that_end_at_once_come_in_order_and_do_not_recurse(time):
    pause(1)
    order = []
    for number in range(10_000):
        Caller(then=lambda turn, number=number: (order.append(number), turn.end()))
    assert len(time.timers) == 1
    time.advance(2)
    assert order == list(range(10_000))


def test_a_callback_that_raises_costs_no_other_call_its_turn(time, monkeypatch):
    monkeypatch.setattr(keeper, "log_error", lambda *_: None)
    senders = [Caller() for _ in range(64)]
    Caller(then=lambda turn: 1 / 0)
    other = Caller()
    for sender in senders:
        sender.place.leave()
    time.advance()
    assert other.turns


@pytest.mark.parametrize("stop", ["withdraw", "leave"])
def test_a_turn_passes_on_from_a_call_that_no_longer_wants_it(time, stop):
    pause(1)
    first, second = Caller(), Caller()
    getattr(first.place, stop)()
    time.advance(2)
    assert (len(first.turns), len(second.turns)) == (0, 1)


def test_each_method_can_be_called_twice(time, said):
    caller = Caller()
    assert [caller.turns[0].refused("http_503", 1) for _ in range(2)] == [True, True]
    caller.place.ask()
    caller.place.ask()
    time.advance(2)
    _, turn = caller.turns
    for step in (turn.written, turn.answered, turn.end, caller.place.leave, caller.place.ask):
        step()
        step()
    assert len(caller.turns) == 2
    assert [(one.state, one.answered, one.waiting, one.refused) for one in said] == [
        ("began", 0, 1, 1),
        ("clear", 1, 0, 1),
    ]


def test_a_call_counts_as_answered_once_however_many_attempts_have_output(time, said):
    caller = Caller()
    caller.turns[0].refused("http_503", 1)
    for _ in range(2):
        caller.place.ask()
        time.advance(2)
        caller.turns[-1].answered()
        caller.turns[-1].end()
    caller.place.leave()
    assert (len(caller.turns), said[-1].state, said[-1].answered) == (3, "clear", 1)


def test_a_queue_says_how_it_stands_and_that_it_gives_up(time, said):
    caller = Caller()
    while caller.turns.pop().refused("connect", None):
        caller.place.ask()
        while not caller.turns:
            time.advance(0.125)
    assert [one.state for one in said] == ["began", *["holding"] * 4, "gave_up"]
    assert (said[1].cause, round(said[1].seconds_left)) == ("connect", 115)


def test_a_call_that_has_left_is_not_kept_alive_by_the_queue(time):
    pause(60)
    Caller()
    caller = Caller()
    time.advance(1)
    caller.place.leave()
    reference = weakref.ref(caller)
    del caller
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(("idle", "sent"), [(599, 1), (601, 10)])
def test_a_queue_is_forgotten_after_ten_idle_minutes(time, idle, sent):
    pause(1)
    time.advance(idle)
    assert sum(len(Caller().turns) for _ in range(10)) == sent


@pytest.mark.parametrize("patience", [None, 0])
def test_resends_after_timeouts_are_paced_across_keys(time, patience):
    callers = [Caller(b"%d" % n, patience=patience, after_timeout=10) for n in range(6)]

    def sent(seconds=0):
        time.advance(seconds)
        return sum(len(caller.turns) for caller in callers)

    assert sent() == 1
    callers[0].turns[0].has_head()
    assert sent() == 3
    callers[1].turns[0].end()
    assert sent() == 4
    callers[2].place.leave()
    assert sent(29) == 5
    assert sent(1) == 6


@pytest.mark.parametrize("how", ["raises", "leaves"])
@pytest.mark.parametrize("after_timeout", [None, 100])
def test_no_turn_is_lost_wherever_a_signal_handler_strikes(time, how, after_timeout):
    def raise_interrupt():
        raise KeyboardInterrupt

    def steps(place, turns):
        yield place.ask
        yield partial(turns[0].refused, "http_429", 0.3)
        yield partial(place.ask, after_timeout=after_timeout)
        yield from (turns[1].written, turns[1].has_head, turns[1].answered, place.leave)

    for point in every_point():
        forget_all()
        pause(0.1)
        time.advance(1)
        turns = []
        place = Place(
            *("https://provider.test", "m", {b"authorization": b"one"}, None),
            on_turn=turns.append,
            on_interrupt=print,
        )
        handler = place.leave if how == "leaves" else raise_interrupt
        with contextlib.suppress(KeyboardInterrupt), point.runs(handler):
            for step in steps(place, turns):
                step()
                if point.where:
                    break
                profile = sys.getprofile()
                sys.setprofile(None)  # No handler runs on the supervisor's thread.
                time.advance(0.2)
                sys.setprofile(profile)
        later = Caller(after_timeout=after_timeout)
        time.advance(0.2)  # Timers may fire before the interrupted call is cleaned up.
        if how == "raises":
            place.leave()
        time.advance(0.2)
        assert later.turns, point
        later.place.leave()
        assert not (place._queue.line.calls or place._queue.waiters), point


@pytest.mark.parametrize("after_timeout", [None, 100])
@pytest.mark.parametrize("step", ["withdraws", "ends a turn", "brings an unwanted turn"])
def test_no_ask_is_lost_wherever_another_thread_makes_it(time, step, after_timeout):
    for point in every_point():
        forget_all()
        pause(1)
        caller = Caller(after_timeout=100)
        place, ask = caller.place, partial(caller.place.ask, after_timeout=after_timeout)

        asked = []

        def other_thread(place=place, ask=ask, asked=asked):
            if not (place._queue.lock._is_owned() or place._gate.lock._is_owned()):
                if step != "ends a turn":
                    place.withdraw()
                ask()
                asked.append(True)

        time.advance(0 if step == "withdraws" else 2)
        if step == "brings an unwanted turn":
            (turn,) = caller.turns
            work = partial(place._take_turn, turn._gate, turn._pass)
        else:
            work = place.withdraw if step == "withdraws" else caller.turns[0].end
        before = len(caller.turns)
        with point.runs(other_thread):
            work()
        if step == "withdraws":
            ask()  # Whoever withdraws asks again, if a turn is still wanted.
        time.advance(3)
        assert len(caller.turns) == before + (bool(asked) or step == "withdraws"), point
        place.leave()


# Ctrl-C.


def test_a_ctrl_c_that_holds_up_the_main_thread_ends_the_waits_of_others_once(time):
    pause(60)
    worker, main = in_thread(Caller).result(), Caller()
    time.advance(1)
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        time.advance(1)
        assert "interrupt" not in worker.heard
        time.advance(0.5)
        later = in_thread(Caller).result()
        time.advance(5)
    assert worker.heard == ["pause", "interrupt"]
    assert main.heard == later.heard == ["pause"]


@pytest.mark.parametrize("is_repl", [False, True])
def test_a_ctrl_c_that_ended_the_program_ends_waits_but_not_in_a_repl(time, monkeypatch, is_repl):
    pause(60)
    worker = in_thread(Caller).result()
    monkeypatch.setattr(sys, "last_value", KeyboardInterrupt(), raising=False)
    if is_repl:
        monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    time.advance(2)
    assert ("interrupt" in worker.heard) != is_repl


def test_a_ctrl_c_that_the_main_thread_gets_past_ends_nothing(time):
    pause(60)
    worker = in_thread(Caller).result()
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        time.advance(0.9)
    time.advance(5)
    assert worker.heard == ["pause"]
