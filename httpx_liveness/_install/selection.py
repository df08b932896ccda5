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

    from .._policy.ambient import Arguments


def is_selected(request: httpx.Request, in_force: Iterable[Arguments]) -> bool:
    """A model call is, and so is any request to a host that has an entry in `hosts`."""
    patterns = (pattern for arguments in in_force for pattern, _ in arguments.tables.hosts)
    named = (fnmatchcase(request.url.host, pattern) for pattern in patterns)
    return any(named) or _is_model_call(request)


def _is_model_call(request: httpx.Request) -> bool:
    def read_body() -> RequestBody:
        return RequestBody(library_of(request).body(request))

    path, _, query = request.url.raw_path.decode().partition("?")
    headers = header_fields(request.headers.raw)
    return find_endpoint(request.method, path, query, headers, read_body) is not None
