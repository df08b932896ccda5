"""What the sync and the async body of a response share: how its reading and its closing end."""

from __future__ import annotations

import sys
import threading

from .._core import endings
from .drain import Drain
from .exchange import Exchange


class BodyBase:
    """One thread or task at a time reads it, and anybody may close it."""

    _has_raised = False

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._call, self._reply = exchange.call, exchange.reply
        self._attempt = exchange.reply.attempt
        self._verdict_at_response = exchange.call.verdict
        """A failure that was held back comes after its bytes. A later one comes at once."""

    def _next_held(self) -> bytes | None:
        """What was held back, chunk by chunk, unless the call is ended in the meantime."""
        if not self._attempt.held_bytes:
            return None
        verdict = self._call.verdict
        if verdict and verdict is not self._verdict_at_response and not verdict.is_whole:
            raise self._failure()
        return self._reply.next_held()

    def _conclude(self) -> None:
        """The caller has had all that there is. Raises unless it is to see a clean end."""
        verdict = self._call.verdict
        if not (verdict and verdict.is_whole):
            raise self._failure()

    @property
    def _is_with_its_reader(self) -> bool:
        """Whether this is the thread that read last, and it has a chunk in hand."""
        attempt = self._attempt
        return attempt.reading_thread == threading.get_ident() and not attempt.stopwatch.running

    def _close_and_drain(self) -> Drain | None:
        """The response is being closed. If that is at the answer's last frame, this ends the call,
        and leaves the rest of the body to be read."""
        call, attempt = self._call, self._attempt
        if attempt.verdict or attempt.stopwatch.running or not call.limits.drains:
            return None
        progress = attempt.progress
        # The rest of a compressed body could not be told from more content.
        if attempt.held_bytes or not progress.complete or progress.is_compressed:
            return None
        if (connection := attempt.lease.start_draining()) is None:
            return None
        drain = None
        try:
            # A reader on another thread may have asked for more just before the verdict.
            if (
                call.finish(endings.at_close(attempt, call.limits))
                and not attempt.stopwatch.running
            ):
                drain = Drain(connection, attempt, call.limits.drain)
        finally:
            if drain is None:
                connection.release(reuse=False)
        return drain

    def _close(self) -> bool:
        """The response is being closed. False if a reader is at work, and will clean up."""
        self._call.close("its response was closed")
        return not self._attempt.stopwatch.running

    def _after_close(self) -> None:
        """Raises if the caller has closed the response in the belief that half an answer is whole.

        SDKs stop reading at `[DONE]`, even one that a gateway has put after half an answer or after
        none. So they never meet the error at the body's end, and this is the last chance to tell.
        """
        verdict, attempt = self._call.verdict, self._attempt
        if not (verdict and verdict.outcome == "truncated" and self._call.limits.require_complete):
            return
        is_misled = attempt.progress.at_last_frame and not attempt.held_bytes
        is_unwinding = sys.exc_info()[1] is not None  # That error must not be hidden by ours.
        if is_misled and self._is_with_its_reader and not (self._has_raised or is_unwinding):
            raise self._failure()

    def _failure(self) -> BaseException:
        self._has_raised = True
        return self._exchange.failure()
