"""The queue's pure rules, with the time passed in."""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from httpx_liveness._queue.line import Line, Ticket
from httpx_liveness._queue.resends import Resends
from httpx_liveness._queue.standing import Bulletin
from httpx_liveness._queue.window import delay


def send(line, now=0.0, ticket=None):
    pass_ = line.ask(ticket or Ticket(), now)
    line.note_written(pass_, now)
    return pass_


def refuse(line, pass_, now=0.0, hint=None):
    return line.note_refusal(pass_, hint, now, jitter=0.0)


def answer(line, now=0.0, ticket=None):
    pass_ = send(line, now, ticket)
    line.note_answer(pass_, now)
    line.leave(pass_.ticket, now)


def narrow_line(size=1.0, patience=None):
    line = Line(patience)
    line.window.size = size
    return line


def resend(line, ticket, now):
    """Waits for the call's next turn. Returns its pass, which says when that came."""
    pass_ = line.ask(ticket, now)
    while not pass_:
        now = max(now, line.next_admission(now))
        pass_ = next(iter(line.admit(now)), None)
    line.note_written(pass_, now)
    return pass_


def refuse_until_given_up(line, now=0.0, meanwhile=lambda now: None):
    pass_ = send(line, now)
    while refuse(line, pass_, pass_.granted):
        assert pass_.granted < 10_000, "it never gave up"
        meanwhile(pass_.granted)
        pass_ = resend(line, pass_.ticket, pass_.granted)
    return pass_.granted


# The window.


def test_the_window_counts_attempts_until_they_are_accepted_and_not_until_they_end():
    line = Line(None)
    for _ in range(64):
        send(line)
    assert not any(line.ask(Ticket(), 0) for _ in range(100))
    assert line.admit(0.49) == []
    assert line.next_admission(0.49) == 0.5
    assert len(line.admit(0.5)) > 60


def test_acceptance_is_timed_from_when_the_request_was_written():
    line = narrow_line()
    first = line.ask(Ticket(), 0)
    line.ask(Ticket(), 0)
    assert line.admit(5) == []
    line.note_written(first, 5)
    assert line.next_admission(5) == 5.5


def test_an_attempt_that_is_never_written_stops_blocking_and_earns_nothing():
    line = narrow_line()
    line.ask(Ticket(), 0)
    line.ask(Ticket(), 0)
    assert line.admit(9.9) == []
    assert len(line.admit(line.next_admission(9.9))) == 1
    assert line.window.size == 1


@pytest.mark.parametrize(("took", "accept_after"), [(0.1, 0.5), (2, 4), (30, 10)])
def test_slow_refusals_put_off_acceptance(took, accept_after):
    line = Line(None)
    refuse(line, send(line), took)
    assert line.window.accept_after == accept_after


@pytest.mark.parametrize(("hint", "size"), [(1, 9), (None, 9.7)])
@pytest.mark.parametrize("was_accepted", [False, True])
def test_a_refusal_narrows_the_window_and_takes_back_an_acceptance(hint, size, was_accepted):
    line = narrow_line(10)
    pass_ = send(line)
    line.admit(1 if was_accepted else 0)
    assert pass_.is_accepted == was_accepted
    refuse(line, pass_, 1, hint)
    assert line.window.size == pytest.approx(size)


def test_a_long_quiet_run_earns_no_larger_burst():
    line = Line(None)
    for _ in range(1000):
        answer(line)
    assert sum(bool(line.ask(Ticket(), 0)) for _ in range(100)) == 64


def test_in_a_wide_window_only_the_refused_call_waits():
    line = Line(None)
    refused = send(line)
    refuse(line, refused, hint=3)
    assert not line.ask(refused.ticket, 0)
    assert line.ask(Ticket(), 0)
    assert line.next_admission(0) == 3


