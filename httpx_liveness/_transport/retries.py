"""Links an SDK's retries and a client's redirects to the call that they continue.

Nothing marks them as one but their thread or task, and `x-stainless-retry-count`.
"""

from __future__ import annotations

import weakref
from typing import Any

from .._process import reset_after_fork
from .._supervision.call import Call

_WINDOW = 180.0  # The SDKs wait at most 120 s between attempts.
_REDIRECTS = (301, 302, 303, 307, 308)
_SAMPLE = 64 * 1024


class Chain:
    def __init__(self, identity: object, retry_count: int, request: Any) -> None:
        self.identity = identity
        """Of the first request, before any redirect."""
        self.retry_count = retry_count
        self.attempt = 1
        self.last: Call | None = None
        self.note(request)

    def note(self, request: Any) -> None:
        self._request = weakref.ref(request)
        self._timeouts = request.extensions.get("timeout")

    def redirects_to(self, request: Any) -> bool:
        """httpx builds the next hop as a new request around the same timeout dict."""
        timeouts = request.extensions.get("timeout")
        is_copy = bool(timeouts) and timeouts is self._timeouts and request is not self._request()
        return is_copy and self.last is not None and self.last.status_code in _REDIRECTS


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
        chain = self._by_sender.get(sender)
        last = chain and chain.last
        if chain and last and (last.ending is None or now - last.ending.at_with_sleep <= _WINDOW):
            step = retry_count - chain.retry_count
            is_retry = step == 1 and _identity(request, body) == chain.identity
            if is_retry or (step == 0 and chain.redirects_to(request)):
                chain.retry_count, chain.attempt = retry_count, last.number + step
                chain.note(request)
                return chain
        identity = None if count is None else _identity(request, body)
        chain = self._by_sender[sender] = Chain(identity, retry_count, request)
        return chain
