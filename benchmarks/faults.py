"""The simulated faults that both the replay and the socket benchmark of rescues draw from."""

from typing import NamedTuple

BEFORE_OUTPUT = 0.4
SILENT = 0.5


class Fault(NamedTuple):
    manner: str
    """`silence`, `drop`, `truncation`, an `error` behind the 200, or a 503 as the `status`."""
    share: float
    """Of the answer, that comes before it. Nothing does, for a fault before any output."""


class Weather(NamedTuple):
    """How often attempts are faulty. Times are in seconds from the start."""

    rate: float = 0.0
    burst_rate: float = 0.0
    """The rate during the last `burst_seconds` of every `burst_period`."""
    burst_seconds: float = 0.0
    burst_period: float = 1.0
    outage_seconds: float = 0.0
    """For this long, every request gets a 503."""

    def draw(self, luck, now):
        """The fault of an attempt that is sent now, or None."""
        if now < self.outage_seconds:
            return Fault("status", 0.0)
        in_burst = -now % self.burst_period < self.burst_seconds
        if luck.random() >= (self.burst_rate if in_burst else self.rate):
            return None
        is_early, is_silent = luck.random() < BEFORE_OUTPUT, luck.random() < SILENT
        loud = luck.choice(("drop", "error", "status" if is_early else "truncation"))
        return Fault("silence" if is_silent else loud, 0.0 if is_early else 1 - luck.random())


BURSTS = Weather(rate=0.02, burst_rate=0.8, burst_seconds=20, burst_period=200)
OUTAGE = Weather(outage_seconds=60)
IN_BURSTS = "faults in bursts: 80% of attempts for 20 s in every 200 s, and 2% otherwise"


def busiest_second(times, after=10.0):
    """The most requests in any whole second, once the first back-offs have spread the calls."""
    seconds = [int(time) for time in times if time >= after]
    return max(map(seconds.count, set(seconds)), default=0)
