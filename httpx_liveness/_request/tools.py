"""Who runs a request's tools, and what they can touch. Pure.

Providers add kinds of tool faster than we release, so one that is not listed here may do anything.
"""

from __future__ import annotations

import enum
import re
from typing import Any

from .._progress.json_values import Json


class Reach(enum.Enum):
    """What running a tool can do."""

    CALLER = enum.auto()
    """The caller runs it, so the request alone does nothing."""
    HARMLESS = enum.auto()
    """The server runs it, and it changes nothing."""
    SANDBOX = enum.auto()
    """The server runs code, in a sandbox with no network that lasts as long as the dialogue."""
    UNKNOWN = enum.auto()


SERVER_TOOL_MEMBERS = ("mcp_servers", "tool_ids", "terminal_id", "integrations")
"""By these, Anthropic, Open WebUI and LM Studio are given tools to run on the server."""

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
        *("openrouter:web_search", "openrouter:web_fetch", "openrouter:datetime"),
        *("fetch_url", "advisor", "nova_grounding"),
    ),
    Reach.SANDBOX: ("code_execution", "programmatic_tool_calling"),
}
_REACH = {kind: reach for reach, kinds in _KINDS.items() for kind in kinds}
_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d$")
_CAPITAL = re.compile("[A-Z]")


def reaches(members: Json) -> dict[Reach, str]:
    """What the request's tools can do, each with the kind of one such tool."""
    config = members.get("toolConfig")  # Bedrock's tools are in here. Gemini's is only settings.
    pending = [members.get("tools"), members.get("additional_tools")]
    pending += [item["tools"] for item in members.get("input", ())]
    pending.append(config.get("tools") if type(config) is dict else None)
    found: dict[Reach, str] = {}
    while pending:
        tool = pending.pop()
        if type(tool) is list:
            pending += tool
        elif type(tool) is not dict:
            found |= {Reach.UNKNOWN: "unknown"} if tool else {}
        elif tool.get("type") == "namespace":
            pending.append(tool.get("tools"))
        else:
            for kind in _kinds_of(tool):
                found[_reach_of(kind, tool)] = kind
    return found


def are_all_the_callers(members: Json) -> bool:
    """False with no tools at all, since a tool call is then for one that a gateway has added."""
    if members.keys().isdisjoint(("tools", "additional_tools", "input", "toolConfig")):
        return False
    has_servers_tools = any(map(members.get, SERVER_TOOL_MEMBERS))
    return not has_servers_tools and reaches(members).keys() == {Reach.CALLER}


def _kinds_of(tool: Json) -> list[str]:
    if type(kind := tool.get("type")) is str:
        return [kind]
    if "name" in tool:  # A plain function, for Anthropic and Cohere.
        return ["function"]
    if type(system := tool.get("systemTool")) is dict:  # One that Bedrock runs.
        return [str(system.get("name"))]
    return [_CAPITAL.sub(r"_\g<0>", key).lower() for key in tool if tool[key] is not None]


def _reach_of(kind: str, tool: Json) -> Reach:
    if kind == "tool_search" and tool.get("execution") == "client":
        return Reach.CALLER
    if kind == "code_interpreter":
        return _of_container(tool.get("container") or {"type": "auto"})
    if kind == "shell":
        return _of_container(tool.get("environment") or {"type": "local"})
    return _REACH.get(kind) or _REACH.get(_DATE.sub("", kind), Reach.UNKNOWN)


def _of_container(container: Any) -> Reach:
    """An id names a container that exists already. Secrets are part of a network policy."""
    kind = container.get("type") if isinstance(container, dict) else None
    if kind == "local":
        return Reach.CALLER
    is_fresh = kind in ("auto", "container_auto")
    if is_fresh and container.get("network_policy") in (None, {"type": "disabled"}):
        return Reach.SANDBOX
    return Reach.UNKNOWN
