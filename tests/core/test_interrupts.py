"""A signal handler can raise or abort between any two steps of the main thread."""

import pytest
from support.checks import python


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("how", "situation"),
    [
        *(
            ("interrupt", situation)
            for situation in ("cold", "waiter", "reconnect", "hedge", "kept")
        ),
        *(
            ("abort_all", situation)
            for situation in ("cold", "waiter", "reconnect", "hedge", "kept")
        ),
        ("scope", "warm"),
    ],
)
def test_at_every_point_of_a_call(how, situation):
    points = int(python("-m", "scripts.interrupts", how, situation, timeout=280).stdout)
    assert points > 200
