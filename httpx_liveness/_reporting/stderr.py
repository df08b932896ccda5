"""Writes a process's last line.

A program that made no model call gets one too, and should not wait for the guard to load. So this
imports only what Python has loaded anyway.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load `enum`.
import os
import sys

TYPE_CHECKING = False  # `typing` is slow to load.
if TYPE_CHECKING:
    from collections.abc import Callable

on_first_call: "list[Callable[[], object]]" = []
"""Run at a process's first model call, if it wants a last line. They neither wait nor raise."""

wants_last_line = False
"""Our `sitecustomize` decides it at the start. Later on, pytest and the like hide a terminal."""


def write_last_line(text: str) -> None:
    """It never raises, and avoids `sys.stderr`, which the program may have pointed at stdout."""
    if sys.__stderr__ is None:  # The process began without one, so descriptor 2 may be any file.
        return
    if sys.platform != "win32":  # The program may have chosen to die of a closed pipe.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGPIPE])
    try:
        # In one write, so that the lines of several processes do not mix.
        os.write(2, f"httpx-liveness: {text}\n".encode())
    except OSError:
        return
