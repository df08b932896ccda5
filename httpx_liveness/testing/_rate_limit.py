"""A provider's limits on requests, tokens and calls in flight."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

_BYTES_A_TOKEN = 4


@dataclass(frozen=True, kw_only=True)
class RateLimit:
    """What `FaultyProvider` serves at most. It refuses the rest with a 429.

    Args:
        requests: In any `per` seconds.
        tokens: In any `per` seconds. A token is four bytes of a request's body.
        in_flight: Calls that are being answered at once.
        per: The length of that window, in seconds.
        hint: Whether a refusal says how long to wait.
        counts_refusals: Whether a refused request uses up `requests` and `tokens` too.
    """

    requests: int | None = None
    tokens: int | None = None
    in_flight: int | None = None
    per: float = 60.0
    hint: bool = True
    counts_refusals: bool = False

    def __post_init__(self) -> None:
        given = [n for n in (self.requests, self.tokens, self.in_flight) if n is not None]
        if not given or min(given) < 1:
            raise ValueError("a limit needs requests, tokens or in_flight, each of at least 1")
        if not 0 < self.per < math.inf:
            raise ValueError(f"per is finite and more than 0, unlike {self.per}")


class Refusal(NamedTuple):
    message: str
    wait: float | None


class Limiter:
    """Applies a `RateLimit`. It has no lock: the provider shows it one request at a time."""

    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._counted: deque[tuple[float, int]] = deque()  # Times and tokens, oldest first.

    def check(self, body: bytes, in_flight: int, now: float) -> Refusal | None:
        """Count a request that has just come. None means that it is to be served."""
        limit, tokens = self._limit, math.ceil(len(body) / _BYTES_A_TOKEN)
        if tokens > (limit.tokens or math.inf):
            return Refusal(f"Request too large: Limit {limit.tokens}, Requested {tokens}.", None)
        while self._counted and self._counted[0][0] + limit.per <= now:
            self._counted.popleft()
        is_served = not self._wait(tokens, now) and in_flight < (limit.in_flight or math.inf)
        if is_served or limit.counts_refusals:
            self._counted.append((now, tokens))
        if is_served:
            return None
        # Nobody knows when a call in flight will end, so the hint for that limit is a guess.
        wait = self._wait(tokens, now) or min(1.0, limit.per)
        return Refusal("Rate limit reached. Please try again later.", wait if limit.hint else None)

    def _wait(self, tokens: int, now: float) -> float:
        """How long it is until the window has room for one more request of this size."""
        limit = self._limit
        for requests, (time, size) in enumerate(reversed(self._counted), start=2):
            tokens += size
            if requests > (limit.requests or math.inf) or tokens > (limit.tokens or math.inf):
                return time + limit.per - now
        return 0.0
