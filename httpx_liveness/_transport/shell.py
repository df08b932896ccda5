"""What the sync and the async shell share: the way from a request to its response, less the I/O."""

from __future__ import annotations

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Generic

from .._core import verdicts
from .._core.attempt import Attempt
from .body import Holder
from .exchange import Exchange
from .recovery import BodyT, Recovery
from .requests import Outgoing

if TYPE_CHECKING:
    import httpx


class ShellBase(ABC, Generic[BodyT]):
    """One call's. The owner takes its `steps`, and then has it `respond` or `leave`."""

    _recovery: Recovery[BodyT] | None = None
    _only_body: BodyT | None = None
    """For a call that has one attempt and holds nothing back, which is most of them."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    def steps(self) -> Iterable[BodyT | float]:
        """Each is a body to read ahead, or the seconds to wait unless the owner is woken sooner."""
        exchange = self.exchange
        if exchange.call.race.policy.holds:
            self._recovery = Recovery(exchange, self)
            return self._recovery.steps()
        self._only_body = self.new_body(exchange.call.attempt, exchange.requests.own, None)
        return (self._only_body,)

    def respond(self) -> httpx.Response:
        """The caller's response. Raises if there is to be none."""
        call = self.exchange.call
        body = self._recovery.take_chosen() if self._recovery else self._only_body
        self._break_cycles()
        if body is None:  # Nothing was sent. Unless the call has ended, its signature is too old.
            call.finish(verdicts.signature_expired(call.info.host))
            raise self.exchange.failure()
        # The response is about to refer to the body, which must not refer back to it.
        response, body.response = body.response, None
        if response and call.race.shows_head:
            return self.exchange.respond(response, body.attempt, body)
        call.finish(body.attempt.verdict or verdicts.CLOSED)
        raise body.failure()

    def leave(self) -> None:
        """The owner leaves without a response. If the call has no verdict yet, that is because of
        an interrupt or a cancellation."""
        if self.exchange.call.finish(verdicts.CLOSED) and self._recovery:
            self._recovery.warn_of_a_long_hold()
        self._break_cycles()

    def _break_cycles(self) -> None:
        """Bodies refer to their shell. Without a cycle, a dropped response is collected at once."""
        if self._recovery:
            self._recovery.close()
        self._recovery = self._only_body = None

    # What only the sync or the async side can do. Any thread may ask, and none of it waits.

    @abstractmethod
    def new_body(self, attempt: Attempt, outgoing: Outgoing, holder: Holder | None) -> BodyT: ...

    @abstractmethod
    def wake_owner(self) -> None: ...

    @abstractmethod
    def start_helper(self, context: contextvars.Context, job: BodyT | Callable[[], None]) -> bool:
        """Have a new thread or task read the body ahead, or call the function. False if there is
        no thread to be had, or the loop is closed."""

    @abstractmethod
    def after_readers_catch_up(self, function: Callable[[], None]) -> None:
        """Call the function once the attempts' readers have seen all that has arrived so far."""
