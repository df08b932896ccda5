"""Appends events to a file of JSON Lines that many processes share. docs/ledger.md has the format.

The file is opened for each batch, so rotation needs no signal, and the batch goes in with one
append, so writers need no lock that a stopped one could keep.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
import time
from collections.abc import Iterable

from .._settings import parse_ledger
from .._status import Event
from .._text import printable

VERSION = 1
WAITING_INTERVAL = 5.0
"""Seconds between two lines that speak for the calls in a queue."""
# O_NONBLOCK is for a path that turns out to be a FIFO.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT
_FLAGS |= getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

logger = logging.getLogger("httpx_liveness")


def chosen_ledger(ledger: object) -> str | None:
    """The path that was given, or else the one in `HTTPX_LIVENESS_LEDGER`."""
    if ledger is None:
        with contextlib.suppress(ValueError):  # It is warned of with the other variables.
            ledger = parse_ledger(os.environ.get("HTTPX_LIVENESS_LEDGER", "").strip())
    if not isinstance(ledger, str | os.PathLike | None):
        raise TypeError(f"ledger must be a path, not {type(ledger).__name__}")
    return None if ledger is None else os.path.expanduser(ledger)


def line(event: Event, heartbeat_interval: float | None) -> str:
    record = {
        "v": VERSION,
        **vars(event),
        "call": vars(event.call),
        "pid": os.getpid(),
        "heartbeat_interval": heartbeat_interval,
    }
    return json.dumps(record, separators=(",", ":")) + "\n"


def _is_torn(descriptor: int) -> bool:
    """Whether the last line was left unfinished, and is not just being written."""
    size = os.fstat(descriptor).st_size
    while size:
        os.lseek(descriptor, size - 1, os.SEEK_SET)
        if os.read(descriptor, 1) == b"\n":
            break
        time.sleep(0.05)
        before, size = size, os.fstat(descriptor).st_size
        if size == before:
            return True
    return False


class Ledger:
    """One transport's way to a ledger. Only the logging dispatcher appends."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # The program may change its directory later, so the path is made absolute now. Tools that
        # detect blocking calls patch `os.getcwd`, though it waits for no disk, so this takes the
        # same function from the platform's own module.
        directory = "" if os.path.isabs(path) else sys.modules[os.name].getcwd()
        self.path = os.path.join(directory, path)
        self._failing = False

    def append(self, lines: Iterable[str]) -> None:
        data = "".join(lines).encode()
        try:
            descriptor = os.open(self.path, _FLAGS, 0o600)
            try:
                data = b"\n" + data if _is_torn(descriptor) else data
                if os.write(descriptor, data) < len(data):
                    raise OSError("only a part was written")
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            if not self._failing:
                self._failing = True
                logger.warning("%s", printable(f"cannot write the ledger {self.path}: {error}"))
        else:
            self._failing = False
