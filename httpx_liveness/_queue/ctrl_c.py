"""Notices, with no signal handler, a Ctrl-C that the main thread cannot get past.

Ctrl-C raises only in the main thread. A thread pool then waits for its workers, and they could be
waiting in a queue for minutes. Another thread can see the exception while the main thread handles
it, and in `sys.last_value` once the program has ended with it.
"""

from __future__ import annotations

import gc
import sys
import threading
from math import inf

_GRACE = 1.0


def stuck_since(now: float) -> float:
    """When the main thread had been held up by its present Ctrl-C for a second, or else `-inf`.

    That second runs from the first time that this function saw the exception.
    """
    # A REPL or a notebook lives on after a Ctrl-C, and its threads are meant to.
    if hasattr(sys, "ps1") or sys.flags.inspect or "ipykernel" in sys.modules:
        return -inf
    for error in (_handled_by_the_main_thread(), getattr(sys, "last_value", None)):
        if isinstance(error, KeyboardInterrupt):
            # The note is on the exception, since a reference to that would keep its frames alive.
            since: float = vars(error).setdefault("_httpx_liveness_stuck_since", now + _GRACE)
            return since if since <= now else -inf
    return -inf


def _handled_by_the_main_thread() -> object:
    main = threading.main_thread().ident or 0
    if sys.version_info >= (3, 12):
        return sys._current_exceptions().get(main)
    # The call allocates while it holds the interpreter's lock on its threads. On older Pythons that
    # can start a collection, during which another thread may run. If that one starts a thread, it
    # waits for the lock while it holds the GIL, and the whole process hangs.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_exceptions().get(main, (None, None))[1]
    finally:
        if was_collecting:
            gc.enable()
