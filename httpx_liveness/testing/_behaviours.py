"""What the provider can do with a request. docs/testing.md describes each."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from ._dialects import Dialect
from ._server import Peer

ANSWER = "A hung call ends, and a healthy call is left alone."
_TOKENS = re.findall(r"\s*\S+", ANSWER)
_JSON = "application/json"


@dataclass
class Reply:
    peer: Peer
    dialect: Dialect
    streams: bool
    interval: float

    def start_stream(self) -> None:
        self.peer.start(self.dialect.content_type)

    def answer(self, pause: float = 0.0) -> None:
        self.start_stream()
        self.peer.send(self.dialect.opening())
        for token in _TOKENS:
            self.peer.pause(pause)
            self.peer.send(self.dialect.token(token))
        self.peer.send(self.dialect.ending(ANSWER))

    def repeat(self, beat: Callable[[], bytes]) -> None:
        while True:
            self.peer.send(beat())
            self.peer.pause(self.interval)


def healthy(reply: Reply) -> None:
    if reply.streams:
        reply.answer()
        reply.peer.finish()
    else:
        reply.peer.respond(_JSON, json.dumps(reply.dialect.whole(ANSWER)).encode())


def slow(reply: Reply) -> None:
    if reply.streams:
        reply.answer(reply.interval)
        reply.peer.finish()
    else:
        reply.peer.pause(reply.interval * len(_TOKENS))
        healthy(reply)


def left_open(reply: Reply) -> None:
    reply.answer()
    reply.peer.pause()


def silence(reply: Reply) -> None:
    reply.peer.pause()


def silence_midway(reply: Reply) -> None:
    reply.start_stream()
    reply.peer.send(reply.dialect.opening() + reply.dialect.token(_TOKENS[0]))
    reply.peer.pause()


def comment_pings(reply: Reply) -> None:
    reply.start_stream()
    reply.repeat(lambda: reply.dialect.comment)


def ping_events(reply: Reply) -> None:
    reply.start_stream()
    reply.repeat(lambda: reply.dialect.ping)


def empty_deltas(reply: Reply) -> None:
    reply.start_stream()
    reply.peer.send(reply.dialect.opening())
    reply.repeat(lambda: reply.dialect.token(""))


def endless_drip(reply: Reply) -> None:
    reply.start_stream()
    reply.peer.send(reply.dialect.opening())
    reply.repeat(lambda: reply.dialect.token(" and"))


def padded_json(reply: Reply) -> None:
    reply.peer.start(_JSON)
    reply.repeat(lambda: b"\n         \n")


def disconnect(reply: Reply) -> None:
    reply.peer.hang_up()


def overloaded(reply: Reply) -> None:
    reply.peer.respond(_JSON, b'{"error": {"type": "overloaded", "message": "Overloaded"}}', 503)


BY_NAME: dict[str, Callable[[Reply], None]] = {
    **{
        behaviour.__name__: behaviour
        for behaviour in (
            *(healthy, slow, left_open, silence, silence_midway, comment_pings, ping_events),
            *(empty_deltas, endless_drip, padded_json, disconnect, overloaded),
        )
    },
    "unreachable": silence,  # The provider also stops answering probes.
}
BEHAVIOURS = tuple(BY_NAME)
