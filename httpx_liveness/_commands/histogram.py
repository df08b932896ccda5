"""Percentiles of any number of times, in 4 KB."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from itertools import accumulate

_SHORTEST = 0.001
_RATIO = 1.02
_BUCKETS = 1000  # The last begins at four and a half days.


class Histogram:
    """Counts times in buckets that are each 2% wider than the last.

    A percentile is the middle of its bucket, so it is within 1% from 1 ms to four days.
    The count and the maximum are exact.
    """

    def __init__(self) -> None:
        self.count = 0
        self.longest = 0.0
        self._buckets = array("I", [0]) * _BUCKETS

    def add(self, seconds: float | None) -> None:
        if seconds is None:
            return
        self.count += 1
        self.longest = max(self.longest, seconds)
        bucket = int(math.log(seconds / _SHORTEST, _RATIO)) if seconds > _SHORTEST else 0
        self._buckets[min(bucket, _BUCKETS - 1)] += 1

    def percentile(self, percent: int) -> float:
        """The shortest time that this many in a hundred do not exceed."""
        rank = math.ceil(self.count * percent / 100)
        bucket = bisect_left(list(accumulate(self._buckets)), rank)
        return min(self.longest, _SHORTEST * math.pow(_RATIO, bucket + 0.5))
