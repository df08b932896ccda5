"""The types in public signatures. They exist at run time too, for `typing.get_type_hints`.

httpx and httpx2 have the same shapes but unrelated classes, and a program may have only one of
them loaded. So what a transport accepts from either is a protocol.
"""

from __future__ import annotations

import sys
from typing import Protocol, TypeVar

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

__all__ = ["URL", "Cert", "PoolLimits", "Proxy", "RequestT", "ResponseT", "Unpack"]

RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")
Cert = str | tuple[str, str] | tuple[str, str, str]


class PoolLimits(Protocol):
    """Either library's `Limits`."""

    max_connections: int | None
    max_keepalive_connections: int | None
    keepalive_expiry: float | None


class URL(Protocol):
    """Either library's `URL`."""

    @property
    def raw_host(self) -> bytes: ...


class Proxy(Protocol):
    """Either library's `Proxy`."""

    @property
    def url(self) -> URL: ...
