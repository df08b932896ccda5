"""What the commands that read a ledger say in the same way."""

from __future__ import annotations

from collections.abc import Sequence

from .._status import CallStatus
from .._text import printable

SHOWN, NOTHING_TO_SHOW, UNREADABLE = 0, 1, 2


def failure(path: str, error: OSError) -> tuple[int, str]:
    """The exit code and the message."""
    if isinstance(error, FileNotFoundError):
        return NOTHING_TO_SHOW, printable(f"no ledger at {path}")
    return UNREADABLE, printable(f"cannot read {path}: {error.strerror or error}")


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{seconds:.{int(seconds < 10)}f}s"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is a name, and the rest are figures."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]


def wait_in_words(call: CallStatus) -> str:
    """What is known of a call's wait for its turn, as the end of a sentence."""
    cause = f" after {call.waiting_on}" if call.waiting_on else ""
    left = call.wait_left_seconds
    return cause + (f", next try in {duration(left)}" if left else "")
