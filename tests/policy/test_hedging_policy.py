import itertools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from httpx_liveness._policy import budget, pace
from httpx_liveness._policy.budget import Budget
from httpx_liveness._policy.memory import Outages
from httpx_liveness._policy.pace import Pace, PaceKey

STREAM = PaceKey("https://a", "m", streamed=True)
WHOLE = STREAM._replace(streamed=False)


def paced(times, key=STREAM):
    made = Pace()
    for seconds in times:
        made.record(key, seconds)
    return made


def one_call(made, origin, share):
    made.earn(origin, share, "call")
    made.leave(origin, "call")


def drain(made, origin="a"):
    """How many hedges an origin has saved."""
    return sum(made.spend(origin, 0.1) for _ in range(50))


@pytest.mark.parametrize(
    ("key", "times", "delay"),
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
def test_the_delay_is_twice_a_high_percentile_of_the_recent_times(key, times, delay):
    assert paced(times, key).delay(key) == delay


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=30), st.integers(5, 450))
def test_the_delay_matches_sorting_the_window_afresh(cycle, count):
    times = list(itertools.islice(itertools.cycle(cycle), count))
    window = sorted(times[-200:])
    percentile = next(t for n, t in enumerate(window, 1) if 100 * n >= 95 * len(window))
    assert paced(times).delay(STREAM) == max(5, 2 * percentile)


def test_each_origin_model_and_kind_has_its_own_pace():
    made = paced([10] * 5)
    others = [STREAM._replace(origin="https://b"), STREAM._replace(model="n"), WHOLE]
    assert [made.delay(key) for key in others] == [60, 60, math.inf]


def test_the_pace_forgets_the_key_that_was_recorded_longest_ago():
    made, busy = paced([10] * 5), STREAM._replace(model="busy")
    for number in range(pace.CAPACITY):
        made.record(busy, 10)
        made.record(STREAM._replace(model=str(number)), 1)
    assert (made.delay(STREAM), made.delay(busy), len(made._samples)) == (60, 20, pace.CAPACITY)


@pytest.mark.parametrize(("calls", "saved"), [(0, 2), (9, 2), (10, 3), (30, 5), (1000, 10)])
def test_an_origin_starts_with_two_hedges_and_saves_up_to_ten(calls, saved):
    made = Budget()
    for _ in range(calls):
        one_call(made, "a", 0.1)
    assert (drain(made), drain(made, "b")) == (saved, 2)


@pytest.mark.parametrize(("share", "hedges"), [(0, 0), (0.1, 102), (1 / 3, 335), (1, 1000)])
def test_an_outage_adds_only_the_share(share, hedges):
    made = Budget()
    assert sum(one_call(made, "a", share) or made.spend("a", share) for _ in range(1000)) == hedges


def test_a_share_of_one_hedges_hundreds_at_once_and_leaves_the_savings_alone():
    made = Budget()
    for _ in range(500):
        one_call(made, "a", 1)
    assert all(made.spend("a", 1) for _ in range(500))
    assert drain(made) == 2


def test_a_crowd_saves_its_share_for_as_long_as_any_of_it_is_in_flight():
    def after_a_crowd(staying):
        made = Budget()
        for number in range(300):
            made.earn("a", 0.1, str(number))
        for number in range(staying, 300):
            made.leave("a", str(number))
        one_call(made, "a", 0.1)
        return drain(made)

    assert (after_a_crowd(15), after_a_crowd(0)) == (30, 10)


def test_after_output_the_delay_also_covers_the_longest_pauses():
    made = paced([10] * 5)
    assert made.delay(STREAM, has_output=True) == 20
    for _ in range(5):
        made.record(STREAM._replace(is_pause=True), 40)
    assert (made.delay(STREAM), made.delay(STREAM, has_output=True)) == (20, 80)


def test_an_outage_begins_at_the_first_failure_since_a_success():
    outages = Outages()
    assert [outages.note_failure(origin, now) for now, origin in enumerate("aab")] == [0, 0, 2]
    outages.note_success("a")
    assert (outages.note_failure("a", 9), outages.note_failure("b", 9)) == (9, 2)


def test_a_refund_gives_one_hedge_back():
    made = Budget()
    drain(made)
    made.refund("a", 0.1)
    assert drain(made) == 1


def test_the_budget_forgets_the_origin_that_was_used_longest_ago():
    made = Budget()
    drain(made, "idle"), drain(made, "busy")
    for number in range(budget.CAPACITY):
        one_call(made, "busy", 1e-6)
        one_call(made, str(number), 0.1)
    assert (len(made._accounts), drain(made, "busy"), drain(made, "idle")) == (
        budget.CAPACITY,
        0,
        2,
    )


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
        interruption = interrupt if handler == "raises" else lambda: made.record(STREAM, 900)  # noqa: B023
        if not at_step(step, interruption, lambda: made.record(STREAM, 500)):  # noqa: B023
            break
        by_age, by_size = made._samples[STREAM]
        assert (sorted(by_age), len(by_age)) == (list(by_size), pace.WINDOW)
    assert step > 8


def test_an_interrupt_at_any_step_costs_at_most_the_hedge_in_hand():
    for step in itertools.count():
        made = Budget()
        drain(made), made.refund("a", 0.1)
        if not at_step(step, interrupt, lambda: made.spend("a", 0.1)):  # noqa: B023
            break
        assert drain(made) in (0, 1)
    assert step > 5


def test_two_threads_never_spend_the_same_hedge():
    for step in itertools.count():
        made, spent = Budget(), []
        drain(made), made.refund("a", 0.1)

        def spend(made=made, spent=spent):
            spent.append(made.spend("a", 0.1))

        rival = threading.Thread(target=spend)
        if not at_step(step, lambda: (rival.start(), rival.join(0.02)), spend):  # noqa: B023
            break
        rival.join()
        assert sorted(spent) == [False, True]
    assert step > 5


def test_after_a_fork_a_lock_that_another_thread_held_is_no_obstacle():
    made_pace, made_budget = paced([10] * 4), Budget()
    with ThreadPoolExecutor(1) as other_thread:
        for made in (made_pace, made_budget):
            other_thread.submit(made._lock.acquire).result()
            made.after_fork()
            assert made._lock.acquire(blocking=False)
    made_pace.record(STREAM, 10)
    assert (made_pace.delay(STREAM), drain(made_budget)) == (20, 2)
