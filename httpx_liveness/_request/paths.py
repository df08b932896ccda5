"""Makes a URL's path safe to record. Pure.

Bot tokens, webhook keys and ids travel in paths, and a secret can look like any word. So a segment
is kept only if it is known to be harmless.
"""

from __future__ import annotations

import functools
import re
from urllib.parse import unquote

STATE_WORDS = frozenset(
    {
        *("thread", "threads", "session", "sessions", "conversation", "conversations", "chats"),
        *("agent", "agents", "assistant", "assistants", "runs", "rooms", "channels"),
    }
)
"""A path with one of these addresses something that the server keeps."""

_WORDS = STATE_WORDS | {
    # What follows the last slash of a root or a directory is empty.
    *("", "api", "beta", "openai", "anthropic", "google", "ai", "inference", "compat"),
    *("projects", "locations", "publishers", "deployments", "endpoints", "accounts", "engines"),
    *("model", "models", "tunedmodels", "chat", "fim", "completions", "responses", "messages"),
    *("interactions", "generate", "converse", "converse-stream", "invoke"),
    *("invoke-with-response-stream", "generatecontent", "streamgeneratecontent", "rawpredict"),
    *("streamrawpredict", "predict", "embedcontent", "batchembedcontents", "counttokens"),
    *("embed", "embeddings", "rerank", "reranking", "compact", "moderations", "ocr", "run"),
    *("images", "generations", "edits", "variations", "videos", "audio", "speech"),
    *("transcriptions", "translations", "submit_tool_outputs", "restart", "cancel"),
    *("count_tokens", "input_tokens", "files", "uploads", "batches", "content", "jobs"),
    *("pull", "push", "tags", "show", "events", "stream", "sse", "mcp", "health", "status"),
}
_VERSION = re.compile(r"v\d\d?(?:(?:alpha|beta)\d?)?")


@functools.lru_cache(maxsize=256)
def redact(path: str, model: str | None) -> str:
    """`path` with a `*` for each segment that is no word of an API, version or part of `model`."""
    kept = model.split("/") if model else ()
    return "/".join(
        [
            segment if segment in _WORDS else _redact_segment(segment, model, kept)
            for segment in path.split("/")
        ]
    )


def _redact_segment(segment: str, model: str | None, kept: list[str] | tuple[()]) -> str:
    text = unquote(segment)
    if text.lower() in _WORDS or _VERSION.fullmatch(text) or text == model or text in kept:
        return segment
    name, colon, verb = text.rpartition(":")  # Google puts a method after the name.
    if colon and verb.lower() in _WORDS:
        return segment if name in kept else f"*:{verb}"
    return "*"
