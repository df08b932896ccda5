"""Bedrock's Converse and InvokeModel, in AWS's binary event stream."""

from __future__ import annotations

import base64
import itertools
import json
import struct
import zlib

from .anthropic import Messages
from .base import ARGUMENTS, REASONING, TOOL, Dialect, Document, error_message, hint_headers

_EXCEPTIONS = {
    408: "modelTimeout",
    429: "throttling",
    503: "serviceUnavailable",
    504: "modelTimeout",
    529: "serviceUnavailable",
}


def binary_message(name: str, document: Document) -> bytes:
    """In AWS's event stream. Its exceptions are told from its events by their names."""
    kind = "exception" if name.endswith("Exception") else "event"
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        b"%c%b\x07%b%b" % (len(key), key.encode(), struct.pack(">H", len(value)), value.encode())
        for key, value in fields.items()
    )
    payload = json.dumps(document).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class _Binary(Dialect):
    """The format has no comments. SDKs skip events whose names they do not know."""

    content_type = "application/vnd.amazon.eventstream"
    comment = binary_message("keepAlive", {})
    ping = binary_message("ping", {"type": "ping"})

    def split(self, frames: bytes) -> list[bytes]:
        messages = []
        while frames:
            (length,) = struct.unpack_from(">I", frames)
            messages.append(frames[:length])
            frames = frames[length:]
        return messages

    def error_frame(self, status: int) -> bytes:
        name = _EXCEPTIONS.get(status, "internalServer" if status >= 500 else "validation")
        return binary_message(f"{name}Exception", {"message": error_message(status)})

    def refusal(self, message: str, wait: float | None) -> tuple[Document, dict[str, str]]:
        return {"message": message}, {"X-Amzn-ErrorType": "ThrottlingException"} | hint_headers(
            wait
        )


class Converse(_Binary):
    def frame(self, document: Document) -> bytes:
        """Each event stands under its name, as boto3 shows it."""
        return b"".join(itertools.starmap(binary_message, document.items()))

    def _event(self, name: str, /, **fields: object) -> bytes:
        return binary_message(f"contentBlock{name}", {"contentBlockIndex": self.index, **fields})

    def _call(self, **fields: object) -> Document:
        return {"toolUse": {"toolUseId": f"call_{self.number}", "name": TOOL, **fields}}

    def _reason(self) -> Document:
        return {"stopReason": self.finish_reason or ("tool_use" if self.calls_tool else "end_turn")}

    def start(self) -> bytes:
        return self.frame({"messageStart": {"role": "assistant"}})

    def open(self) -> bytes:
        return self._event("Start", start=self._call()) if self.block == "tool_call" else b""

    def token(self, text: str) -> bytes:
        deltas = {
            "reasoning": {"reasoningContent": {"text": text}},
            "text": {"text": text},
            "tool_call": {"toolUse": {"input": text}},
        }
        return self._event("Delta", delta=deltas[self.block])

    def close(self, text: str) -> bytes:
        return self._event("Stop")

    def finish(self) -> bytes:
        return self.frame({"messageStop": self._reason()})

    def last(self, text: str) -> bytes:
        return self.frame({"metadata": self._metadata()})

    def _metadata(self) -> Document:
        usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
        return {"usage": usage, "metrics": {"latencyMs": 1}}

    def whole(self, text: str) -> Document:
        content: list[Document] = [{"text": text}]
        if self.calls_tool:
            reasoning = {"reasoningContent": {"reasoningText": {"text": REASONING}}}
            content = [reasoning, *content, self._call(input=ARGUMENTS)]
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, **self._reason(), **self._metadata()}


def _wrapped(document: Document) -> bytes:
    encoded = base64.b64encode(json.dumps(document).encode()).decode()
    return binary_message("chunk", {"bytes": encoded})


class Invoke(_Binary, Messages):
    """Anthropic's frames, wrapped in Bedrock's."""

    ping = _wrapped({"type": "ping"})

    def frame(self, document: Document) -> bytes:
        return _wrapped(document)
