"""Each race, forced: the other party acts at every point of the first party's step in turn."""

import threading
import types
from math import inf

import httpx
import pytest
from support.clients import eventually, in_thread
from support.core import make_attempt, make_call, make_held_call
from support.interleaving import every_point

from httpx_liveness import Event
from httpx_liveness._core import events, verdicts
from httpx_liveness._core.probes import Origin, Probe, ProbeResult
from httpx_liveness._network.keepalive import SocketOptions
from httpx_liveness._network.pool import Lease, Pool, PoolRequest
from httpx_liveness._reporting.dispatcher import Dispatcher
from httpx_liveness._runtime import threads
from httpx_liveness._watchdog.monitor import Monitor
from httpx_liveness._watchdog.supervisor import Supervisor

STALLED = verdicts.stalled("host", "silence", "stall_timeout", 1)


def race(make, first, second):
    """Yields what `make` made, once `second` has run inside `first`, or after it."""
    for point in every_point():
        made = make()
        with point.runs(lambda made=made: second(made)):
            first(made)
        if point.where is None:
            second(made)
        yield made


def interrupt(_):
    raise KeyboardInterrupt


# A call.


def test_of_two_verdicts_exactly_one_stands():
    def make():
        return make_call(), {}

    def finisher(verdict):
        return lambda pair: pair[1].update({verdict: pair[0].finish(verdict)})

    for call, results in race(make, finisher(verdicts.COMPLETED), finisher(STALLED)):
        assert [verdict for verdict, won in results.items() if won] == [call.verdict]
        assert call.attempt.lease.releases == {call.verdict is verdicts.COMPLETED}


@pytest.mark.parametrize("is_hedge", [False, True])
def test_an_abort_while_an_attempt_is_added_reaches_it(is_hedge):
    def make():
        call = make_held_call()
        failed = events.Failed(call.attempt, STALLED, inf, 0.0)
        call.tell(events.Silent(call.attempt, 1.0) if is_hedge else failed)
        return call, call.attempt, make_attempt()

    def add(made):
        made[0].tell(events.TurnGiven(made[2], "first", is_hedge))

    for call, *attempts in race(make, add, lambda made: made[0].abort(None)):
        assert call.verdict.outcome == "aborted"
        assert all(attempt.lease.releases == {False} for attempt in attempts)


def test_an_abort_while_a_hedge_wins_reaches_both_attempts():
    def make():
        call, hedge = make_held_call(), make_attempt(is_hedge=True)
        call.tell(events.Silent(call.attempt, 1.0))
        call.tell(events.TurnGiven(hedge, "first", is_hedge=True))
        return call, call.attempt, hedge

    def win(made):
        made[0].tell(events.Ready(made[2], is_good=True))

    for call, first, hedge in race(make, win, lambda made: made[0].abort(None)):
        assert call.verdict.outcome == "aborted"
        assert first.lease.releases == hedge.lease.releases == {False}


def test_anybody_completes_an_end_that_was_interrupted():
    for point in every_point():
        heard = []
        call = make_call(lambda kind, *_, heard=heard: heard.append(kind))
        try:
            with point.runs(lambda: interrupt(None)):
                call.abort(None)
        except KeyboardInterrupt:
            call.finish(verdicts.CLOSED)
        assert call.attempt.lease.releases == {False} and "call_finished" in heard


def test_a_probe_that_finishes_while_one_begins_to_wait_for_it():
    def wait(pair):
        pair[0].call_when_done(lambda: pair[1].append(pair[0].result))

    def finish(pair):
        pair[0].finish(ProbeResult(True, ""), 1.0)

    for probe, woken in race(lambda: (Probe(Origin(), 0.0), []), wait, finish):
        assert woken[0] is probe.result


# The pool.


class Line:
    """A pool of one slot, a lease that has it or wants it, and a lease behind that."""

    def __init__(self):
        self.pool = Pool(httpx.Limits(max_connections=1), SocketOptions(None, ()))
        core = types.SimpleNamespace(is_available=lambda: True, has_expired=lambda: False)
        route = types.SimpleNamespace(connection=lambda *_: core, httpcore=httpx, pool=None)
        self.first, self.second = Lease(self.pool, route), Lease(self.pool, route)
        self.wires, self.woken = [], []
        self.second.on_change(lambda: self.woken.append(self.second in self.pool._holders))

    def new_wire(self):
        self.wires.append(CutWire())
        return self.wires[-1]

    def take(self):
        origin = types.SimpleNamespace(scheme="s", host="h", port=1)
        request = types.SimpleNamespace(url=types.SimpleNamespace(origin=origin), extensions={})
        self.pool._claim(self.first)
        try:
            self.pool._checkout(PoolRequest(self.first, None), request, None, self.new_wire)
        except httpx.ConnectError:
            assert self.first.is_released
        return self

    def queue(self):
        self.pool._claim(self.second)
        return self


