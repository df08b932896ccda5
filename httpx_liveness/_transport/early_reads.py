"""A body that is read inside the stock transport, before we have been given the response.

vcrpy does that when it records. Unseen, the whole of a healthy stream would look like one long
wait for the headers.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._core.attempt import Attempt

if TYPE_CHECKING:
    import httpx


class WatchedStream:
    """Goes around httpcore's stream, and is out of the way unless that is read early."""

    def __init__(self, stream: Any, attempt: Attempt, accept: Callable[[], None]) -> None:
        """`stream` is sync or async, as the call is. `accept` gives the attempt its headers."""
        self._sync: httpx.SyncByteStream = stream
        self._async: httpx.AsyncByteStream = stream
        self._attempt = attempt
        self._accept = accept

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._sync) if self._attempt.head else self._watch()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._async) if self._attempt.head else self._watch_async()

    def _watch(self) -> Iterator[bytes]:
        self._accept()
        for chunk in filter(None, self._sync):
            self._receive(chunk)
            yield chunk

    async def _watch_async(self) -> AsyncIterator[bytes]:
        self._accept()
        async for chunk in self._async:
            if chunk:
                self._receive(chunk)
                yield chunk

    def _receive(self, chunk: bytes) -> None:
        self._attempt.deliver(chunk)
        self._attempt.resume()  # The caller has yet to get the headers, and so is still waiting.

    def close(self) -> None:
        self._sync.close()

    async def aclose(self) -> None:
        await self._async.aclose()
