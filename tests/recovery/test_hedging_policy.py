import itertools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.core import make_info

from httpx_liveness._policy import budget, pace
from httpx_liveness._policy.budget import Budget, budget_of
from httpx_liveness._policy.pace import Pace, pace_of
from httpx_liveness._runtime import memory

STREAM, WHOLE = True, False


def paced(times, is_streamed=STREAM):
    made = Pace(is_streamed)
    for seconds in times:
        made.to_first_output.record(seconds)
    return made


def one_call(made, share):
    made.earn(share, "call")
    made.leave("call")


def drain(made):
    """How many hedges it has saved."""
    return sum(made.spend(0.1) for _ in range(50))


@pytest.mark.parametrize(
    ("is_streamed", "times", "delay"),
    [
        (STREAM, [], 60),
        (STREAM, [10] * 4, 60),
        (WHOLE, [10] * 4, math.inf),
        (WHOLE, [10] * 5, 20),
        (STREAM, [0.1] * 5, 5),
        (STREAM, [3, 3, 400, 3, 3], 800),
        (STREAM, range(200, 0, -1), 380),
        (WHOLE, range(200, 0, -1), 384),
        (STREAM, [100] * 200 + [3] * 189, 200),
        (STREAM, [100] * 200 + [3] * 190, 6),
        (STREAM, [math.nan, -1, math.inf, 4, 4, 4, 4], 60),
    ],
)
def test_the_delay_is_twice_a_high_percentile_of_the_recent_times(is_streamed, times, delay):
    assert paced(times, is_streamed).delay() == delay


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=30), st.integers(5, 450))
def test_the_delay_matches_sorting_the_window_afresh(cycle, count):
    times = list(itertools.islice(itertools.cycle(cycle), count))
    window = sorted(times[-200:])
    percentile = next(t for n, t in enumerate(window, 1) if 100 * n >= 95 * len(window))
    assert paced(times).delay() == max(5, 2 * percentile)


@pytest.mark.parametrize(("calls", "saved"), [(0, 2), (9, 2), (10, 3), (30, 5), (1000, 10)])
def test_an_origin_starts_with_two_hedges_and_saves_up_to_ten(calls, saved):
    made = Budget()
    for _ in range(calls):
        one_call(made, 0.1)
    assert drain(made) == saved


@pytest.mark.parametrize(("share", "hedges"), [(0, 0), (0.1, 102), (1 / 3, 335), (1, 1000)])
def test_an_outage_adds_only_the_share(share, hedges):
    made = Budget()
    assert sum(one_call(made, share) or made.spend(share) for _ in range(1000)) == hedges


def test_a_share_of_one_hedges_hundreds_at_once_and_leaves_the_savings_alone():
    made = Budget()
    for _ in range(500):
        one_call(made, 1)
    assert all(made.spend(1) for _ in range(500))
    assert drain(made) == 2


def test_a_crowd_saves_its_share_for_as_long_as_any_of_it_is_in_flight():
    def after_a_crowd(staying):
        made = Budget()
        for number in range(300):
            made.earn(0.1, str(number))
        for number in range(staying, 300):
            made.leave(str(number))
        one_call(made, 0.1)
        return drain(made)

    assert (after_a_crowd(15), after_a_crowd(0)) == (30, 10)


def test_after_output_the_delay_also_covers_the_longest_pauses():
    made = paced([10] * 5)
    assert made.delay(has_output=True) == 20
    for _ in range(5):
        made.longest_pauses.record(40)
    assert (made.delay(), made.delay(has_output=True)) == (20, 80)


def test_a_refund_gives_one_hedge_back():
    made = Budget()
    drain(made)
    made.refund(0.1)
    assert drain(made) == 1


def at_step(step, interruption, action):
    """Runs `interruption` before that line of `action`. False if it has fewer lines."""
    steps = itertools.count()

    def trace(frame, event, argument):
        if (
            event == "line"
            and frame.f_code.co_filename in (pace.__file__, budget.__file__)
            and next(steps) == step
        ):
            interruption()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return next(steps) > step


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("handler", ["raises", "makes a call"])
def test_a_signal_at_any_step_leaves_the_pace_valid(handler):
    for step in itertools.count():
        made = paced(range(100, 300))
        record = made.to_first_output.record
        interruption = interrupt if handler == "raises" else partial(record, 900)
        if not at_step(step, interruption, partial(record, 500)):
            break
        by_age, by_size = made.to_first_output._by_age_and_size
        assert (sorted(by_age), len(by_age)) == (list(by_size), pace.WINDOW)
    assert step > 5


def test_an_interrupt_at_any_step_costs_at_most_the_hedge_in_hand():
    for step in itertools.count():
        made = Budget()
        drain(made), made.refund(0.1)
        if not at_step(step, interrupt, lambda: made.spend(0.1)):  # noqa: B023
            break
        assert drain(made) in (0, 1)
    assert step > 5


def test_two_threads_never_spend_the_same_hedge():
    for step in itertools.count():
        made, spent = Budget(), []
        drain(made), made.refund(0.1)

        def spend(made=made, spent=spent):
            spent.append(made.spend(0.1))

        rival = threading.Thread(target=spend)
        if not at_step(step, lambda: (rival.start(), rival.join(0.02)), spend):  # noqa: B023
            break
        rival.join()
        assert sorted(spent) == [False, True]
    assert step > 5


def test_each_origin_model_and_kind_has_its_own_pace():
    for _ in range(5):
        pace_of(make_info()).to_first_output.record(10)
    others = [make_info("https://b.example"), make_info(model="n"), make_info(wants_stream=False)]
    assert [pace_of(info).delay() for info in (make_info(), *others)] == [20, 60, 60, math.inf]


def test_the_table_forgets_what_was_used_longest_ago_unless_it_is_in_use():
    drain(budget_of("idle")), drain(budget_of("busy")), drain(held := budget_of("held"))
    for number in range(memory.CAPACITY):
        budget_of("busy"), budget_of(str(number))
    assert len(memory._memory._all) == memory.CAPACITY + 1 and budget_of("held") is held
    assert (drain(budget_of("busy")), drain(budget_of("idle"))) == (0, 2)


def test_after_a_fork_a_lock_that_another_thread_held_is_no_obstacle():
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(budget_of("a")._lock.acquire).result()
        memory._memory.after_fork()
        assert budget_of("a")._lock.acquire(blocking=False)
