"""Which requests `install` guards. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from .._progress.dialects import recognise
from .._request.body import RequestBody
from .._transport.library import library_of

if TYPE_CHECKING:
    import httpx

# Servers with one model, stored prompts and agents need no model in the body.
_UNMISTAKABLE = ("/chat/completions", "/v1/completions", "/v1/responses", "/v1beta/interactions")


def is_selected(request: httpx.Request, host_patterns: Iterable[str]) -> bool:
    """The patterns are in lower case."""
    named = (fnmatchcase(request.url.host, pattern) for pattern in host_patterns)
    return any(named) or _is_model_call(request)


def _is_model_call(request: httpx.Request) -> bool:
    """Chat apps have `/messages` and surveys have `/responses`, so a path is seldom enough."""
    path, _, query = request.url.raw_path.decode().partition("?")
    call = recognise(request.method, path, query)
    if call is None:
        return False
    if call.model or call.streams or path.rstrip("/").lower().endswith(_UNMISTAKABLE):
        return True
    content = library_of(request).body(request)
    if content is None or "content-encoding" in request.headers:  # We cannot look inside.
        return "json" in request.headers.get("content-type", "").lower()
    body = RequestBody(content)
    return bool(body.model or body.stream)