def test_a_paused_queue_sends_its_oldest_call_first_and_alone():
    line = narrow_line()
    oldest = send(line)
    for _ in range(5):
        line.ask(Ticket(), 0)
    refuse(line, oldest, hint=3)
    line.ask(oldest.ticket, 0)
    assert line.admit(2.9) == []
    assert not line.ask(Ticket(), 3)
    assert [one.ticket for one in line.admit(3)] == [oldest.ticket]


def test_pauses_without_a_hint_grow_until_an_acceptance():
    line = Line(None)
    answer(line)
    line.window.size = 0
    passes = [send(line)]
    for _ in range(5):
        refuse(line, last := passes[-1], last.granted)
        passes.append(resend(line, last.ticket, last.granted))
    assert [one.granted for one in passes] == [0, 1, 3, 7, 14.5, 22]
    line.note_answer(passes[-1], 22)
    refuse(line, send(line, 22), 22)
    assert line.window.paused_until == 23


def test_a_queue_with_no_answer_yet_tries_every_few_seconds():
    line = narrow_line(0)
    pass_ = send(line)
    for _ in range(10):
        refuse(line, pass_, now := pass_.granted)
        pass_ = resend(line, pass_.ticket, now)
        assert pass_.granted - now <= 4


def test_an_ask_that_was_withdrawn_does_not_cut_a_later_hint_short():
    line = Line(None)
    slow, hedged = send(line), send(line)
    refuse(line, slow, hint=60)
    line.ask(slow.ticket, 0)
    refuse(line, send(line, 0, hedged.ticket), hint=1)
    line.ask(hedged.ticket, 0)
    line.withdraw(hedged.ticket)
    refuse(line, hedged, hint=9)
    assert resend(line, hedged.ticket, 0).granted == 9


def test_attempts_that_are_refused_together_make_one_pause():
    line = Line(None)
    passes = [send(line) for _ in range(10)]
    line.window.size = 0
    for pass_ in passes:
        refuse(line, pass_)
    assert line.window.paused_until == 1


@pytest.mark.parametrize(("hint", "is_paused"), [(None, False), (5, True)])
def test_a_call_that_finishes_ends_only_a_pause_that_had_no_hint(hint, is_paused):
    line = narrow_line(0)
    running = send(line)
    line.note_answer(running, 0)
    refuse(line, send(line), hint=hint)
    assert line.is_paused(0)
    line.end(running, 0)
    assert line.is_paused(0) == is_paused


def test_but_its_slot_is_first_left_free_for_other_processes():
    line = narrow_line(0)
    running = send(line)
    line.note_answer(running, 0)
    refuse(line, send(line), 10)
    line.end(running, 10)
    assert line.is_paused(10.4) and not line.is_paused(10.5)


@pytest.mark.parametrize(("size", "pauses"), [(7, [False, True, True, False]), (64, [False] * 4)])
def test_a_narrow_queue_waits_with_a_call_on_its_second_and_third_refusals(size, pauses):
    line, seen = narrow_line(size), []
    pass_ = send(line)
    for _ in range(4):
        refuse(line, pass_, pass_.granted, hint=2)
        seen.append(line.is_paused(pass_.granted))
        pass_ = resend(line, pass_.ticket, pass_.granted)
    assert seen == pauses


def test_a_tenant_that_is_always_refused_never_pauses_the_others():
    line, tenant = Line(None), [Ticket() for _ in range(20)]
    passes = [send(line, 0, ticket) for ticket in tenant]
    for now in range(0, 540, 60):
        for pass_ in passes:
            assert refuse(line, pass_, now, hint=60)
            line.ask(pass_.ticket, now)
        assert not line.is_paused(now)
        answer(line, now + 1)
        passes = line.admit(now + 60)
        assert len(passes) == len(tenant)


@given(st.floats(0, 100), st.integers(0, 10_000), st.floats(0, 1))
def test_a_hint_is_always_waited_out_and_little_more(hint, earlier, jitter):
    assert hint <= delay(hint, earlier, jitter) <= hint + 1
    assert 0.5 <= delay(None, earlier, jitter) <= 15


