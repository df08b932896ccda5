"""What a request is for, as far as its method, URL, headers and body say. Pure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._progress.dialects import recognise
from .._supervision.attempt import Subject
from .request_body import RequestBody

if TYPE_CHECKING:
    import httpx


def subject_of(request: httpx.Request, headers: dict[bytes, bytes], body: RequestBody) -> Subject:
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
    return Subject(
        method, origin, host, path, model, dialect, wants_stream, is_subscription, is_resumed
    )
