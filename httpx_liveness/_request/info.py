"""What a request is for, as far as its method, URL, headers and body say. Pure."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from .._progress.dialects import CHAT, GEMINI, UNKNOWN_CHOICES, Dialect
from . import paths, tools
from .body import RequestBody, Unreadable
from .endpoints import Endpoint, find_endpoint

if TYPE_CHECKING:
    import httpx

_NO_ENDPOINT = Endpoint()
_EMBEDS_OR_RERANKS = re.compile(
    r"(?:/(?:embed|embeddings|rerank|reranking)|embedcontents?|embedding[^/]*predict)/*$",
    re.IGNORECASE,
)
_MAY_CARRY_CHAT = ("rawpredict", "/invoke-with-response-stream", "/chat")


class RequestInfo(NamedTuple):
    """What may be said of a request."""

    method: str
    origin: str
    host: str
    """With the port, if the URL has one."""
    path: str
    """Safe to record: a segment that could be a secret or an id is a `*`."""
    model: str | None
    dialect: Dialect | None = None
    """Set for a model call whose answer we can follow."""
    wants_stream: bool = False
    is_subscription: bool = False
    """Whether it may rightly wait for news. A download is a GET too, and cannot be told apart."""
    is_resumed: bool = False
    is_model_call: bool = False
    is_long_running: bool = False
    """Whether it follows a job that may run for hours, and so has no default ceiling."""
    choices: int = 1
    """How many were asked for. In doubt, more than any answer has."""
    server_may_run_tools: bool = True
    """False only if the request has tools, and the caller runs them all."""

    @property
    def embeds_or_reranks(self) -> bool:
        """Such a call has no dialect, but changes nothing and is always answered in JSON."""
        is_other = self.is_model_call and self.dialect is None
        return is_other and bool(_EMBEDS_OR_RERANKS.search(self.path))


def describe_request(
    request: httpx.Request, headers: dict[bytes, bytes], body: RequestBody
) -> RequestInfo:
    url, method = request.url, request.method
    host = url.netloc.decode()
    path, _, query = url.raw_path.decode().partition("?")
    found = find_endpoint(method, path, query, headers, lambda: body)
    endpoint = found or _NO_ENDPOINT
    dialect = endpoint.dialect
    wants_stream = (
        body.stream
        or endpoint.streams
        or (endpoint.streams_by_default and body.stream is None and body.content is not None)
        or b"text/event-stream" in headers.get(b"accept", b"").lower()
        or "alt=sse" in query.lower().split("&")
    )
    # Since its 2026-07-28 revision, MCP listens for notifications with a POST.
    is_mcp_listen = headers.get(b"mcp-method") == b"subscriptions/listen"
    return RequestInfo(
        method,
        f"{url.scheme}://{host}",
        host,
        paths.redact(path, found and (found.model or body.model)),
        body.model or endpoint.model,
        dialect,
        wants_stream,
        (method == "GET" and not endpoint.is_resumed) or is_mcp_listen,
        endpoint.is_resumed,
        found is not None,
        endpoint.is_long_running,
        _choices(dialect, path, body) if dialect else 1,
        tools.server_may_run(dialect, body),
    )


def _choices(dialect: Dialect, path: str, body: RequestBody) -> int:
    """A key that is absent costs a search of the whole body, so only likely ones are sought."""
    if dialect.choices is None and not path.lower().endswith(_MAY_CARRY_CHAT):
        return 1
    try:
        if dialect is GEMINI:
            config = body.get("generationConfig") or body.get("generation_config") or {}
            if not isinstance(config, dict):
                return UNKNOWN_CHOICES
            count = config.get("candidateCount", config.get("candidate_count"))
        else:
            count = body.get("n")
        prompts = body.get("prompt") if dialect is CHAT and "/chat/" not in path else None
    except Unreadable:
        return UNKNOWN_CHOICES
    if count is not None and (type(count) is not int or count < 1):
        return UNKNOWN_CHOICES
    # A list of numbers is one prompt, as tokens.
    is_batch = isinstance(prompts, list) and prompts and not isinstance(prompts[0], int)
    return min((count or 1) * (len(prompts or ()) if is_batch else 1), UNKNOWN_CHOICES)
