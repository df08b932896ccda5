"""`catch_up` among interrupts, re-entry and other threads."""

import itertools
import sys
import threading

import pytest
from support.bodies import DONE, PING, delta, token
from support.progress import CHAT, flags, make_progress, number

from httpx_liveness._progress.body_progress import BodyProgress


def fed(hook=None):
    watched = make_progress(path=CHAT, hook=hook, repeat_limit=3)
    chunks = [delta(role="assistant"), token(), token(), PING, token(), DONE[:9]]
    for stamp, chunk in enumerate(chunks, 1):
        watched.add((stamp, stamp // 3 * 2), chunk)
    return watched


def result(watched):
    watched.add((7, 4), DONE[9:])
    watched.end()
    return watched.first, watched.first_output, watched.last, watched.longest_idle, flags(watched)


def interrupted(watched, step):
    """Raises at that call or return, as a signal handler can. False if there are fewer."""
    steps = itertools.count()

    def profile(frame, event, argument):
        # No handler runs between the end of a `with` block and its `__exit__`.
        is_exit = event == "c_call" and argument.__name__ == "__exit__"
        # Newer Pythons report `__enter__` too. Raising there would skip `__exit__`, in any code.
        is_enter = event == "c_return" and argument.__name__ == "__enter__"
        is_step = frame.f_code is not interrupted.__code__ and not (is_exit or is_enter)
        if is_step and next(steps) == step:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        watched.catch_up()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(steps) > step


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_anywhere_loses_nothing():
    expected = result(fed())
    for step in itertools.count():
        if not interrupted(watched := fed(), step):
            break
        assert result(watched) == expected, step
    assert step > 100


def test_re_entry_is_refused():
    answers = []
    watched = fed(lambda frame: answers.append(watched.catch_up()))
    assert result(watched) == result(fed())
    assert set(answers) == {False}


def test_while_one_thread_judges_others_see_the_old_result_and_need_not_wait():
    inside, leave = threading.Event(), threading.Event()

    def hook(frame):
        if b"Hi" in frame.data:
            inside.set()
            leave.wait(10)

    watched = fed(hook)
    thread = threading.Thread(target=BodyProgress.catch_up, args=[watched])
    thread.start()
    assert inside.wait(10)
    seen = watched.catch_up(only_if_quick=True), watched.first
    leave.set()
    thread.join()
    assert seen == (False, None)
    assert number(watched.first) == 1
    assert watched.catch_up(only_if_quick=True)
