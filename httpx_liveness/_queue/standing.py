"""What a queue says about itself, so that the log needs no line for each refusal."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Literal

from .line import Line

_INTERVAL = 30.0
_FIRST_INTERVAL = 5.0  # So that a person soon sees whether the batch is moving.

State = Literal["began", "holding", "clear", "gave_up"]


@dataclass(frozen=True)
class Standing:
    """How one queue stands. The counts run from the refusal at which it "began"."""

    origin: str
    model: str | None
    state: State
    answered: int  # Calls.
    waiting: int  # Calls.
    refused: int  # Requests.
    cause: str | None  # Of the latest refusal, such as "http_429" or "connect".
    seconds_left: float | None  # Until the queue gives up, if no call is answered meanwhile.


# Each is called on whichever thread changed the queue, so it must not wait.
listeners: list[Callable[[Standing], None]] = []


class Bulletin:
    """Decides when a queue has something to say. Pure.

    Under a limit, a small pool of threads begins and ceases to wait many times a minute. So a
    queue begins at most every 30 s, and is clear only after that long without a refusal, or when
    no call is left.
    """

    def __init__(self) -> None:
        self.answered = self.refused = 0
        self.cause: str | None = None
        self._said: State = "clear"
        self._last_said = self._last_refusal = -inf

    @property
    def is_quiet(self) -> bool:
        """Whether there has been no refusal since the queue was last clear."""
        return self.cause is None

    def note_answer(self) -> None:
        if not self.is_quiet:
            self.answered += 1

    def note_refusal(self, cause: str, now: float) -> None:
        if self.is_quiet:
            self.answered = self.refused = 0
        self.refused += 1
        self.cause, self._last_refusal = cause, now

    def news(self, line: Line, now: float) -> State | None:
        """What to say now, if anything. The caller must say it."""
        state = self._state(line, now)
        if state == "clear":
            self.cause = None
        interval = _FIRST_INTERVAL if self._said == "began" else _INTERVAL
        if state in ("began", "holding") and now - self._last_said >= interval:
            self._last_said = now
        elif state not in ("clear", "gave_up") or state == self._said:
            return None
        self._said = state
        return state

    def _state(self, line: Line, now: float) -> State | None:
        if line.has_given_up:
            return "gave_up"
        if line.waiting:
            return "holding" if self._said in ("began", "holding") else "began"
        return None if line.calls and now - self._last_refusal < _INTERVAL else "clear"
