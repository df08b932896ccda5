"""Links an SDK's retries and a client's redirects to the call that they continue.

A linked request inherits a ceiling, and may be refused. A program may well send the same bytes
again as a new call, so being alike is never enough: the request must come from the same thread or
task, and bear the mark of whatever repeated it.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from .._core.call import Call
from .._runtime.process import reset_after_fork
from . import resends

if TYPE_CHECKING:
    import httpx

_WINDOW = 180.0  # Well above the SDKs' own back-off.
_REDIRECTS = (301, 302, 303, 307, 308)
_SAMPLE = 64 * 1024


class Chain:
    """The calls that are one call to the program. Only its thread or task extends it."""

    def __init__(
        self, request: httpx.Request, identity: object, retry_count: int, sent_before: int
    ) -> None:
        self.attempt = 1
        """The number of the newest call's first attempt."""
        self.last: Call | None = None
        self._identity = identity
        """Of the first request, before any redirect."""
        self._retry_count = retry_count
        self._note(request, sent_before)

    def add(self, call: Call) -> None:
        self.last = call

    def extend(
        self, request: httpx.Request, body: bytes | None, retry_count: int, now: float
    ) -> bool:
        """Take the request on as the next step, if it is that."""
        last = self.last
        if last is None or _is_stale(last, now):
            return False
        step, sent_before = retry_count - self._retry_count, self.times_sent(request)
        is_retry = step == 1 and _identity(request, body) == self._identity
        if is_retry or (sent_before and resends.is_due(request, last, sent_before - 1)):
            self.attempt = last.number + 1
        elif step == 0 and last.status_code in _REDIRECTS and self._is_next_hop(request):
            self.attempt = last.number
        else:
            return False
        self._retry_count = retry_count
        self._note(request, sent_before)
        return True

    def times_sent(self, request: httpx.Request) -> int:
        """How often in a row this very object has been sent, in this chain and those before it."""
        return self._times_sent if request is self._request() else 0

    def _note(self, request: httpx.Request, sent_before: int) -> None:
        self._times_sent = sent_before + 1
        self._request = weakref.ref(request)
        self._timeouts = request.extensions.get("timeout")

    def _is_next_hop(self, request: httpx.Request) -> bool:
        """httpx builds the next hop as a new request around the same timeout dict."""
        timeouts = request.extensions.get("timeout")
        return bool(timeouts) and timeouts is self._timeouts and request is not self._request()


def _is_stale(last: Call, now: float) -> bool:
    if (last.status_code or 0) >= 400:  # anthropic waits for as long as `Retry-After` says.
        return False
    return last.ending is not None and now - last.ending.at_with_sleep > _WINDOW


def _identity(request: httpx.Request, body: bytes | None) -> object:
    """Neither keeps a large body alive nor reads all of it."""
    sample = None if body is None else (len(body), hash(body[:_SAMPLE]), hash(body[-_SAMPLE:]))
    return request.method, request.url, sample


class Chains:
    """The newest chain of each thread and task. Each of them touches only its own entry."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._by_sender: weakref.WeakKeyDictionary[object, Chain] = weakref.WeakKeyDictionary()

    def link(
        self,
        sender: object,
        request: httpx.Request,
        body: bytes | None,
        count: bytes | None,
        now: float,
    ) -> Chain:
        """The request's chain. Its `last` is the call that the request continues, if any.

        `count` is the request's `x-stainless-retry-count`.
        """
        retry_count = int(count) if count and count.isdigit() and len(count) < 10 else 0
        chain = self._by_sender.get(sender)
        if chain is None or not chain.extend(request, body, retry_count, now):
            identity = None if count is None else _identity(request, body)
            sent_before = chain.times_sent(request) if chain else 0
            chain = self._by_sender[sender] = Chain(request, identity, retry_count, sent_before)
        return chain
