"""The request that the `spare` setting makes of a call: a ready-made `hedge=` function."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING

from .._settings import SPARE_ENDPOINTS, Spare
from .hedge_request import hedge_request
from .library import Library

if TYPE_CHECKING:
    import httpx

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
# OpenAI refuses a key that comes with the names of another account.
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")


def request_for(spare: Spare, request: httpx.Request, library: Library) -> httpx.Request | None:
    """None if the spare does not serve this call. The caller knows the call to be repeatable."""
    return hedge_request(request, library, partial(_redirected, spare, library))


def _redirected(spare: Spare, library: Library, request: httpx.Request) -> httpx.Request | None:
    """`request` is `hedge_request`'s copy, whose headers do not list the call's credentials."""
    path = request.url.path.rstrip("/").lower()
    endpoint = next(filter(path.endswith, SPARE_ENDPOINTS), None)
    content = library.body(request)
    if endpoint is None or content is None:
        return None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or (endpoint == "/responses" and _uses_ids(document)):
        return None

    if spare.model is not None:
        content = json.dumps(document | {"model": spare.model}, separators=(",", ":")).encode()
    request.stream = library.ByteStream(content)
    base = library.module.URL(spare.base_url)
    base_path = base.raw_path.decode().partition("?")[0].rstrip("/")
    parameters = request.url.params.merge(base.params)
    request.url = base.copy_with(path=base_path + endpoint, params=parameters or None)
    if spare.api_key is not None:
        _replace_key(request.headers, spare.api_key, endpoint)
    return request


def _uses_ids(document: dict[str, object]) -> bool:
    """Whether it names a stored response, or stores its own. An origin knows only its own ids."""
    return document.get("store") is not False or document.get("previous_response_id") is not None


def _replace_key(headers: httpx.Headers, key: str, endpoint: str) -> None:
    usual = "x-api-key" if endpoint == "/messages" else "authorization"
    for name in [name for name in _KEY_HEADERS if name in headers] or [usual]:
        headers[name] = f"Bearer {key}" if name == "authorization" else key
    for name in _ACCOUNT_HEADERS:
        headers.pop(name, None)
