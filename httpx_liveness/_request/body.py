"""Reads a request's JSON, once, and only when somebody asks for it."""

from __future__ import annotations

import re

from .._progress import json_values
from .._progress.json_values import Json

MODEL_CALL_LIMIT = 32 * 1024 * 1024
"""A larger body is never parsed. Its call is still guarded, but is not repeatable."""
OTHER_LIMIT = 32 * 1024
"""Off the paths of model calls, a larger body is not parsed."""

_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?(?=\s*\{)")


class RequestBody:
    """A request's bytes, and what they say."""

    def __init__(self, content: bytes | None) -> None:
        """`content` is None if it is streamed."""
        self.content = content
        self._members: Json | None = None
        self._is_parsed = False

    def members(self, limit: int = MODEL_CALL_LIMIT) -> Json | None:
        """Its top-level members. None if it is no JSON object, or is larger than `limit`."""
        if not self._is_parsed and self.content and len(self.content) <= limit:
            self._is_parsed = True
            start = _OBJECT_START.match(self.content)
            if start and (members := json_values.parse(self.content[start.end() :])) is not None:
                self._members = _without_prompt(members)
        return self._members


def _without_prompt(members: Json) -> Json:
    """The dialogue is most of a request, and a call should not hold a second copy while it runs."""
    members.pop("messages", None)
    members.pop("contents", None)
    items = members.pop("input", None)
    if type(items) is list:  # Responses also takes tools among its input.
        members["input"] = [item for item in items if type(item) is dict and "tools" in item]
    return members
