"""What the provider can do with a request. docs/testing.md describes each."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ._dialects.base import ANSWER, Dialect, Document, tokens
from ._server import Peer

JSON = "application/json"
_TOKENS = tokens(ANSWER)
_LOOP_BURST = 100  # Tokens an interval, so that the defaults find either loop within four.
PHRASE = (" Let me check that once more,", " since I want to be quite sure", " of the answer.")


@dataclass
class Reply:
    """What a behaviour needs in order to answer one request."""

    peer: Peer
    dialect: Dialect
    streams: bool
    interval: float
    leave: Callable[[], None] = lambda: None
    """Takes the call out of those in flight. It is called before an answer's last bytes are sent,
    or a client that keeps to the limit could have its next call refused."""

    def start(self, content_type: str, status: int = 200, headers: Mapping[str, str] = {}) -> None:
        request_id = f"req_{self.dialect.number}"  # OpenAI's SDK and Anthropic's each read one.
        ids = {"X-Request-Id": request_id, "Request-Id": request_id}
        self.peer.start(content_type, status, {**ids, **headers})

    def document(
        self, document: Document, status: int = 200, headers: Mapping[str, str] = {}
    ) -> None:
        body = json.dumps(document).encode()
        self.leave()
        self.start(JSON, status, {"Content-Length": str(len(body)), **headers})
        self.peer.send(body)

    def refuse(self, message: str, wait: float | None) -> None:
        document, headers = self.dialect.refusal(message, wait)
        self.document(document, 429, headers)

    def start_stream(self) -> None:
        self.start(self.dialect.content_type)

    def send(self, frames: bytes) -> None:
        """Each frame goes in a chunk of its own, as providers send them."""
        for frame in self.dialect.split(frames):
            self.peer.send(frame)

    def open_answer(self) -> None:
        self.start_stream()
        self.send(self.dialect.opening())

    def answer(self, pause: float = 0.0, *, thinking: float = 0.0) -> None:
        self.open_answer()
        self.peer.pause(thinking)
        for token in _TOKENS:
            self.peer.pause(pause)
            self.send(self.dialect.token(token))
        self.leave()
        self.send(self.dialect.ending(ANSWER))

    def repeat(self, beat: Callable[[], bytes]) -> None:
        while True:
            self.peer.send(beat())
            self.peer.pause(self.interval)

    def loop(self, phrase: Sequence[str] = ("\n",)) -> None:
        frames = map(self.dialect.token, itertools.cycle(phrase))
        self.repeat(lambda: b"".join(itertools.islice(frames, _LOOP_BURST)))


def healthy(reply: Reply) -> None:
    if reply.streams:
        reply.answer()
        reply.peer.finish()
    else:
        reply.document(reply.dialect.whole(ANSWER))


def tool_call(reply: Reply) -> None:
    reply.dialect.calls_tool = "tool_call" in reply.dialect.blocks
    if reply.streams:
        reply.start_stream()
        *steps, last = reply.dialect.tool_turn()
        reply.send(b"".join(steps))
        reply.leave()
        reply.send(last)
        reply.peer.finish()
    else:
        reply.document(reply.dialect.whole(ANSWER))


def slow(reply: Reply) -> None:
    if reply.streams:
        reply.answer(reply.interval)
        reply.peer.finish()
    else:
        reply.peer.pause(reply.interval * len(_TOKENS))
        healthy(reply)


def slow_start(reply: Reply) -> None:
    if reply.streams:
        reply.answer(thinking=reply.interval * len(_TOKENS))
        reply.peer.finish()
    else:
        slow(reply)


def truncated(reply: Reply) -> None:
    reply.open_answer()
    for token in _TOKENS[: len(_TOKENS) // 2]:
        reply.peer.send(reply.dialect.token(token))
    reply.peer.finish()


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
    reply.open_answer()
    reply.repeat(lambda: reply.dialect.token(""))


def endless_drip(reply: Reply) -> None:
    reply.open_answer()
    words = itertools.cycle((" and", " so", " on"))
    reply.repeat(lambda: reply.dialect.token(next(words)))


def looping(reply: Reply) -> None:
    reply.open_answer()
    reply.peer.send(reply.dialect.token(_TOKENS[0]))
    reply.loop()


def looping_phrase(reply: Reply) -> None:
    reply.open_answer()
    reply.loop(PHRASE)


def padded_json(reply: Reply) -> None:
    reply.start(JSON)
    reply.repeat(lambda: b"\n         \n")


def disconnect(reply: Reply) -> None:
    reply.peer.hang_up()


def overloaded(reply: Reply) -> None:
    reply.document({"error": {"type": "overloaded", "message": "Overloaded"}}, 503)


BY_NAME: dict[str, Callable[[Reply], None]] = {
    **{
        behaviour.__name__: behaviour
        for behaviour in (
            *(healthy, slow, slow_start, truncated, left_open, silence, silence_midway),
            *(comment_pings, ping_events, empty_deltas, endless_drip, looping, padded_json),
            *(disconnect, overloaded, tool_call, looping_phrase),
        )
    },
    "unreachable": silence,  # The provider also stops answering probes.
}
BEHAVIOURS = tuple(BY_NAME)
