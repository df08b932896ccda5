"""The rest of a body that was closed at its answer's last frame.

SDKs close the response there, a moment before the body's end. Reading on to that end saves the
next call a connection. That is done at once as far as it needs no wait, and then in a thread or a
task. The call is over by then, and the pool may drop the connection whenever it likes.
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


class Drain:
    """One thread or task at a time uses it. One of the two ways to `read` must follow."""

    def __init__(self, draining: DrainingConnection, attempt: Attempt, seconds: float) -> None:
        assert attempt.head is not None
        self._draining = draining
        self._wire = draining.connection.wire
        self._deadline = clock.awake() + seconds
        self._length_is_met = attempt.bytes_received == attempt.head.length
        self._progress = BodyProgress(attempt.head.media, [], dialect=attempt.info.dialect)
        self._chunks = 0
        self._has_helper = False
        self._wire.end_reads_at(clock.awake())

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
        """Whether the next read could keep `close` waiting.

        If it seems not to and would, it fails at once, and only the connection is lost.
        """
        if self._has_helper:
            return False
        is_at_hand = self._length_is_met or self._wire.has_more_at_hand
        return not is_at_hand or self._chunks >= _MOST_CHUNKS_IN_CLOSE

    def _pass_to_helper(self) -> None:
        self._has_helper = True
        self._wire.end_reads_at(self._deadline)

    def _is_harmless(self, chunk: bytes) -> bool:
        """False if the answer goes on after all, or the time is up."""
        self._chunks += 1
        if chunk:
            self._progress.add((0.0, 0.0), chunk)
        return self._progress.first_output is None and clock.awake() < self._deadline

    def _end(self, *, is_clean: bool) -> None:
        if is_clean:
            self._wire.end_reads_at(None)
        self._draining.release(reuse=is_clean)


async def run_out(chunks: AsyncIterator[bytes]) -> None:
    """Let httpcore's nested generators meet a cut wire. Dropped half-way, they make trio warn."""
    async for _ in chunks:
        pass