def test_a_tiny_hint_that_keeps_failing_is_not_taken_at_its_word():
    assert delay(0.001, 0, 0) < 0.02
    assert delay(0.001, 20, 0) == 0.5


# Giving up.


@pytest.mark.parametrize(
    ("patience", "has_answered", "seconds"), [(None, False, 120), (None, True, 600), (2, True, 2)]
)
def test_patience_adapts_unless_it_was_set(patience, has_answered, seconds):
    line = Line(patience)
    if has_answered:
        answer(line)
    assert refuse_until_given_up(line) == seconds
    assert line.has_given_up


def test_a_queue_that_has_given_up_sends_each_call_once_until_an_answer():
    line = narrow_line(patience=10)
    refuse(line, send(line))
    for _ in range(100):
        line.ask(Ticket(), 0)
    passes = line.admit(10)
    assert len(passes) == 100
    assert not refuse(line, passes[0], 10)
    line.note_answer(passes[1], 11)
    assert refuse(line, passes[2], 11)


def test_an_acceptance_does_not_put_off_giving_up():
    line = Line(5)
    refuse(line, send(line))
    slow = send(line, 1)
    line.admit(2)
    assert slow.is_accepted
    assert not refuse(line, slow, 5)


def test_nothing_gives_up_while_an_older_call_is_being_served():
    line = Line(30)
    older = send(line)

    def meanwhile(now):
        if now > 200 and line.note_answer(older, now):
            line.leave(older.ticket, now)

    assert 230 < refuse_until_given_up(line, meanwhile=meanwhile) <= 245


def test_a_queue_does_not_give_up_as_the_stream_that_filled_its_limit_ends():
    line = Line(30)
    line.note_answer(stream := send(line), 1)
    refuse(line, refused := send(line, 2), 2)
    line.leave(stream.ticket, 100)
    assert refuse(line, resend(line, refused.ticket, 100), 100)


def test_refusals_that_always_take_long_do_not_pass_for_answers_under_way():
    line = Line(60)
    passes = [send(line, 0), send(line, 15)]
    for now in range(30, 600, 15):
        if not refuse(line, passes.pop(0), now):
            break
        passes.append(send(line, now))
    assert now == 90


def test_one_call_gives_up_although_younger_ones_are_answered():
    line = Line(30)
    assert refuse_until_given_up(line, meanwhile=lambda now: answer(line, now)) == 30
    assert not line.has_given_up


def test_a_call_waits_for_as_long_as_older_ones_are_answered():
    line, older = Line(30), [Ticket() for _ in range(100)]

    def meanwhile(now):
        answer(line, now, older.pop(len(older) // 2) if now < 100 else None)

    assert 120 < refuse_until_given_up(line, meanwhile=meanwhile) <= 130


@pytest.mark.parametrize(
    ("patience", "hint", "waits"),
    [(None, 120, True), (None, 121, False), (2, 15, True), (2, 16, False)],
)
def test_a_hint_that_is_too_long_goes_to_the_caller_and_changes_nothing(patience, hint, waits):
    line = narrow_line(patience=patience)
    assert refuse(line, send(line), hint=hint) == waits
    assert line.is_paused(0) == waits
    assert line.window.size == (0 if waits else 1)


def test_time_in_which_nobody_asks_is_no_outage():
    line = Line(None)
    refuse(line, cancelled := send(line))
    line.leave(cancelled.ticket, 0)
    assert refuse_until_given_up(line, 300) == 420


def test_a_linked_retry_keeps_its_age_and_its_patience():
    line = narrow_line(patience=30)
    refuse(line, first := send(line))
    line.ask(Ticket(), 0)
    line.leave(first.ticket, 0)
    line.ask(retry := Ticket(first.ticket), 0)
    (pass_,) = line.admit(20)
    assert pass_.ticket is retry
    line.note_answer(pass_, 20)
    assert line.seconds_left(retry, 20) == 10


def test_a_patience_of_zero_holds_nothing():
    line = Line(0)
    passes = [send(line) for _ in range(100)]
    assert all(refuse(line, pass_, hint=60) for pass_ in passes)
    assert line.ask(passes[0].ticket, 0)


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["ask", "ask", "write", "answer", "refuse", "end", "withdraw", "leave"]),
        st.integers(0, 5),
        st.sampled_from([None, 0, 0.3, 20, 1000]),
        st.sampled_from([0, 0, 0.2, 3, 50]),
    ),
    min_size=20,
    max_size=80,
)