class CutWire:
    is_cut = is_stranded = False

    def report_to(self, observer):
        pass

    def cut(self, reset=False):
        self.is_cut = True


def test_a_release_during_a_checkout_frees_the_slot_and_cuts_the_connection():
    for line in race(Line, Line.take, lambda line: line.first.release()):
        assert not line.pool._holders and not line.pool._queue
        assert all(wire.is_cut for wire in line.wires)


def test_a_connection_that_two_give_back_is_kept_once():
    def give_back(line):
        line.first.release(reuse=True)
        line.woken.append(
            line.pool._take_idle((("s", "h", 1), None, None))
        )  # As the next call would.

    for line in race(lambda: Line().take(), give_back, give_back):
        assert len(list(filter(None, line.woken))) == 1 and not line.wires[0].is_cut


def test_a_waiter_that_leaves_while_it_is_granted_keeps_no_slot():
    def make():
        return Line().take().queue()

    for line in race(make, lambda line: line.first.release(), lambda line: line.second.release()):
        assert not line.pool._holders and not line.pool._queue


def test_a_release_that_was_interrupted_still_wakes_the_next():
    for point in every_point():
        line = Line().take().queue()
        try:
            with point.runs(lambda: interrupt(None)):
                line.first.release()
        except KeyboardInterrupt:
            line.first.release()
        assert True in line.woken and line.wires[0].is_cut, point


# Shared threads.


@pytest.fixture
def by_hand(monkeypatch):
    """Threads are not started. The test runs their work when it likes."""
    started = []
    monkeypatch.setattr(threads, "start_thread", lambda _, work: started.append(work) or True)
    return started


def test_work_that_comes_while_the_thread_leaves_is_done(by_hand):
    work, done = [], []

    def turn():
        done.extend(work)
        work.clear()
        if not done:  # It has found nothing, and is about to leave.
            work.append("job")
            thread.ensure()
        return False

    thread = threads.OnDemandThread("", turn, lambda: bool(work))
    thread.ensure()
    while by_hand:
        by_hand.pop()()
    assert done == ["job"]


def test_a_thread_too_many_leaves_at_once(by_hand):
    turns = []

    def turn():
        turns.append(threading.get_ident())
        if by_hand:
            (spare := threading.Thread(target=by_hand.pop())).start()
            spare.join()

    thread = threads.OnDemandThread("", turn, lambda: False)
    thread.ensure()
    by_hand *= 2  # As when two callers have each found none running.
    by_hand.pop()()
    assert turns == [threading.get_ident()] and not by_hand


def test_a_look_that_is_asked_for_during_a_scan_is_not_missed(by_hand):
    def make():
        supervisor, call = Supervisor(), make_call()
        supervisor.add(monitor := Monitor(call, supervisor.ring), call, ())
        return supervisor, monitor

    def scan(pair):
        pair[0]._scan(pair[1].call.attempt.moved[0])

    def wake(pair):
        pair[1].wake()

    for first, second in ((scan, wake), (wake, scan)):
        for supervisor, _ in race(make, first, second):
            assert len(supervisor._inbox) or supervisor._soon[0][0] == -inf


def test_nothing_of_a_call_is_delivered_after_its_end():
    delivered, status = [], make_call().status()
    dispatcher = Dispatcher("test", lambda batch: (delivered.append(e.type) for _, e in batch))
    for kind in ("call_started", "call_finished", "call_waiting", "call_finished"):
        dispatcher.put(None, Event(kind, 0.0, status))
    eventually(lambda: not dispatcher._thread.is_running)
    assert delivered == ["call_started", "call_finished"] and not dispatcher._open_calls


def test_a_wait_that_runs_out_as_it_begins_does_not_last_for_ever():
    def wait_briefly():
        mailbox = threads.Mailbox()
        for _ in range(20_000):
            mailbox.put(True)
            assert (mailbox.get(), mailbox.get(1e-9)) == (True, None)

    in_thread(wait_briefly).result(30)
