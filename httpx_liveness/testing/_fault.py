"""An answer that is spoiled in a given manner, at a given point."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from ._behaviours import JSON, PHRASE, Reply, padded_json
from ._dialects.base import ANSWER, ARGUMENTS, REASONING

Manner = Literal["drop", "stall", "loop", "phrase_loop", "truncation", "finish", "error"]
Phase = Literal["before_headers", "opening", "reasoning", "text", "tool_call"]
_HALF_AN_ANSWER = ANSWER[: len(ANSWER) // 2]
_LOOPS: dict[object, tuple[str, ...]] = {"loop": ("\n",), "phrase_loop": PHRASE}
_LANDMARKS = {"reasoning": REASONING, "text": ANSWER, "tool_call": ARGUMENTS["city"]}


@dataclass(frozen=True)
class Fault:
    """A behaviour that spoils the answer of `"tool_call"`.

    Args:
        manner: `"drop"` the connection, `"stall"` in silence, `"loop"` on one token or go into
            a `"phrase_loop"`, end cleanly with a `"truncation"`, `"finish"` too early, or send an
            `"error"` behind the 200. A number is an HTTP status. Once the 200 has been sent, it
            picks the kind of that error.
        phase: `"before_headers"`, after the `"opening"` frame, or in the middle of the
            `"reasoning"`, the `"text"` or the `"tool_call"`.
        retry_after: The `Retry-After` of a status, in seconds.
        finish_reason: What a `"finish"` gives as its reason, in the dialect's field for one.
    """

    manner: Manner | int
    phase: Phase = "before_headers"
    retry_after: float | None = field(default=None, kw_only=True)
    finish_reason: str = field(default="error", kw_only=True)

    def __post_init__(self) -> None:
        if self.manner not in (*get_args(Manner), *range(400, 600)):
            known = f"{', '.join(get_args(Manner))} and the statuses from 400 to 599"
            raise ValueError(f"unknown manner {self.manner!r}; there are {known}")
        if self.phase not in get_args(Phase):
            raise ValueError(
                f"unknown phase {self.phase!r}; there are {', '.join(get_args(Phase))}"
            )
        if self.finish_reason != "error" and self.manner != "finish":
            raise ValueError('finish_reason needs the manner "finish"')
        if self.retry_after is not None:
            if not isinstance(self.manner, int) or self.phase != "before_headers":
                raise ValueError('retry_after needs a status, in the phase "before_headers"')
            if not 0 <= self.retry_after < math.inf:
                raise ValueError(
                    f"retry_after is finite and not negative, unlike {self.retry_after}"
                )

    def __call__(self, reply: Reply) -> None:
        reply.dialect.calls_tool = True
        if self.manner == "finish":
            reply.dialect.finish_reason = self.finish_reason
            reply.dialect.calls_tool = self.phase == "tool_call"
        if self.phase == "before_headers" and isinstance(self.manner, int):
            wait = {} if self.retry_after is None else {"Retry-After": f"{self.retry_after:g}"}
            reply.document(reply.dialect.error(self.manner), self.manner, wait)
        elif self.phase == "before_headers" and self.manner in ("drop", "stall"):
            self._break_off(reply)
        elif reply.streams:
            self._spoil_stream(reply)
        elif self.manner == "finish":
            reply.document(reply.dialect.whole(_HALF_AN_ANSWER))
        elif self.manner in _LOOPS:
            padded_json(reply)  # The document is sent when the model stops, which it never does.
        else:
            self._spoil_document(reply)

    @property
    def _error_status(self) -> int | None:
        """The status that an error behind the 200 stands for, if the fault is such an error."""
        if isinstance(self.manner, int):
            return self.manner
        return 500 if self.manner == "error" else None

    def _spoil_stream(self, reply: Reply) -> None:
        reply.start_stream()
        if self.phase == "opening":
            reply.send(reply.dialect.start())
        elif self.phase != "before_headers":
            for frames in reply.dialect.tool_turn(until=self.phase):
                reply.send(frames)
        if self._error_status:
            reply.send(reply.dialect.error_frame(self._error_status))
        elif self.manner == "finish":
            if self.phase == "before_headers":
                reply.send(reply.dialect.start())
            reply.send(reply.dialect.finish() + reply.dialect.last(_HALF_AN_ANSWER))
        elif self.manner in _LOOPS:
            if self.phase == "before_headers":
                reply.send(reply.dialect.opening())
            elif self.phase == "opening":
                reply.send(reply.dialect.open())
            reply.loop(_LOOPS[self.manner])
        self._break_off(reply)

    def _spoil_document(self, reply: Reply) -> None:
        if self._error_status:
            reply.document(reply.dialect.error_document(self._error_status))
            return
        document = json.dumps(reply.dialect.whole(ANSWER))
        length = 0 if self.phase == "before_headers" else 1
        if landmark := _LANDMARKS.get(self.phase):
            start = document.find(landmark)
            length = start + len(landmark) // 2 if start >= 0 else len(document) // 2
        reply.start(JSON)
        reply.peer.send(document[:length].encode())
        self._break_off(reply)

    def _break_off(self, reply: Reply) -> None:
        if self.manner == "drop":
            reply.peer.hang_up()
        elif self.manner == "stall":
            reply.peer.pause()
        else:
            reply.peer.finish()
