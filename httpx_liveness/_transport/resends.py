"""Tells a resend by httpx-retries from a program's own.

Both send the very same request again. But httpx-retries leaves its policy in the request's
extensions, and the policy says whether it was going to resend. Where it cannot say, the answer is
no: a wrong yes could refuse a healthy call.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from .._core.call import Call
from .._errors import error_class

if TYPE_CHECKING:
    import httpx


def is_due(request: httpx.Request, last: Call, resends: int) -> bool:
    """Whether httpx-retries follows `last` with a resend. It has made at most `resends` so far."""
    package, policy = sys.modules.get("httpx_retries"), request.extensions.get("retry")
    if package is None or not isinstance(policy, package.Retry):
        return False
    if policy.attempts_made + resends >= policy.total:
        return False
    if getattr(policy, "total_timeout", None) is not None:  # Spent by sleeps that we cannot see.
        return False
    if not policy.is_retryable_method(request.method):
        return False
    if last.status_code is not None:
        return bool(policy.is_retryable_status_code(last.status_code))
    kind = last.verdict and error_class(last.verdict.outcome, "httpx")
    return bool(kind and policy.is_retryable_exception(kind("")))
