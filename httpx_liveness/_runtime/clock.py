"""Two monotonic clocks: `awake` stops while the machine sleeps, and `with_sleep` does not.

Callers look both up in this module on every use, so a test can replace them. Tools that
fake the date do not move them.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

from .unpatched import unpatched

Clock = Callable[[], float]
Stamp = tuple[float, float]
"""A moment: the `awake` time, and what an attempt's stall clock read then."""

# freezegun replaces the functions of `time`, and every module attribute that holds one of them.
_time = unpatched(time)


def _unbiased_interrupt_time() -> Clock:
    import ctypes

    query = vars(ctypes)["WinDLL"]("kernel32").QueryUnbiasedInterruptTime

    def read() -> float:
        ticks = ctypes.c_ulonglong()
        query(ctypes.byref(ticks))
        return ticks.value / 1e7

    return read


def clocks_for(platform: str) -> tuple[Clock, Clock]:
    """The platform's `(awake, with_sleep)`."""
    if platform == "win32":  # Here alone, `time.monotonic` runs on through sleep.
        return _unbiased_interrupt_time(), _time.monotonic
    clock_id = vars(_time).get("CLOCK_MONOTONIC" if platform == "darwin" else "CLOCK_BOOTTIME")
    if clock_id is None:
        return _time.monotonic, _time.monotonic
    return _time.monotonic, partial(_time.clock_gettime, clock_id)


awake, with_sleep = clocks_for(sys.platform)
