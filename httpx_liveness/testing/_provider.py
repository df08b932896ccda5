"""Picks a behaviour for each request, and plays it."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Callable, Iterable
from functools import partial

from .._runtime.clock import awake
from . import _dialects
from ._behaviours import BEHAVIOURS, BY_NAME, Reply
from ._fault import Fault
from ._rate_limit import Limiter, RateLimit
from ._script import Script
from ._server import Peer, SeenRequest, Server

Behaviour = str | Fault | Script


class FaultyProvider(Server):
    """A context manager. Inside it, point a client at `url`.

    Args:
        behaviours: One for each request: a name from `BEHAVIOURS`, a `Fault` or a `Script`. The
            last repeats. Or a function that is given each request, one at a time, and picks one.
        limit: Requests beyond it get a 429, and use up no behaviour.
        interval: Seconds between two pings, or two slow tokens.
        lifetime: After this many seconds it drops every connection and stops, so that a test
            fails instead of hanging.
        tls: A server-side context, to serve HTTPS.
    """

    def __init__(
        self,
        behaviours: Iterable[Behaviour] | Behaviour | Callable[[SeenRequest], Behaviour] = (
            "healthy",
        ),
        *,
        limit: RateLimit | None = None,
        interval: float = 0.05,
        lifetime: float = 30.0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(self._answer, lifetime=lifetime, tls=tls)
        self._choose: Callable[[SeenRequest], Behaviour]
        if isinstance(behaviours, Behaviour):
            self._choose = _in_turn([behaviours])
        else:
            self._choose = behaviours if callable(behaviours) else _in_turn(list(behaviours))
        self._interval = interval
        self._limiter = Limiter(limit) if limit else None
        self._in_flight: set[Peer] = set()
        self._order = threading.Lock()
        self._is_reachable = True
        self.requests: list[SeenRequest] = []
        self.refused: list[SeenRequest] = []
        """Those of `requests` that were beyond the `limit`."""
        self.probes: list[SeenRequest] = []
        """The `HEAD /` requests. They use up no behaviour."""

    def _answer(self, peer: Peer) -> None:
        request, body = peer.request, peer.read_body()
        if (request.method, request.target) == ("HEAD", "/"):
            self.probes.append(request)
            peer.respond("text/plain", b"") if self._is_reachable else peer.pause()
            return
        with self._order:
            play = self._admit(peer)
            self.requests.append(request)
            number = len(self.requests)
        dialect, streams = _dialects.for_request(request.target, body, number)
        leave = partial(self._in_flight.discard, peer)
        try:
            play(Reply(peer, dialect, streams, self._interval, leave))
        finally:
            leave()

    def _admit(self, peer: Peer) -> Callable[[Reply], None]:
        """What to play for this request: a refusal, or else the next behaviour."""
        request, limiter = peer.request, self._limiter
        if limiter and (refusal := limiter.check(request.body, len(self._in_flight), awake())):
            self.refused.append(request)
            return lambda reply: reply.refuse(refusal.message, refusal.wait)
        behaviour = _checked(self._choose(request))
        self._is_reachable = behaviour != "unreachable"
        self._in_flight.add(peer)
        return BY_NAME[behaviour] if isinstance(behaviour, str) else behaviour


def _in_turn(behaviours: list[Behaviour]) -> Callable[[SeenRequest], Behaviour]:
    for behaviour in behaviours or [""]:
        _checked(behaviour)
    remaining = iter(behaviours)
    return lambda request: next(remaining, behaviours[-1])


def _checked(behaviour: Behaviour) -> Behaviour:
    if not isinstance(behaviour, Fault | Script) and behaviour not in BEHAVIOURS:
        raise ValueError(f"unknown behaviour {behaviour!r}; there are {', '.join(BEHAVIOURS)}")
    return behaviour
