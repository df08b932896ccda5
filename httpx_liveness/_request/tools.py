"""Who runs a request's tools, and what they can touch. Pure.

Providers add kinds of tool faster than we release, so one that is not listed here may do anything.
"""

from __future__ import annotations

import enum
import re
from typing import Any

from .._progress.dialects import ANTHROPIC, BEDROCK, Dialect
from .body import RequestBody, Unreadable


class Reach(enum.Enum):
    """What running a tool can do."""

    CALLER = enum.auto()
    """The caller runs it, so the request alone does nothing."""
    HARMLESS = enum.auto()
    """The server runs it, and it changes nothing."""
    SANDBOX = enum.auto()
    """The server runs code, in a sandbox with no network that lasts as long as the dialogue."""
    UNKNOWN = enum.auto()


# By `type` without its date, or for Gemini and Bedrock by the tool's key, in snake case.
_KINDS = {
    Reach.CALLER: (
        *("function", "custom", "function_declarations", "tool_spec", "cache_point"),
        *("bash", "local_shell", "apply_patch", "text_editor", "memory", "wait"),
        *("computer", "computer_use", "computer_use_preview"),
        *("computer_toolset", "browser_toolset"),
    ),
    Reach.HARMLESS: (
        *("web_search", "web_search_preview", "web_search_premium", "web_fetch", "url_context"),
        *("google_search", "google_search_retrieval", "google_maps", "enterprise_web_search"),
        *("parallel_ai_search", "exa_ai_search", "browser_search", "x_search"),
        *("file_search", "retrieval", "document_library", "image_generation", "clock"),
        *("tool_search", "tool_search_tool_bm25", "tool_search_tool_regex"),
    ),
    Reach.SANDBOX: ("code_execution", "programmatic_tool_calling"),
}
_REACH = {kind: reach for reach, kinds in _KINDS.items() for kind in kinds}
_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d$")
_CAPITAL = re.compile("[A-Z]")


def reaches(dialect: Dialect | None, body: RequestBody) -> set[Reach]:
    """Those of all the request's tools. Empty if it has none."""
    try:
        config = body.get("toolConfig") if dialect is BEDROCK else None
        return _of_list(config.get("tools") if isinstance(config, dict) else body.get("tools"))
    except (Unreadable, RecursionError):
        return {Reach.UNKNOWN}


def server_may_run(dialect: Dialect | None, body: RequestBody) -> bool:
    """With no tools in the request, a tool call can only be for one that a gateway has added."""
    if dialect is None or reaches(dialect, body) != {Reach.CALLER}:
        return True
    return dialect is ANTHROPIC and bool(body.get_or_none("mcp_servers"))


def _of_list(tools: object) -> set[Reach]:
    if not isinstance(tools, list):
        return {Reach.UNKNOWN} if tools else set()
    return {reach for tool in tools for reach in _of_tool(tool)}


def _of_tool(tool: object) -> set[Reach]:
    if not isinstance(tool, dict):
        return {Reach.UNKNOWN}
    kind = tool.get("type")
    if kind is None:
        if "name" in tool:  # A plain function, for Anthropic and Cohere.
            return {Reach.CALLER}
        keys = (_CAPITAL.sub(r"_\g<0>", key).lower() for key in tool if tool[key] is not None)
        return {_REACH.get(key, Reach.UNKNOWN) for key in keys}
    if kind == "namespace":
        return _of_list(tool.get("tools"))
    if kind == "tool_search" and tool.get("execution") == "client":
        return {Reach.CALLER}
    if kind == "code_interpreter":
        return {_of_container(tool.get("container") or {"type": "auto"})}
    if kind == "shell":
        return {_of_container(tool.get("environment") or {"type": "local"})}
    return {_REACH.get(_DATE.sub("", str(kind)), Reach.UNKNOWN)}


def _of_container(container: Any) -> Reach:
    """An id names a container that exists already. Secrets are part of a network policy."""
    kind = container.get("type") if isinstance(container, dict) else None
    if kind == "local":
        return Reach.CALLER
    is_fresh = kind in ("auto", "container_auto")
    if is_fresh and container.get("network_policy") in (None, {"type": "disabled"}):
        return Reach.SANDBOX
    return Reach.UNKNOWN
