"""Other people's text, and durations, made fit for one line of a log or a terminal."""

from __future__ import annotations


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and direction overrides, so that they do nothing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def seconds(value: float) -> str:
    return f"{round(value, 2 if value < 10 else None):g} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
