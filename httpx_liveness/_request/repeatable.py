"""Whether a request may be sent twice without the user's word. Pure. In doubt, it may not."""

from __future__ import annotations

import re

from . import tools
from .body import RequestBody, Unreadable
from .info import RequestInfo
from .paths import STATE_WORDS
from .tools import Reach

_STATE_MEMBERS = (
    *("background", "conversation", "conversation_id", "thread", "container", "environment"),
    *("webhook_config", "mcp_servers"),
    # A stored agent or prompt brings tools of its own, which we cannot see.
    *("agent", "agent_id", "promptVariables"),
)
_EARLIER_TURN = ("previous_response_id", "previous_interaction_id")
# OpenAI also takes tools among the input. Inside a string, these quotes would be escaped.
_TOOLS_IN_INPUT = re.compile(rb'"server_label"\s*:'), re.compile(rb'"additional_tools"')


def is_repeatable(info: RequestInfo, body: RequestBody) -> bool:
    if not (info.is_model_call and info.method == "POST" and info.model and body.content):
        return False
    if info.dialect is None and not info.embeds_or_reranks:
        return False
    if not STATE_WORDS.isdisjoint(info.path.lower().split("/")):
        return False
    try:
        return not (_uses_state(body) or _has_tools_that_act(info, body, body.content))
    except Unreadable:
        return False


def _uses_state(body: RequestBody) -> bool:
    is_used = (body.get(key) not in (None, False, "", []) for key in _STATE_MEMBERS)
    return any(is_used) or isinstance(body.get("prompt"), dict)


def _has_tools_that_act(info: RequestInfo, body: RequestBody, content: bytes) -> bool:
    reaches = tools.reaches(info.dialect, body)
    if Reach.UNKNOWN in reaches or any(pattern.search(content) for pattern in _TOOLS_IN_INPUT):
        return True
    # A later turn runs its code in the sandbox of the earlier ones.
    return Reach.SANDBOX in reaches and any(map(body.get, _EARLIER_TURN))


def why_unrepeatable(info: RequestInfo, body: RequestBody) -> str | None:
    return None if is_repeatable(info, body) else "it may leave something behind"
