"""Reads the rest of a body that was closed at its answer's last frame, to keep the connection.

An SDK closes the response as soon as it sees that frame, such as `[DONE]`. The few bytes that end
the HTTP body are then still unread, and a connection cannot be reused until they have been.

Usually they have already arrived, and `close` reads them itself. If not, a thread or a task waits
for them, so that `close` never does. The call is over by then. The pool may cut the connection at
any time, and any failure here only means that the connection is not reused.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import TYPE_CHECKING, cast

from .._core.attempt import Attempt
from .._network.async_wire import AsyncWire
from .._network.pool import DrainingConnection
from .._progress.body_progress import BodyProgress
from .._runtime import clock
from .._runtime.threads import start_thread

if TYPE_CHECKING:
    import httpx

_MOST_CHUNKS_IN_CLOSE = 4
"""A server that floods the body with pings always has more at hand, and would hold up `close`."""


class Drain:
    """Whoever makes one must call `read` or `aread`, which gives the connection back to the pool.

    Either method runs twice at most: inside `close`, and then on the helper that it hands on to.
    """

    def __init__(self, draining: DrainingConnection, attempt: Attempt, seconds: float) -> None:
        assert attempt.head is not None
        self._draining = draining
        self._wire = draining.connection.wire
        self._deadline = clock.awake() + seconds
        self._length_is_met = attempt.bytes_received == attempt.head.length
        self._progress = BodyProgress(attempt.head.media, [], dialect=attempt.info.dialect)
        self._chunks = 0
        self._has_helper = False
        self._wire.end_reads_at(clock.awake())  # Inside `close`, a read may not wait at all.

    def read(self, stream: httpx.SyncByteStream, chunks: Iterator[bytes]) -> None:
        is_clean = is_handed_on = False
        try:
            with contextlib.suppress(Exception):
                while not self._needs_a_helper:
                    if (chunk := next(chunks, None)) is None:
                        stream.close()
                        is_clean = True
                        return
                    if not self._is_harmless(chunk):
                        return
                self._pass_to_helper()
                is_handed_on = start_thread("drain", partial(self.read, stream, chunks))
        finally:
            if not is_handed_on:
                self._end(is_clean=is_clean)

    async def aread(self, stream: httpx.AsyncByteStream, chunks: AsyncIterator[bytes]) -> None:
        is_clean = is_handed_on = False
        try:
            with contextlib.suppress(Exception):
                while not self._needs_a_helper:
                    if (chunk := await anext(chunks, None)) is None:
                        await stream.aclose()
                        is_clean = True
                        return None
                    if not self._is_harmless(chunk):
                        self._end(is_clean=False)
                        return await run_out(chunks)
                self._pass_to_helper()
                cast(AsyncWire, self._wire).spawn_reader(partial(self.aread, stream, chunks))
                is_handed_on = True
        finally:
            if not is_handed_on:
                self._end(is_clean=is_clean)

    @property
    def _needs_a_helper(self) -> bool:
        """Whether the next read would have to wait, which `close` must not.

        This is a guess. If it is wrong, the read times out at once and the connection is cut.
        """
        if self._has_helper:
            return False
        is_at_hand = self._length_is_met or self._wire.has_more_at_hand
        return not is_at_hand or self._chunks >= _MOST_CHUNKS_IN_CLOSE

    def _pass_to_helper(self) -> None:
        self._has_helper = True
        self._wire.end_reads_at(self._deadline)

    def _is_harmless(self, chunk: bytes) -> bool:
        """False if the chunk has more of the answer after all, or if the time is up."""
        self._chunks += 1
        if chunk:
            self._progress.add((0.0, 0.0), chunk)
        return self._progress.first_output is None and clock.awake() < self._deadline

    def _end(self, *, is_clean: bool) -> None:
        if is_clean:
            self._wire.end_reads_at(None)
        self._draining.release(reuse=is_clean)


async def run_out(chunks: AsyncIterator[bytes]) -> None:
    """Read on until the wire, which has been cut, raises.

    That unwinds httpcore's nested async generators. trio warns of any that are dropped half-way.
    """
    async for _ in chunks:
        pass