@given(STEPS, st.sampled_from([None, 0, 5]), st.sampled_from([1, 3, 64]))
def test_whatever_happens_each_wait_ends_and_nothing_is_left(steps, patience, size):
    line, now = narrow_line(size, patience), 0.0
    tickets, passes, asking, hinted = [Ticket() for _ in range(6)], {}, set(), {}

    def take(granted):
        for pass_ in granted:
            asking.remove(pass_.ticket)  # One pass for each ask, and none after it is withdrawn.
            assert now >= hinted.get(pass_.ticket, 0)
            passes[pass_.ticket] = pass_

    for step, index, hint, seconds in steps:
        ticket, now = tickets[index], now + seconds
        pass_ = passes.get(ticket)
        if step == "ask" and ticket not in asking:
            asking.add(ticket)
            take(filter(None, [line.ask(ticket, now)]))
        elif step in ("withdraw", "leave"):
            asking.discard(ticket)
            line.withdraw(ticket) if step == "withdraw" else line.leave(ticket, now)
        elif pass_ and step == "refuse":
            if line.note_refusal(pass_, hint, now, 0.5) and patience != 0 and ticket not in asking:
                hinted[ticket] = now + (hint or 0)
        elif pass_ and step != "ask":
            {"write": line.note_written, "answer": line.note_answer, "end": line.end}[step](
                pass_, now
            )
        take(line.admit(now))
        assert line.next_admission(now) > now  # Or the timer would spin.
    while asking:
        assert now < line.next_admission(now) < inf
        now = line.next_admission(now)
        take(line.admit(now))
    for ticket in tickets:
        line.leave(ticket, now)
    assert not any(value for value in vars(line).values() if isinstance(value, list | dict | set))


# Resends after timeouts.


def test_resends_begin_one_at_a_time_and_each_head_lets_one_more_run():
    resends, tickets = Resends(), [Ticket() for _ in range(6)]
    for ticket in reversed(tickets):
        resends.ask(ticket, 10, 0)
    assert resends.admit(0) == tickets[:1]
    resends.leave(tickets[0])
    assert resends.admit(1) == tickets[1:2]
    resends.stop_running(tickets[1], has_head=True)
    assert resends.admit(2) == tickets[2:4]
    assert resends.next_admission(2) == 30
    assert set(resends.admit(30)) == set(tickets[4:])
    assert resends.next_admission(30) == inf


def test_a_new_timeout_goes_back_to_one_resend_at_a_time():
    resends = Resends()
    resends.ask(first := Ticket(), 10, 0)
    resends.admit(0)
    resends.stop_running(first, has_head=True)
    for _ in range(3):
        resends.ask(Ticket(), 10, 100)
    assert len(resends.admit(100)) == 1


# What a queue says.


def test_a_queue_that_keeps_beginning_to_wait_speaks_only_every_30_seconds():
    line, bulletin, said = Line(None), Bulletin(), []
    send(line)
    for now in range(100):
        pass_ = send(line, now)
        if now < 50:
            refuse(line, pass_, now, hint=0.1)
            bulletin.note_refusal("http_429", now)
            line.ask(pass_.ticket, now)
            said.append((now, bulletin.news(line, now)))
        line.leave(pass_.ticket, now)
        said.append((now, bulletin.news(line, now)))
    expected = [(0, "began"), (5, "holding"), (35, "holding"), (79, "clear")]
    assert [one for one in said if one[1]] == expected
