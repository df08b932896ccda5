"""Locks, mailboxes and threads that stay sound whatever interrupts their user.

On the main thread a signal handler can run between any two steps. It may raise, or call `abort`
and so come back in. A finalizer can run anywhere, and gevent can kill a greenlet wherever it
waits. `threading.Event`, `Condition` and `queue.Queue` survive none of this, so the package
uses what is here, by three rules:

- A lock is taken only by `with`, and nothing under it waits or takes a different lock.
- A step that takes something publishes it first, and then checks whether it is still wanted.
- A step that gives something back can be run again.

One point stays unsafe, as in any Python code: an exception that lands as a lock's `__enter__`
returns leaves that lock held.
"""

from __future__ import annotations

import _thread
import contextlib
import logging
import threading
import time
from _queue import Empty, SimpleQueue  # gevent replaces `queue`'s with one for a single thread.
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Generic, TypeVar

from . import clock, green
from .process import reset_after_fork

Lock = _thread.RLock
"""Neither gevent nor eventlet replaces this one, so it never switches greenlets."""
_RETRY_SECONDS = 0.1
LONGEST_WAIT = 86400.0  # What every platform's waits accept.
_SIGNAL_POLL = 0.5
_GREEN_PAUSES = (0.0005, 0.02)

Item = TypeVar("Item")
logger = logging.getLogger("httpx_liveness")


def start_thread(name: str, work: Callable[[], object]) -> bool:
    """Run `work` on a daemon thread. False if there is none to be had, as at interpreter exit."""
    try:
        if greenlets := green.runtime():
            greenlets.start_thread(work)
        else:
            # `Thread.start` waits on an `Event`, which neither an interrupt nor a loop can afford.
            _thread.start_new_thread(_run_with_name, (name, work))
    except RuntimeError:
        return False
    return True


def _run_with_name(name: str, work: Callable[[], object]) -> None:
    try:
        threading.Thread(target=work, name=f"httpx-liveness-{name}", daemon=True).start()
    except RuntimeError:
        work()


def sleep(seconds: float) -> None:
    (green.runtime() or time).sleep(seconds)


def log_error(message: str, error: BaseException) -> None:
    """For a shared thread, which must not wait for a log handler."""
    start_thread("log", partial(logger.error, message, exc_info=error))


class Mailbox(Generic[Item]):
    """A queue. `put` never waits and runs no Python, so anybody may call it at any moment."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """In a forked child, where the parent's greenlets live on, and must get nothing more."""
        self._queue: SimpleQueue[Item] = SimpleQueue()
        self.put: Callable[[Item], None] = self._queue.put

    def __len__(self) -> int:
        return self._queue.qsize()

    def get(self, timeout: float | None = None) -> Item | None:
        """None if the time is up."""
        queue, (pause, longest_pause) = self._queue, _GREEN_PAUSES
        left = inf if timeout is None else max(0.0, timeout)
        deadline = clock.awake() + left
        while queue is self._queue:
            # A greenlet cannot be woken safely from another thread or a handler, so it polls.
            greenlets = green.runtime()
            try:
                # Try without waiting first. On older Pythons, a short timeout can run out while
                # `get` clears the signal that the last item left, and `get` then waits for ever.
                with contextlib.suppress(Empty):
                    return queue.get_nowait()
                return queue.get(timeout=0 if greenlets else min(left, max_sleep_seconds()))
            except Empty:
                if (left := deadline - clock.awake()) <= 0:
                    break
            if greenlets:
                greenlets.sleep(min(left, pause, max_block_seconds()))
                pause = min(2 * pause, longest_pause)
        return None


_unstarted: set[OnDemandThread] = set()


def max_block_seconds() -> float:
    """How long a caller may block before it asks again.

    A thread that could not be started has nobody but the waiting callers to try once more.
    """
    if _unstarted and not all(thread.ensure() for thread in _unstarted.copy()):
        return _RETRY_SECONDS
    return LONGEST_WAIT


def max_sleep_seconds() -> float:
    """`max_block_seconds` for a wait that puts its whole thread to sleep.

    Python runs signal handlers only on the main thread, and a signal does not always wake it. A
    thread that is starting another, as ours do, may get the signal in its place. And on Windows no
    signal ends a wait for a lock. So the main thread wakes by itself, or a Ctrl-C would be ignored.
    """
    return min(max_block_seconds(), _SIGNAL_POLL if is_main_thread() else inf)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class OnDemandThread:
    """At most one thread, which calls `turn` until that returns False.

    Anybody may make work visible to `has_work`, and then call `ensure`. `ensure` records nothing
    until a thread has started, so an interrupt cannot leave a thread recorded that does not exist.
    At worst two threads start. The second finds that the first holds the `_post`, and leaves.
    """

    def __init__(self, name: str, turn: Callable[[], bool], has_work: Callable[[], bool]) -> None:
        self._name = name
        self._turn = turn
        self._has_work = has_work
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._post: dict[str, int] = {}
        self._on_its_way: list[None] = []

    @property
    def is_running(self) -> bool:
        return bool(self._on_its_way or self._post)

    @property
    def is_current(self) -> bool:
        return self._post.get("holder") == threading.get_ident()

    def ensure(self) -> bool:
        """False if there is no thread to be had."""
        if not self.is_running:
            on_its_way = [None]
            if not start_thread(self._name, partial(self._run, self._post, on_its_way)):
                _unstarted.add(self)
                return False
            self._on_its_way = on_its_way
        _unstarted.discard(self)
        return True

    def _run(self, post: dict[str, int], on_its_way: list[None]) -> None:
        on_its_way.clear()  # First: until then, callers count on this thread to take the post.
        me = threading.get_ident()
        if post.setdefault("holder", me) != me:
            return
        try:
            while post is self._post:  # A greenlet lives on in a forked child.
                try:
                    if not self._turn():
                        break
                except Exception as error:
                    log_error(f"the {self._name} thread met an error, and goes on", error)
                    sleep(_RETRY_SECONDS)
        finally:
            post.clear()
            if self._has_work():  # Its caller saw this thread still running, and started none.
                self.ensure()
