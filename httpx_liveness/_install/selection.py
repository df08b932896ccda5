"""Which requests `install` guards. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from .._request.body import RequestBody
from .._request.endpoints import find_endpoint
from .._transport.library import header_fields, library_of

if TYPE_CHECKING:
    import httpx


def is_selected(request: httpx.Request, host_patterns: Iterable[str]) -> bool:
    """The patterns are in lower case."""
    named = (fnmatchcase(request.url.host, pattern) for pattern in host_patterns)
    return any(named) or _is_model_call(request)


def _is_model_call(request: httpx.Request) -> bool:
    def read_body() -> RequestBody:
        return RequestBody(library_of(request).body(request))

    path, _, query = request.url.raw_path.decode().partition("?")
    headers = header_fields(request.headers.raw)
    return find_endpoint(request.method, path, query, headers, read_body) is not None
