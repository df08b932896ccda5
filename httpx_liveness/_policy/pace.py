"""How long to wait before a hedge, from how long a model has lately taken to its first output,
and how long it has paused after that."""

from __future__ import annotations

from array import array
from bisect import bisect_left, insort
from math import inf

from .._request.info import RequestInfo
from .._runtime.memory import recall

WINDOW = 200
SHORTEST_DELAY = 5.0
_FEWEST = 5
_STREAM_PERCENTILE = 95
_WHOLE_PERCENTILE = 96  # Whole answers vary more. At 95, over 2% of healthy ones can be hedged.
_FACTOR = 2.0
_UNKNOWN_STREAM_DELAY = 60.0


class Times:
    """The latest times of one kind. Any thread may use them.

    They are replaced whole, in one step, so they need no lock and an interrupt cannot leave them
    half changed. Of two times that are recorded at the same instant, one may be lost.
    """

    def __init__(self) -> None:
        self._by_age_and_size = array("d"), array("d")

    def record(self, seconds: float) -> None:
        if not 0 <= seconds < inf:  # A NaN would spoil the order for good.
            return
        by_age, by_size = (times[:] for times in self._by_age_and_size)
        if len(by_age) == WINDOW:
            del by_size[bisect_left(by_size, by_age.pop(0))]
        by_age.append(seconds)
        insort(by_size, seconds)
        self._by_age_and_size = by_age, by_size

    def slow(self, percentile: int) -> float | None:
        """A time that hardly any healthy call exceeds. None until enough are known."""
        _, times = self._by_age_and_size
        if len(times) < _FEWEST:
            return None
        return max(SHORTEST_DELAY, _FACTOR * times[(len(times) * percentile - 1) // 100])


class Pace:
    """That of one origin and model. The first output of a call that is not streamed is its whole
    answer, so such calls have a pace of their own."""

    def __init__(self, is_streamed: bool) -> None:
        self._is_streamed = is_streamed
        self.to_first_output = Times()
        self.longest_pauses = Times()

    def delay(self, *, has_output: bool = False) -> float:
        """The silence after which a call is hedged. `math.inf` is never."""
        percentile = _STREAM_PERCENTILE if self._is_streamed else _WHOLE_PERCENTILE
        # A whole answer can take any time at all, so there is no safe guess for one.
        guess = _UNKNOWN_STREAM_DELAY if self._is_streamed else inf
        first = self.to_first_output.slow(percentile) or guess
        return max(first, self.longest_pauses.slow(percentile) or 0.0) if has_output else first

    def after_fork(self) -> None:
        """What the parent has learnt still holds."""


def pace_of(info: RequestInfo) -> Pace:
    return recall(Pace, (info.origin, info.model, info.wants_stream), info.wants_stream)
