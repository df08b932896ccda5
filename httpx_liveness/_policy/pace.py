"""How long to wait before a hedge, from how long a model has lately taken to its first output,
and how long it has paused after that."""

from __future__ import annotations

from array import array
from bisect import bisect_left, insort
from collections import OrderedDict
from math import inf
from typing import NamedTuple

from .._request.info import RequestInfo
from .._runtime.threads import Lock

CAPACITY = 2048
"""Past this many keys, the one that was recorded longest ago is forgotten."""
WINDOW = 200
_FEWEST = 5
_STREAM_PERCENTILE = 95
_WHOLE_PERCENTILE = 96  # Whole answers vary more. At 95, over 2% of healthy ones can be hedged.
_FACTOR = 2.0
SHORTEST_DELAY = 5.0
_UNKNOWN_STREAM_DELAY = 60.0


class PaceKey(NamedTuple):
    """The calls that are expected to take about as long as each other."""

    origin: str
    model: str
    streamed: bool
    """The first output of a call that is not streamed is its whole answer, so it comes later."""
    is_pause: bool = False
    """Whether the times are the longest pauses inside answers, and not those to a first output."""

    @classmethod
    def of(cls, info: RequestInfo) -> PaceKey:
        return cls(info.origin, info.model or "", info.wants_stream)


class _Samples(NamedTuple):
    """The same times twice. Neither array is changed once it is in here."""

    by_age: array[float]
    by_size: array[float]

    def plus(self, seconds: float) -> _Samples:
        by_age, by_size = self.by_age[:], self.by_size[:]
        if len(by_age) == WINDOW:
            del by_size[bisect_left(by_size, by_age.pop(0))]
        by_age.append(seconds)
        insort(by_size, seconds)
        return _Samples(by_age, by_size)


_NO_SAMPLES = _Samples(array("d"), array("d"))


class Pace:
    """The latest times to first output, for each key.

    Any thread may call any method. Writers take the lock, which is reentrant because a signal
    handler may make a call. A key's samples are replaced whole, in one step, so a reader needs no
    lock and an interrupt cannot leave them half changed.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._samples: OrderedDict[PaceKey, _Samples] = OrderedDict()

    def record(self, key: PaceKey, seconds: float) -> None:
        """An attempt gave good output this long after it was sent, or paused for this long."""
        if not 0 <= seconds < inf:  # A NaN would spoil the order for good.
            return
        with self._lock:
            if key in self._samples:
                self._samples.move_to_end(key)
            elif len(self._samples) >= CAPACITY:
                self._samples.popitem(last=False)
            self._samples[key] = self._samples.get(key, _NO_SAMPLES).plus(seconds)

    def delay(self, key: PaceKey, *, has_output: bool = False) -> float:
        """The silence after which a call is hedged. `math.inf` is never."""
        # A whole answer can take any time at all, so there is no safe guess for one.
        first = self._slow(key) or (_UNKNOWN_STREAM_DELAY if key.streamed else inf)
        return max(first, self._slow(key._replace(is_pause=True)) or 0.0) if has_output else first

    def _slow(self, key: PaceKey) -> float | None:
        """A time that hardly any healthy call exceeds. None until enough are known."""
        times = self._samples.get(key, _NO_SAMPLES).by_size
        if len(times) < _FEWEST:
            return None
        percentile = _STREAM_PERCENTILE if key.streamed else _WHOLE_PERCENTILE
        return max(SHORTEST_DELAY, _FACTOR * times[(len(times) * percentile - 1) // 100])

    def after_fork(self) -> None:
        """The thread that held the lock may not exist in the child. What was learnt still holds."""
        self._lock = Lock()
