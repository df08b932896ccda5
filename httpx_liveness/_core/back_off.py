"""How long to wait before trying again. A call's own race and a queue both use this."""

from __future__ import annotations

import random
from math import inf

SHORTEST, LONGEST = 0.5, 15.0
FIRST_PATIENCE = 120.0
"""The default of `outage_seconds`, until a queue has had an answer."""

random_jitter = random.SystemRandom().random
"""Gives the `jitter` that the functions below take, which is a number from 0 to 1. It neither
draws from a sequence that the program has seeded, nor gives forked workers the same numbers."""


def exponential(doublings: int, jitter: float, longest: float = inf) -> float:
    """For a failure that came with no hint."""
    shortest = min(SHORTEST * 2.0 ** min(doublings, 8), min(longest, LONGEST) / 2)
    return shortest * (1 + jitter)


def after_hint(hint: float, jitter: float) -> float:
    """Calls that were all told the same time must not all come back at that instant."""
    return hint + jitter * min(hint / 4, 1.0)
