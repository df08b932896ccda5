"""What a request is for, as far as its method, URL, headers and body say. Pure."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from .._progress.answer import UNKNOWN_CHOICES
from .._progress.dialects import Dialect
from .._progress.json_values import Json
from . import paths, tools
from .body import MODEL_CALL_LIMIT, OTHER_LIMIT, RequestBody
from .endpoints import Endpoint, find_endpoint, model_in

if TYPE_CHECKING:
    import httpx

_NO_ENDPOINT = Endpoint()
_EMBEDS_OR_RERANKS = re.compile(
    r"(?:/(?:embed|embeddings|rerank|reranking)|embedcontents?|embedding[^/]*predict)/*$",
    re.IGNORECASE,
)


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
    members = body.members(MODEL_CALL_LIMIT if found else OTHER_LIMIT)
    model, stream = (model_in(members), members.get("stream")) if members else (None, None)
    streams_by_default = dialect is not None and dialect.streams_by_default
    wants_stream = (
        stream is True
        or endpoint.streams
        or (streams_by_default and stream is not False and body.content is not None)
        or b"text/event-stream" in headers.get(b"accept", b"").lower()
        or "alt=sse" in query.lower().split("&")
    )
    # Since its 2026-07-28 revision, MCP listens for notifications with a POST.
    is_mcp_listen = headers.get(b"mcp-method") == b"subscriptions/listen"
    return RequestInfo(
        method,
        f"{url.scheme}://{host}",
        host,
        paths.redact(path, found and (found.model or model)),
        model or endpoint.model,
        dialect,
        wants_stream,
        (method == "GET" and not endpoint.is_resumed) or is_mcp_listen,
        endpoint.is_resumed,
        found is not None,
        endpoint.is_long_running,
        _choices(members) if dialect else 1,
        not (dialect and members and tools.are_all_the_callers(members)),
    )


def _choices(members: Json | None) -> int:
    if members is None:
        return UNKNOWN_CHOICES
    config = members.get("generationConfig") or members.get("generation_config") or {}
    if type(config) is not dict:
        return UNKNOWN_CHOICES
    count = members.get("n") or config.get("candidateCount") or config.get("candidate_count") or 1
    if type(count) is not int or count < 1:
        return UNKNOWN_CHOICES
    # Legacy completions take a list of prompts. A list of numbers is one prompt, as tokens.
    prompts = members.get("prompt")
    if prompts and type(prompts) is list and type(prompts[0]) is not int:
        count *= len(prompts)
    return min(count, UNKNOWN_CHOICES)
