"""The least that each provider's SDK accepts as an answer, streamed or whole."""

from __future__ import annotations

import json

from .anthropic import Messages
from .base import Dialect, Document
from .bedrock import Converse, Invoke, binary_message
from .google import Gemini, Interactions
from .openai import Chat, Completions, Responses
from .others import CohereV1, CohereV2, Ollama

__all__ = ["Chat", "Converse", "Dialect", "Document", "Responses", "binary_message", "for_request"]

BY_SUFFIX: dict[str, type[Dialect]] = {
    "/chat/completions": Chat,
    "/completions": Completions,
    "/responses": Responses,
    "/messages": Messages,
    "rawpredict": Messages,
    "generatecontent": Gemini,
    "/interactions": Interactions,
    "/api/chat": Ollama,
    "/api/generate": Ollama,
    "/v1/chat": CohereV1,
    "/v2/chat": CohereV2,
    "/converse": Converse,
    "/converse-stream": Converse,
    "/invoke": Invoke,
    "/invoke-with-response-stream": Invoke,
}
_STREAMING_SUFFIXES = ("streamgeneratecontent", "streamrawpredict", "-stream")


def for_request(target: str, body: bytes, number: int = 1) -> tuple[Dialect, bool]:
    """The dialect that the path asks for, and whether the request asks for a stream."""
    try:
        document = dict(json.loads(body))
    except (TypeError, ValueError):
        document = {"stream": True}
    path = target.partition("?")[0].rstrip("/").lower()
    kind = next((kind for suffix, kind in BY_SUFFIX.items() if path.endswith(suffix)), Chat)
    streams = document.get("stream", kind is Ollama or path.endswith(_STREAMING_SUFFIXES))
    return kind(str(document.get("model", "model")), number), bool(streams)
