"""Anthropic's Messages."""

from __future__ import annotations

from .base import ARGUMENTS, REASONING, SIGNATURE, TOOL, Dialect, Document, error_message

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool_call": ("input_json_delta", "partial_json"),
}
_ERRORS = {
    408: "timeout_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Dialect):
    def _event(self, name: str, /, **fields: object) -> bytes:
        return self.frame({"type": f"content_block_{name}", "index": self.index, **fields})

    def _call(self, arguments: Document) -> Document:
        return {"type": "tool_use", "id": f"call_{self.number}", "name": TOOL, "input": arguments}

    def _reason(self) -> str:
        return self.finish_reason or ("tool_use" if self.calls_tool else "end_turn")

    def start(self) -> bytes:
        message: Document = {**self.whole(""), "content": [], "stop_reason": None}
        return self.frame({"type": "message_start", "message": message})

    def open(self) -> bytes:
        empty = {
            "reasoning": {"type": "thinking", "thinking": "", "signature": ""},
            "text": {"type": "text", "text": ""},
            "tool_call": self._call({}),
        }
        return self._event("start", content_block=empty[self.block])

    def token(self, text: str) -> bytes:
        kind, field = _DELTAS[self.block]
        return self._event("delta", delta={"type": kind, field: text})

    def close(self, text: str) -> bytes:
        signature = self._event("delta", delta={"type": "signature_delta", "signature": SIGNATURE})
        return (signature if self.block == "reasoning" else b"") + self._event("stop")

    def finish(self) -> bytes:
        stop = {"delta": {"stop_reason": self._reason()}, "usage": {"output_tokens": 1}}
        return self.frame({"type": "message_delta", **stop})

    def last(self, text: str) -> bytes:
        return self.frame({"type": "message_stop"})

    def whole(self, text: str) -> Document:
        content: list[Document] = [{"type": "text", "text": text}]
        if self.calls_tool:
            thinking = {"type": "thinking", "thinking": REASONING, "signature": SIGNATURE}
            content = [thinking, *content, self._call(ARGUMENTS)]
        head = {"id": f"m{self.number}", "type": "message", "role": "assistant"}
        tail = {"stop_reason": self._reason(), "usage": {"input_tokens": 1, "output_tokens": 1}}
        return {**head, "model": self.model, "content": content, **tail}

    def error(self, status: int) -> Document:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error_message(status)}}
