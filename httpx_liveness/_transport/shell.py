"""What the sync and the async shell share: the way from a request to its response, less the I/O."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._core import verdicts
from .exchange import Exchange
from .recovery import BodyT, Recovery, Shell

if TYPE_CHECKING:
    import httpx


class ShellBase(Shell[BodyT]):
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
