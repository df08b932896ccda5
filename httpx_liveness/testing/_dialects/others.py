"""Ollama, and Cohere's two versions."""

from __future__ import annotations

import json

from .base import (
    ARGUMENTS,
    CONTENT,
    DONE,
    REASONING,
    TOOL,
    Dialect,
    Document,
    error_message,
    hint_headers,
)


class _InLines(Dialect):
    content_type = "application/x-ndjson"
    comment = b"\n"
    ping = b'{"type": "ping"}\n'

    def frame(self, document: Document) -> bytes:
        return json.dumps(document).encode() + b"\n"

    def split(self, frames: bytes) -> list[bytes]:
        return frames.splitlines(keepends=True)


class Ollama(_InLines):
    """Each line suits both `/api/chat` and `/api/generate`."""

    streams_arguments = False

    def _document(self, text: str, done: bool, thought: str = "", **more: object) -> Document:
        thinking = {"thinking": thought} if thought else {}
        message = {"role": "assistant", **thinking, "content": text, **more}
        reason = {"done_reason": self.finish_reason} if done and self.finish_reason else {}
        return {"model": self.model, "message": message, "response": text, "done": done, **reason}

    def _calls(self) -> list[Document]:
        return [{"id": f"call_{self.number}", "function": {"name": TOOL, "arguments": ARGUMENTS}}]

    def open(self) -> bytes:
        if self.block != "tool_call":
            return b""
        return self.frame(self._document("", False, tool_calls=self._calls()))

    def token(self, text: str) -> bytes:
        if self.block == "reasoning":
            return self.frame(self._document("", False, text))
        return self.frame(self._document(text, False))

    def last(self, text: str) -> bytes:
        return self.frame(self._document("", True))

    def whole(self, text: str) -> Document:
        if self.calls_tool:
            return self._document(text, True, REASONING, tool_calls=self._calls())
        return self._document(text, True)

    def error(self, status: int) -> Document:
        return {"error": error_message(status)}

    def refusal(self, message: str, wait: float | None) -> tuple[Document, dict[str, str]]:
        return {"error": message}, hint_headers(wait)


class _Cohere(Dialect):
    def refusal(self, message: str, wait: float | None) -> tuple[Document, dict[str, str]]:
        return {"message": message}, hint_headers(wait)


class CohereV1(_InLines, _Cohere):
    content_type = "application/stream+json"
    blocks = ("text", "tool_call")

    def _event(self, name: str, /, **fields: object) -> bytes:
        return self.frame({"is_finished": name == "stream-end", "event_type": name, **fields})

    def _call_event(self, **delta: object) -> bytes:
        return self._event("tool-calls-chunk", tool_call_delta={"index": 0, **delta})

    def start(self) -> bytes:
        return self._event("stream-start", generation_id=f"g{self.number}")

    def open(self) -> bytes:
        return self._call_event(name=TOOL) if self.block == "tool_call" else b""

    def token(self, text: str) -> bytes:
        if self.block == "tool_call":
            return self._call_event(parameters=text)
        return self._event("text-generation", text=text)

    def last(self, text: str) -> bytes:
        response = self.whole(text)
        return self._event("stream-end", finish_reason=response["finish_reason"], response=response)

    def whole(self, text: str) -> Document:
        calls = {"tool_calls": [{"name": TOOL, "parameters": ARGUMENTS}]} if self.calls_tool else {}
        return {
            "generation_id": f"g{self.number}",
            "text": text,
            **calls,
            "finish_reason": self.finish_reason or "COMPLETE",
        }

    def error_frame(self, status: int) -> bytes:
        return self._event(
            "stream-end", finish_reason="ERROR", response=self.error_document(status)
        )

    def error_document(self, status: int) -> Document:
        return {"generation_id": f"g{self.number}", "text": "", "finish_reason": "ERROR"}


class CohereV2(_Cohere):
    def _event(self, stage: str, content: Document | None = None) -> bytes:
        is_call = self.block == "tool_call"
        name, field = ("tool-call", "tool_calls") if is_call else ("content", "content")
        delta = {"delta": {"message": {field: content}}} if content else {}
        return self.frame(
            {"type": f"{name}-{stage}", "index": 0 if is_call else self.index, **delta}
        )

    def _kind(self) -> str:
        return "thinking" if self.block == "reasoning" else "text"

    def _call(self, arguments: str) -> Document:
        function = {"name": TOOL, "arguments": arguments}
        return {"id": f"call_{self.number}", "type": "function", "function": function}

    def _reason(self) -> str:
        return self.finish_reason or ("TOOL_CALL" if self.calls_tool else "COMPLETE")

    def _end(self, reason: str) -> bytes:
        return self.frame({"type": "message-end", "delta": {"finish_reason": reason}}) + DONE

    def start(self) -> bytes:
        delta = {"message": {"role": "assistant"}}
        return self.frame({"type": "message-start", "id": f"m{self.number}", "delta": delta})

    def open(self) -> bytes:
        if self.block == "tool_call":
            return self._event("start", self._call(""))
        return self._event("start", {"type": self._kind(), self._kind(): ""})

    def token(self, text: str) -> bytes:
        if self.block == "tool_call":
            return self._event("delta", {"function": {"arguments": text}})
        return self._event("delta", {self._kind(): text})

    def close(self, text: str) -> bytes:
        return self._event("end")

    def last(self, text: str) -> bytes:
        return self._end(self._reason())

    def whole(self, text: str) -> Document:
        message: Document = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        if self.calls_tool:
            message["content"].insert(0, {"type": "thinking", "thinking": REASONING})
            message["tool_calls"] = [self._call(CONTENT["tool_call"])]
        return {"id": f"m{self.number}", "finish_reason": self._reason(), "message": message}

    def error_frame(self, status: int) -> bytes:
        return self._end("ERROR")

    def error_document(self, status: int) -> Document:
        return {"id": f"m{self.number}", "finish_reason": "ERROR", "message": {"role": "assistant"}}
