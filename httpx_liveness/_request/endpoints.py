"""The one definition of a model call. Pure.

Chat apps have `/messages` and surveys have `/responses`, so a path is seldom enough: most need a
second sign, in the body or the headers.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from .._progress.dialects import DIALECTS, Dialect
from .._progress.json_values import Json
from .body import MODEL_CALL_LIMIT, RequestBody

Headers = dict[bytes, bytes]

LONGEST_MODEL = 256


class Endpoint(NamedTuple):
    """What the URL of a model call says."""

    dialect: Dialect | None = None
    model: str | None = None
    streams: bool = False
    is_resumed: bool = False
    is_long_running: bool = False


class _Route(NamedTuple):
    """A path that model calls go to."""

    path: str
    """A pattern for the end of the path, with the groups that `Dialect.path` describes."""
    member: str | None = None
    """What the body must have, if the path is not enough."""
    header: bytes | None = None
    """The header that the request must have, likewise."""
    method: str = "POST"
    is_long_running: bool = False
    dialect: Dialect | None = None


_TASKS = (
    "(?:embeddings|rerank|reranking|responses/compact|images/(?:generations|edits|variations)"
    "|audio/(?:speech|transcriptions|translations))"
)
_RUNS = "runs(?:/[^/]+/submit_tool_outputs)?"
_ROUTES = (
    *(_Route(dialect.path, dialect=dialect) for dialect in DIALECTS),
    *(_Route(f"{row.path}/[^/]+", method="GET", dialect=row) for row in DIALECTS if row.resumes),
    _Route(f"/deployments/(?P<model>[^/]+)/{_TASKS}"),  # Azure.
    _Route(f"/v1/{_TASKS}"),
    _Route("/v2/audio/transcriptions"),  # Cohere's, which has its model in a form.
    _Route(f"/(?:{_TASKS}|embed|v1/generate)", member="model"),
    _Route("/models/(?P<model>[^/]+):(?:embedContent|batchEmbedContents)"),
    # Google's embeddings and images.
    _Route("/(?:v1beta|publishers/google)/models/(?P<model>[^/]+):predict"),
    _Route("/accounts/[^/]+/ai/run/(?P<model>.+)"),  # Cloudflare.
    # Mistral's. OpenAI has the same paths for its stored conversations, which run no model.
    _Route("/v1/conversations(?:/[^/]+(?:/restart)?)?", member="inputs"),
    _Route(f"/(?:v1|openai)/threads/(?:thread_[^/]+/)?{_RUNS}", is_long_running=True),
    _Route(f"/threads/(?:[^/]+/)?{_RUNS}", header=b"openai-beta", is_long_running=True),
    _Route("/v1/agents/sessions(?:/[^/]+/events)?", is_long_running=True),
    _Route("/v1/agents/sessions/[^/]+/events", method="GET", is_long_running=True),
    _Route("/v1/sessions/[^/]+/events", header=b"anthropic-version", is_long_running=True),
    _Route(
        "/v1/sessions/[^/]+/(?:events|threads/[^/]+)/stream",
        header=b"anthropic-version",
        method="GET",
        is_long_running=True,
    ),
)


def find_endpoint(
    method: str, path: str, query: str, headers: Headers, read_body: Callable[[], RequestBody]
) -> Endpoint | None:
    """None unless this is a model call. The body is read only if nothing else can tell."""
    for route, endpoint, is_sure in _routes_of(method, path):
        asks_for_stream = "&stream=true&" in f"&{query.lower()}&"
        if route.dialect is None:
            has_header = route.header is None or route.header in headers
            if has_header and (route.member is None or _has(read_body(), headers, route.member)):
                return endpoint
        elif method == "GET":
            if asks_for_stream or "&last_event_id=" in f"&{query}":
                return Endpoint(route.dialect, None, True, is_resumed=True, is_long_running=True)
        elif asks_for_stream:
            return endpoint._replace(streams=True)
        else:
            is_sure = is_sure or b"anthropic-version" in headers
            if is_sure or _has(read_body(), headers, "model", "stream"):
                return endpoint
    return None


@functools.lru_cache(maxsize=256)
def _routes_of(method: str, path: str) -> list[tuple[_Route, Endpoint, bool]]:
    """Each route that has this path, what the path says, and whether that shows a model call."""
    path = path.rstrip("/").replace("%3A", ":").replace("%3a", ":")
    routes = []
    for route in _ROUTES:
        if route.method == method and (found := _ending(route.path).search(path)):
            groups, dialect = found.groupdict(), route.dialect
            model = unquote(groups.get("model") or "")[:LONGEST_MODEL] or None
            streams = bool(groups.get("stream"))
            is_own = dialect and dialect.sure_path and _ending(dialect.sure_path).search(path)
            endpoint = Endpoint(dialect, model, streams, is_long_running=route.is_long_running)
            routes.append((route, endpoint, bool(model or streams or is_own)))
    return routes


@functools.cache
def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})$", re.IGNORECASE)


def _has(body: RequestBody, headers: Headers, *names: str) -> bool:
    """Whether the body has one of these members. JSON that we cannot look into is taken to."""
    content = body.content
    if content is None or len(content) > MODEL_CALL_LIMIT or b"content-encoding" in headers:
        return b"json" in headers.get(b"content-type", b"").lower()
    members = body.members() or {}
    found = {"model": model_in(members), "stream": members.get("stream") is True}
    return any(found.get(name, members.get(name)) for name in names)


def model_in(members: Json) -> str | None:
    model = members.get("model")
    return model[:LONGEST_MODEL] if type(model) is str else None
