"""Whether a model's answers end in a finish reason.

Some healthy servers never send one. So its absence shows that an answer was cut only where this
origin and model have sent a few.
"""

from __future__ import annotations

from .._request.info import RequestInfo
from .._runtime.memory import recall

_ENOUGH = 3


class Finishes:
    """Any thread may count. Two that do so at once may count as one, which does no harm."""

    def __init__(self) -> None:
        self.seen = 0

    @classmethod
    def of(cls, info: RequestInfo) -> Finishes:
        return recall(cls, (info.origin, info.model))

    @property
    def are_expected(self) -> bool:
        return self.seen >= _ENOUGH

    def after_fork(self) -> None:
        """What the parent has learnt still holds."""
