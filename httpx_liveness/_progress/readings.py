"""The user's own rule for what is progress."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    """One SSE event, NDJSON line or Bedrock message, as `is_progress` sees it."""

    event: str | None
    data: bytes


IsProgress = Callable[[Frame], bool | None]


def ask(is_progress: IsProgress, event: str, data: bytes) -> bool | None:
    try:
        verdict = is_progress(Frame(event or None, data))
        return None if verdict is None else bool(verdict)
    except Exception:  # This is not logged, since its message may quote the frame.
        return True
