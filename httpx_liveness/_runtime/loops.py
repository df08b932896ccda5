"""The little that we need from asyncio and trio. Neither is imported until it is running."""

from __future__ import annotations

import contextvars
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from types import ModuleType, TracebackType
from typing import Protocol, cast

from .threads import log_error

_A_DAY = 86400

Work = Callable[[], Coroutine[object, object, None]]


class Event(Protocol):
    """Either library's."""

    def set(self) -> None: ...

    async def wait(self) -> object: ...


class Cancellable(Protocol):
    """What a cancel scope gives its `async with`."""

    def cancel(self) -> None: ...


class Loop(ABC):
    """The running loop, as one task sees it."""

    library: str
    key: object
    turns_to_deliver: int
    """How often the loop turns, at most, between bytes arriving and their reader having them."""

    @property
    def is_current(self) -> bool:
        """False on another loop. Also on none, as when a task is collected after its loop."""
        try:
            return running_loop().key is self.key
        except RuntimeError:
            return False

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """From any thread. False if the loop is closed."""
        try:
            self._call_soon(callback)
        except RuntimeError:
            return False
        return True

    @abstractmethod
    def _call_soon(self, callback: Callable[[], object]) -> None: ...

    @property
    @abstractmethod
    def is_closed(self) -> bool:
        """From any thread. Whether the loop has gone, so that nothing will run on it again."""

    @abstractmethod
    def spawn(self, work: Work) -> object:
        """On the loop. The task gets a copy of the current context. asyncio's is returned."""

    @abstractmethod
    def current_task(self) -> object: ...

    @abstractmethod
    def cancel_scope(self) -> AbstractAsyncContextManager[Cancellable, bool]:
        """It absorbs its own cancellation, and no other."""

    @abstractmethod
    def event(self) -> Event: ...

    @abstractmethod
    async def wait(self, event: Event, timeout: float | None) -> None:
        """Until the event is set or the time is up."""

    async def checkpoint(self) -> None:
        """Let the loop's other tasks run."""
        await sys.modules[self.library].sleep(0)


class _Asyncio(Loop):
    """asyncio, and uvloop."""

    library = "asyncio"
    turns_to_deliver = 4

    def __init__(self) -> None:
        self._asyncio = sys.modules["asyncio"]
        self.key = self._loop = self._asyncio.get_running_loop()

    def _call_soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(callback)

    @property
    def is_closed(self) -> bool:
        return bool(self._loop.is_closed())

    def spawn(self, work: Work) -> object:
        task = self._loop.create_task(work())
        # A loop holds its tasks only weakly. A timer holds this one, but not past the loop's end.
        holder = self._loop.call_later(_A_DAY, id, task)
        task.add_done_callback(lambda _: holder.cancel())
        return task

    def current_task(self) -> object:
        return self._asyncio.current_task()

    def cancel_scope(self) -> _AsyncioCancelScope:
        return _AsyncioCancelScope(self._asyncio)

    def event(self) -> Event:
        return cast(Event, self._asyncio.Event())

    async def wait(self, event: Event, timeout: float | None) -> None:
        timer = None if timeout is None else self._loop.call_later(timeout, event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()


class _AsyncioCancelScope:
    """Cancels its task, and tells that from the caller's cancellation. For the loop's thread."""

    _MESSAGE = "cancelled by httpx_liveness"

    def __init__(self, asyncio: ModuleType) -> None:
        self._asyncio = asyncio
        self._task = task = asyncio.current_task()
        self._cancel_called = False
        self._counts = hasattr(task, "uncancel")  # From Python 3.11.
        self._cancels_before = task.cancelling() if self._counts else 0

    def cancel(self) -> None:
        if self._task is not None and not self._cancel_called:
            self._cancel_called = True
            self._task.cancel(self._MESSAGE)

    async def __aenter__(self) -> _AsyncioCancelScope:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        task, self._task = self._task, None
        if not self._cancel_called:
            return False
        is_cancelled = isinstance(error, self._asyncio.CancelledError)
        is_ours = is_cancelled and error is not None and error.args == (self._MESSAGE,)
        if not self._counts:
            return is_ours
        if task.uncancel() <= self._cancels_before:
            return is_cancelled
        if is_ours:
            # The caller's cancellation was merged into ours, so ours must go on in its place.
            # Unless it was anyio's: anyio knows only its own, and sends it again within a turn.
            for _ in range(2):
                await self._asyncio.sleep(0)
        return False


class _TrioCancelScope:
    """trio's own, as an async context manager."""

    def __init__(self, trio: ModuleType) -> None:
        self._scope = trio.CancelScope()

    async def __aenter__(self) -> Cancellable:
        return cast(Cancellable, self._scope.__enter__())

    async def __aexit__(self, *exc_info: object) -> bool:
        return bool(self._scope.__exit__(*exc_info))


class _Trio(Loop):
    """One `trio.run`."""

    library = "trio"
    turns_to_deliver = 8

    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        self.key = self._token = self._trio.lowlevel.current_trio_token()
        self._root_task = self._trio.lowlevel.current_root_task()

    def _call_soon(self, callback: Callable[[], object]) -> None:
        self._token.run_sync_soon(callback)

    @property
    def is_closed(self) -> bool:
        return not self._root_task.child_nurseries  # Every other task lives in one of them.

    def spawn(self, work: Work) -> None:
        async def guarded() -> None:
            try:
                await work()
            except self._trio.Cancelled:
                raise
            except BaseException as error:  # It would crash the whole run.
                log_error("a task met an error", error)

        try:
            self._trio.lowlevel.spawn_system_task(guarded, context=contextvars.copy_context())
        except RuntimeError:  # The run is ending, and takes no more tasks.
            return

    def current_task(self) -> object:
        return self._trio.lowlevel.current_task()

    def cancel_scope(self) -> _TrioCancelScope:
        return _TrioCancelScope(self._trio)

    def event(self) -> Event:
        return cast(Event, self._trio.Event())

    async def wait(self, event: Event, timeout: float | None) -> None:
        with self._trio.move_on_after(math.inf if timeout is None else timeout):
            await event.wait()


def running_loop() -> Loop:
    # sniffio comes with trio. A program on asyncio may not have it.
    sniffio = sys.modules.get("trio") and sys.modules.get("sniffio")
    return _Trio() if sniffio and sniffio.current_async_library() == "trio" else _Asyncio()
