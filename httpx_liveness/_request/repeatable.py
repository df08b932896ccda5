"""Whether a request may be sent twice without the user's word. Pure. In doubt, it may not."""

from __future__ import annotations

import re

from .._progress.dialects import CHAT
from . import tools
from .body import RequestBody
from .info import RequestInfo
from .paths import STATE_WORDS
from .tools import Reach


def _plain(name: str) -> str:
    """Gateways spell the same member as `chat_id`, `chatId` or `ChatID`."""
    return name.lower().replace("_", "")


# `session_id` is missing on purpose: gateways use it only for tracing.
_STATE_MEMBERS = (
    *("background", "conversation", "conversation_id", "chat_id", "thread", "thread_id"),
    *("container", "environment", "webhook_config", *tools.SERVER_TOOL_MEMBERS),
    # A stored agent or prompt brings tools of its own, which we cannot see.
    *("agent", "agent_id", "promptVariables"),
)
_PLAIN_STATE_MEMBERS = {_plain(name): name for name in _STATE_MEMBERS}
_EARLIER_TURN = ("previous_response_id", "previous_interaction_id")
_KIND = re.compile(r"[\w:.-]{1,64}", re.ASCII)


def why_unrepeatable(info: RequestInfo, body: RequestBody) -> str | None:
    """None if it is repeatable. Otherwise the reason, for the log, with no value of the user's."""
    if info.method != "POST" or not (info.dialect or info.embeds_or_reranks):
        return "it is no call for a model's answer, embeddings or reranking"
    if not STATE_WORDS.isdisjoint(info.path.lower().split("/")):
        return "its path names something that the server keeps"
    if (members := body.members()) is None:
        return "its body is not JSON that can be read"
    if not info.model and info.dialect is not CHAT:  # A chat server may have only one model.
        return "it names no model"
    given = {_plain(name) for name, value in members.items() if value not in (None, False, "", [])}
    for plain, name in _PLAIN_STATE_MEMBERS.items():
        if plain in given:
            return f"it has `{name}`"
    if type(members.get("prompt")) is dict:
        return "it has a stored `prompt`"

    reaches = tools.reaches(members)
    if (kind := reaches.get(Reach.UNKNOWN)) is not None:
        return f"it has a tool of the kind `{kind if _KIND.fullmatch(kind) else 'unknown'}`"
    if Reach.SANDBOX in reaches and any(map(members.get, _EARLIER_TURN)):
        return f"its `{reaches[Reach.SANDBOX]}` tool runs code in the sandbox of an earlier turn"
    return None
