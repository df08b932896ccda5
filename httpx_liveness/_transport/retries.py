"""Links an SDK's retries and a client's redirects to the call that they continue.

Nothing marks them as one but their thread or task, and `x-stainless-retry-count`.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

from .._process import reset_after_fork
from .._supervision.call import Call

_WINDOW = 180.0  # The SDKs wait at most 120 s between attempts.
_REDIRECTS = (301, 302, 303, 307, 308)
_SAMPLE = 64 * 1024


@dataclass
class Chain:
    identity: object
    """Of the first request, before any redirect."""
    retry_count: int
    timeouts: object
    """The last request's timeout dict. A redirect is another request with the same object."""
    request: weakref.ref[Any]
    last: Call | None = None
    has_stalled: bool = False
    attempt: int = 1


def _identity(request: Any, body: bytes | None) -> object:
    """Neither keeps a large body alive nor reads all of it."""
    sample = None if body is None else (len(body), hash(body[:_SAMPLE]), hash(body[-_SAMPLE:]))
    return request.method, request.url, sample


class Chains:
    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._by_sender: weakref.WeakKeyDictionary[object, Chain] = weakref.WeakKeyDictionary()

    def link(
        self, sender: object, request: Any, body: bytes | None, count: bytes | None, now: float
    ) -> Chain:
        """The request's chain. Its `last` is the call that the request continues, if any."""
        retry_count = int(count) if count and count.isdigit() and len(count) < 10 else 0
        timeouts = request.extensions.get("timeout")
        chain = self._by_sender.get(sender)
        last = chain and chain.last
        if chain and last and (last.ended_at is None or now - last.ended_at[1] <= _WINDOW):
            is_hop = (
                bool(timeouts) and timeouts is chain.timeouts and request is not chain.request()
            )
            if is_hop and last.status_code in _REDIRECTS and retry_count == chain.retry_count:
                chain.attempt, chain.request = last.attempt, weakref.ref(request)
                return chain
            if retry_count == chain.retry_count + 1 and _identity(request, body) == chain.identity:
                chain.retry_count, chain.timeouts = retry_count, timeouts
                chain.attempt = last.attempt + 1
                return chain
        identity = None if count is None else _identity(request, body)
        chain = self._by_sender[sender] = Chain(
            identity, retry_count, timeouts, weakref.ref(request)
        )
        return chain
