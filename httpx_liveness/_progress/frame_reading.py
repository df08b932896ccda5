"""All that the rest needs to know of one frame."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .blocks import Block
from .dialects import Dialect, Part
from .provider_errors import ProviderError


class Reading(NamedTuple):
    """Choices are sets, as bit masks. A dialect without choices has just the first."""

    progress: bool
    """Progress, whatever came before, unless it is one repeat too many of `text`."""
    part: Part = Part.UNKNOWN
    dialect: Dialect | None = None
    """The dialect that has frames of this shape."""
    marks: Mapping[str, object] = {}
    """Values that servers repeat. They are progress only when new or changed."""
    text: str | bytes | None = None
    """What a loop would repeat. All white space is alike."""
    seen: int = 0
    """The choices that it mentions."""
    written: int = 0
    """Those that it adds content to."""
    finished: int = 0
    """Those that it finishes."""
    is_reply: bool = False
    """Whether it is a JSON-RPC response, which ends an MCP server's stream."""
    block: Block | None = None
    """What it opens, adds to or closes, if it says. A finish that asks for a tool says `CALL`."""
    has_text: bool = False
    """Whether a person has something to read in it."""
    is_filled: bool = False
    """Whether this closing frame carries its block's content, which no delta may have brought."""
    is_partial: bool = False
    """Whether this closing frame closes only a part of its block."""
    error: ProviderError | None = None
