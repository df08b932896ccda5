"""The process's one pace and one budget, and what each call has to do with them."""

from __future__ import annotations

from .._core.attempt import Attempt
from .._core.limits import Limits
from .._request.info import RequestInfo
from .._runtime.process import reset_after_fork
from .budget import Budget
from .pace import Pace, PaceKey

pace, budget = Pace(), Budget()
reset_after_fork(pace)
reset_after_fork(budget)


def _key(info: RequestInfo) -> PaceKey:
    return PaceKey(info.origin, info.model or "", info.wants_stream)


def delay(info: RequestInfo, limits: Limits) -> float:
    """From sending a call to hedging it. `math.inf` is never."""
    return pace.delay(_key(info)) if limits.hedge_after == "auto" else limits.hedge_after


def learn(attempt: Attempt) -> None:
    """A call with hedging on has completed with this attempt.

    Timed from the call's start instead, each rescued hang would raise the delay for the next.
    """
    output = attempt.first_output
    if attempt.info.dialect and output and attempt.has_good_output:
        pace.record(_key(attempt.info), output[0] - attempt.moved[0])
