"""Serves a list of behaviours, one a request."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterable

from . import _dialects
from ._behaviours import BEHAVIOURS, BY_NAME, Reply
from ._script import Script
from ._server import Peer, SeenRequest, Server


class FaultyProvider(Server):
    """A context manager. Inside it, point a client at `url`.

    Args:
        behaviours: One for each request: a name from `BEHAVIOURS`, or a `Script`. The last repeats.
        interval: Seconds between two pings, or two slow tokens.
        lifetime: After this many seconds it drops every connection and stops, so that a test
            fails instead of hanging.
        tls: A server-side context, to serve HTTPS.
    """

    def __init__(
        self,
        behaviours: Iterable[str | Script] | Script = ("healthy",),
        *,
        interval: float = 0.05,
        lifetime: float = 30.0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(self._answer, lifetime=lifetime, tls=tls)
        self._behaviours = (
            [behaviours] if isinstance(behaviours, str | Script) else list(behaviours)
        )
        for name in self._behaviours or [""]:
            if not isinstance(name, Script) and name not in BEHAVIOURS:
                raise ValueError(f"unknown behaviour {name!r}; there are {', '.join(BEHAVIOURS)}")
        self._interval = interval
        self._order = threading.Lock()
        self._is_reachable = True
        self.requests: list[SeenRequest] = []
        self.probes: list[SeenRequest] = []
        """The `HEAD /` requests. They use up no behaviour."""

    def _answer(self, peer: Peer) -> None:
        request, body = peer.request, peer.read_body()
        if (request.method, request.target) == ("HEAD", "/"):
            self.probes.append(request)
            peer.respond("text/plain", b"") if self._is_reachable else peer.pause()
            return
        with self._order:
            behaviour = self._behaviours[min(len(self.requests), len(self._behaviours) - 1)]
            self._is_reachable = behaviour != "unreachable"
            self.requests.append(request)
        play = BY_NAME[behaviour] if isinstance(behaviour, str) else behaviour
        play(Reply(peer, *_dialects.for_request(request.target, body), self._interval))
