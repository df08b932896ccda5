"""What the provider says, and the steps in which any dialect says it."""

from __future__ import annotations

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

Document = dict[str, Any]
Block = Literal["reasoning", "text", "tool_call"]

ANSWER = "A hung call ends, and a healthy call is left alone."
REASONING = "The user wants a forecast, so I need a tool."
TOOL = "get_weather"
ARGUMENTS = {"city": "Paris", "unit": "celsius"}
CONTENT: dict[Block, str] = {
    "reasoning": REASONING,
    "text": ANSWER,
    "tool_call": json.dumps(ARGUMENTS),
}
SIGNATURE = "c2lnbmVk"
DONE = b"data: [DONE]\n\n"


def tokens(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


class Dialect(ABC):
    """Writes one answer's frames, on its connection's thread.

    A stream is `start`; then `open`, some `token`s and `close` for each block; then `finish` and
    `last`. A step gives any number of frames, joined. Until a block is opened, tokens are text.
    """

    content_type = "text/event-stream"
    comment = b": keep-alive\n\n"
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'
    blocks: tuple[Block, ...] = ("reasoning", "text", "tool_call")
    streams_arguments = True
    """If not, the frame that opens a tool call has all of it, and later tokens are text."""

    def __init__(self, model: str, number: int = 1) -> None:
        self.model = model
        self.number = number
        """Of the request. Every id ends in it, so that a test can tell attempts apart."""
        self.calls_tool = False
        """Whether the answer has reasoning before its text, and a tool call after it."""
        self.finish_reason: str | None = None
        """Given in place of the reason with which a whole answer ends."""
        self.block: Block = "text"
        self.index = 0

    def frame(self, document: Document) -> bytes:
        name = f"event: {document['type']}\n" if "type" in document else ""
        return f"{name}data: {json.dumps(document)}\n\n".encode()

    def split(self, frames: bytes) -> list[bytes]:
        return [frame + b"\n\n" for frame in frames.split(b"\n\n")[:-1]]

    def start(self) -> bytes:
        return b""

    def open(self) -> bytes:
        return b""

    @abstractmethod
    def token(self, text: str) -> bytes: ...

    def close(self, text: str) -> bytes:
        return b""

    def finish(self) -> bytes:
        """Says why the model stopped, where the last frame does not."""
        return b""

    def last(self, text: str) -> bytes:
        return b""

    @abstractmethod
    def whole(self, text: str) -> Document: ...

    def error(self, status: int) -> Document:
        """The body of a response with this status."""
        return {"error": {"code": status, "message": error_message(status)}}

    def error_frame(self, status: int) -> bytes:
        """The same failure, in a stream whose 200 has already been sent."""
        return self.frame(self.error(status))

    def error_document(self, status: int) -> Document:
        """The same failure, behind the 200 of a call that is not streamed."""
        return self.error(status)

    def refusal(self, message: str, wait: float | None) -> tuple[Document, dict[str, str]]:
        """The body and the headers of a 429, which may say how many seconds to wait."""
        document = self.error(429)
        return {**document, "error": {**document["error"], "message": message}}, hint_headers(wait)

    def opening(self) -> bytes:
        return self.start() + self.open()

    def ending(self, text: str) -> bytes:
        return self.close(text) + self.finish() + self.last(text)

    def tool_turn(self, until: Block | None = None) -> Iterator[bytes]:
        """Reasoning, text and a tool call; or as much as leads to the middle of the block `until`.

        If the dialect has no such block, this stops where it would have been.
        """
        yield self.start()
        for block, content in CONTENT.items():
            if block in self.blocks:
                self.block, self.index = block, self.blocks.index(block)
                yield self.open()
                parts = tokens(content) if block != "tool_call" or self.streams_arguments else []
                yield from map(self.token, parts[: len(parts) // 2] if block == until else parts)
                if block != until:
                    yield self.close(content)
            if block == until:
                return
        yield self.finish() + self.last(ANSWER)


def hint_headers(wait: float | None) -> dict[str, str]:
    """`Retry-After` has whole seconds, so OpenAI's and Anthropic's SDKs read the other first."""
    if wait is None:
        return {}
    return {"Retry-After": str(math.ceil(wait)), "Retry-After-Ms": str(math.ceil(wait * 1000))}


def error_message(status: int) -> str:
    return f"A simulated failure ({status})"
