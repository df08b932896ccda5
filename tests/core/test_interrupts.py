"""A signal handler can raise or abort between any two steps of the main thread."""

import pytest
from support.checks import python


def in_full(*case):
    return pytest.param(*case, marks=pytest.mark.full)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("how", "situation"),
    [
        *(("interrupt", situation) for situation in ("cold", "hedge", "kept")),
        *(("abort_all", situation) for situation in ("waiter", "rescue")),
        *(in_full("interrupt", situation) for situation in ("waiter", "reconnect", "rescue")),
        *(in_full("abort_all", situation) for situation in ("cold", "reconnect", "hedge", "kept")),
        ("scope", "warm"),
    ],
)
def test_at_every_point_of_a_call(how, situation):
    points = int(python("-m", "scripts.interrupts", how, situation, timeout=280).stdout)
    assert points > 200
