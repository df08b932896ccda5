"""What a request is for, as far as its method, URL, headers and body say. Pure."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .._progress.dialects import Dialect, recognise
from .body import RequestBody

if TYPE_CHECKING:
    import httpx


class RequestInfo(NamedTuple):
    """What may be said of a request."""

    method: str
    origin: str
    host: str
    """With the port, if the URL has one."""
    path: str
    model: str | None
    dialect: Dialect | None = None
    """Set for a model call."""
    wants_stream: bool = False
    is_subscription: bool = False
    """Or a download."""
    is_resumed: bool = False


def describe_request(
    request: httpx.Request, headers: dict[bytes, bytes], body: RequestBody
) -> RequestInfo:
    url, method = request.url, request.method
    host = url.netloc.decode()
    path, _, query = url.raw_path.decode().partition("?")
    model, stream = body.model, body.stream
    dialect, is_resumed = None, False
    if model_call := recognise(method, path, query):
        dialect, is_resumed = model_call.dialect, model_call.resumed
        model = model or model_call.model
        is_unsaid = stream is None and body.content is not None
        stream = stream or model_call.streams or (is_unsaid and model_call.streams_by_default)
    # Since its 2026-07-28 revision, MCP listens for notifications with a POST.
    is_mcp_listen = headers.get(b"mcp-method") == b"subscriptions/listen"
    wants_stream = (
        bool(stream)
        or b"text/event-stream" in headers.get(b"accept", b"").lower()
        or "alt=sse" in query.lower().split("&")
    )
    is_subscription = (method == "GET" and not is_resumed) or is_mcp_listen
    origin = f"{url.scheme}://{host}"
    return RequestInfo(
        method, origin, host, path, model, dialect, wants_stream, is_subscription, is_resumed
    )
