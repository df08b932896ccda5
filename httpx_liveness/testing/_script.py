"""A response spelled out step by step, for faults that have no name."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, get_args

from ._behaviours import Reply
from ._dialects import Document

Step = Document | bytes | str | float
Ending = Literal["end", "hold", "disconnect", "repeat"]


class Script:
    """A behaviour of your own, to give to `FaultyProvider` in place of a name.

    Args:
        steps: A dict is one frame, in the framing of the request's dialect. Bytes and text are
            sent as they are. A number is a pause, in seconds.
        status: The response's status code.
        headers: More of its headers. The dialect gives `Content-Type`, unless these do.
        then: After the last step, `"end"` the body cleanly, `"hold"` it open, `"disconnect"`, or
            `"repeat"` that step every `interval`.
    """

    def __init__(
        self,
        *steps: Step,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        then: Ending = "end",
    ) -> None:
        for step in steps:
            if not isinstance(step, dict | bytes | str | int | float):
                raise TypeError(f"a step is a dict, bytes, text or seconds, not {step!r}")
            if isinstance(step, int | float) and not 0 <= step < math.inf:
                raise ValueError(f"a pause is finite and not negative, unlike {step!r}")
        if then not in get_args(Ending):
            raise ValueError(f"unknown ending {then!r}; there are {', '.join(get_args(Ending))}")
        if then == "repeat" and (not steps or isinstance(steps[-1], int | float)):
            raise ValueError('then="repeat" needs a frame as the last step')
        if not 200 <= status <= 999:
            raise ValueError(f"a status is from 200 to 999, unlike {status!r}")
        self._steps = steps
        self._status = status
        self._headers = {name.title(): value for name, value in (headers or {}).items()}
        self._then = then

    def __call__(self, reply: Reply) -> None:
        peer = reply.peer
        peer.start(reply.dialect.content_type, self._status, self._headers)
        for step in self._steps:
            _take(step, reply)
        while self._then == "repeat":
            peer.pause(reply.interval)
            _take(self._steps[-1], reply)
        if self._then == "hold":
            peer.pause()
        elif self._then == "disconnect" or self._headers.get("Connection") == "close":
            peer.hang_up()
        else:
            peer.finish()


def _take(step: Step, reply: Reply) -> None:
    if isinstance(step, dict):
        reply.peer.send(reply.dialect.frame(step))
    elif isinstance(step, str):
        reply.peer.send(step.encode())
    elif isinstance(step, bytes):
        reply.peer.send(step)
    else:
        reply.peer.pause(step)
