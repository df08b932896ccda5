"""The one definition of a model call. Pure.

Chat apps have `/messages` and surveys have `/responses`, so a path is seldom enough: most need a
second sign, in the body or the headers.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from .._progress.dialects import MODEL_LIMIT, Dialect, recognise
from .body import RequestBody

Headers = dict[bytes, bytes]

# Servers with one model, stored prompts and agents need no model in the body.
_UNMISTAKABLE = re.compile(
    r"/(?:chat/completions|v1/completions|v1/responses|v1/agents/completions|v1beta/interactions"
    r"|locations/[^/]+/interactions)/*$",
    re.IGNORECASE,
)


class Endpoint(NamedTuple):
    """What the URL of a model call says."""

    dialect: Dialect | None = None
    model: str | None = None
    streams: bool = False
    streams_by_default: bool = False
    is_resumed: bool = False
    is_long_running: bool = False


class _Row(NamedTuple):
    """A model endpoint whose answers have no dialect."""

    ending: str
    """A pattern for the end of the path. Its group, if it has one, is the model."""
    member: str | None = None
    """What the body must have, if the path is not enough."""
    header: bytes | None = None
    """The header that the request must have, likewise."""
    method: str = "POST"
    is_long_running: bool = False


_TASKS = (
    "(?:embeddings|rerank|reranking|responses/compact|images/(?:generations|edits|variations)"
    "|audio/(?:speech|transcriptions|translations))"
)
_RUNS = "runs(?:/[^/]+/submit_tool_outputs)?"
_ROWS = (
    _Row(f"/deployments/([^/]+)/{_TASKS}"),  # Azure.
    _Row(f"/v1/{_TASKS}"),
    _Row("/v2/audio/transcriptions"),  # Cohere's, which has its model in a form.
    _Row(f"/(?:{_TASKS}|embed|v1/generate)", member="model"),
    _Row("/models/([^/]+):(?:embedContent|batchEmbedContents)"),
    _Row("/(?:v1beta|publishers/google)/models/([^/]+):predict"),  # Embeddings and images.
    _Row("/accounts/[^/]+/ai/run/(.+)"),  # Cloudflare.
    # Mistral's. OpenAI has the same paths for its stored conversations, which run no model.
    _Row("/v1/conversations(?:/[^/]+(?:/restart)?)?", member="inputs"),
    _Row(f"/(?:v1|openai)/threads/(?:thread_[^/]+/)?{_RUNS}", is_long_running=True),
    _Row(f"/threads/(?:[^/]+/)?{_RUNS}", header=b"openai-beta", is_long_running=True),
    _Row("/v1/agents/sessions(?:/[^/]+/events)?", is_long_running=True),
    _Row("/v1/agents/sessions/[^/]+/events", method="GET", is_long_running=True),
    _Row("/v1/sessions/[^/]+/events", header=b"anthropic-version", is_long_running=True),
    _Row(
        "/v1/sessions/[^/]+/(?:events|threads/[^/]+)/stream",
        header=b"anthropic-version",
        method="GET",
        is_long_running=True,
    ),
)
_PATTERNS = [(re.compile(f"{row.ending}$"), row) for row in _ROWS]
# One search turns away nearly every other request.
_ANY_ROW = re.compile(f"/(?:{'|'.join(row.ending[1:] for row in _ROWS)})$")


def find_endpoint(
    method: str, path: str, query: str, headers: Headers, read_body: Callable[[], RequestBody]
) -> Endpoint | None:
    """None unless this is a model call. The body is read only if nothing else can tell."""
    if call := recognise(method, path, query):
        is_sure = call.model or call.streams or b"anthropic-version" in headers
        if is_sure or _UNMISTAKABLE.search(path) or _has(read_body(), headers, "model", "stream"):
            streams, is_resumed = bool(call.streams), call.resumed
            return Endpoint(
                call.dialect, call.model, streams, call.streams_by_default, is_resumed, is_resumed
            )
    path = path.rstrip("/").replace("%3A", ":").replace("%3a", ":")
    for pattern, row in _PATTERNS if _ANY_ROW.search(path) else ():
        found = pattern.search(path) if row.method == method else None
        if not found or (row.header and row.header not in headers):
            continue
        if row.member is None or _has(read_body(), headers, row.member):
            model = unquote(found[1])[:MODEL_LIMIT] if pattern.groups else None
            return Endpoint(model=model, is_long_running=row.is_long_running)
    return None


def _has(body: RequestBody, headers: Headers, *members: str) -> bool:
    """Whether the body has one of these. JSON that we cannot look into is taken to."""
    if body.content is None or b"content-encoding" in headers:
        return b"json" in headers.get(b"content-type", b"").lower()
    known = {"model": body.model, "stream": body.stream}
    return any(known[key] if key in known else body.get_or_none(key) for key in members)
