"""What a queue says about itself, so that the log needs no line for each refusal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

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
