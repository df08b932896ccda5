"""Links an SDK's retries and a client's redirects to the call that they continue.

A linked request inherits a ceiling, and may be refused. A program may well send the same bytes
again as a new call, so being alike is never enough: the request must come from the same thread or
task, and bear the mark of whatever repeated it.
"""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING

from .._core.call import Call
from .._core.events import Target
from .._errors import error_class
from .._queue.place import Place
from .._runtime.process import reset_after_fork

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
        self.places: dict[Target, Place] = {}
        """The latest in each queue, which the next call of the chain takes over."""
        self._identity = identity
        """Of the first request, before any redirect."""
        self._retry_count = retry_count
        self._note(request, sent_before)

    def extend(
        self, request: httpx.Request, body: bytes | None, retry_count: int, now: float
    ) -> bool:
        """Take the request on as the next step, if it is that."""
        last = self.last
        step, sent_before = retry_count - self._retry_count, self.times_sent(request)
        if last is None or not (step or sent_before or _status(last) in _REDIRECTS):
            return False
        if _is_stale(last, now):
            return False
        is_retry = step == 1 and _identity(request, body) == self._identity
        if is_retry or (sent_before and _httpx_retries_resends(request, last, sent_before - 1)):
            self.attempt = last.number + 1
        elif step == 0 and _status(last) in _REDIRECTS and self._is_next_hop(request):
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


def _httpx_retries_resends(request: httpx.Request, last: Call, resends: int) -> bool:
    """Whether httpx-retries follows `last` with a resend. It has made at most `resends` so far.

    It sends the very same request again, as a program may. But it leaves its policy in the
    request's extensions, and that says whether it was going to. Where it cannot say, the answer is
    no, since a wrong yes could refuse a healthy call.
    """
    package, policy = sys.modules.get("httpx_retries"), request.extensions.get("retry")
    if package is None or not isinstance(policy, package.Retry):
        return False
    if policy.attempts_made + resends >= policy.total:
        return False
    if getattr(policy, "total_timeout", None) is not None:  # Spent by sleeps that we cannot see.
        return False
    if not policy.is_retryable_method(request.method):
        return False
    if last.head:
        return bool(policy.is_retryable_status_code(last.head.status))
    kind = last.verdict and error_class(last.verdict.outcome, "httpx")
    return bool(kind and policy.is_retryable_exception(kind("")))


def _status(call: Call) -> int:
    return call.head.status if call.head else 0


def _is_stale(last: Call, now: float) -> bool:
    if _status(last) >= 400:  # anthropic waits for as long as `Retry-After` says.
        return False
    end = last.race.end
    return end is not None and now - end.at[1] > _WINDOW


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
