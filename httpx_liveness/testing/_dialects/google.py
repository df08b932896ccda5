"""Gemini's `generateContent` and interactions."""

from __future__ import annotations

import math

from .base import ARGUMENTS, DONE, REASONING, TOOL, Dialect, Document, error_message

_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"
_STATUSES = {
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    529: "UNAVAILABLE",
}


def _status_name(status: int) -> str:
    return _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")


class Gemini(Dialect):
    streams_arguments = False

    def _candidate(self, *parts: Document, **fields: object) -> Document:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return {"responseId": f"g{self.number}", "candidates": [candidate]}

    def _call(self) -> Document:
        return {"functionCall": {"id": f"call_{self.number}", "name": TOOL, "args": ARGUMENTS}}

    def open(self) -> bytes:
        return self.frame(self._candidate(self._call())) if self.block == "tool_call" else b""

    def token(self, text: str) -> bytes:
        thought = {"thought": True} if self.block == "reasoning" else {}
        return self.frame(self._candidate({"text": text, **thought}))

    def finish(self) -> bytes:
        return self.frame(self._candidate({"text": ""}, finishReason=self.finish_reason or "STOP"))

    def whole(self, text: str) -> Document:
        parts: list[Document] = [{"text": text}]
        if self.calls_tool:
            parts = [{"text": REASONING, "thought": True}, *parts, self._call()]
        return self._candidate(*parts, finishReason=self.finish_reason or "STOP")

    def error(self, status: int) -> Document:
        return {"error": {**super().error(status)["error"], "status": _status_name(status)}}

    def refusal(self, message: str, wait: float | None) -> tuple[Document, dict[str, str]]:
        """The hint is in the body alone."""
        document, _ = super().refusal(message, None)
        if wait is not None:
            delay = f"{math.ceil(wait * 1000) / 1000}s"
            document["error"]["details"] = [{"@type": _RETRY_INFO, "retryDelay": delay}]
        return document, {}


class Interactions(Dialect):
    def _event(self, name: str, /, **fields: object) -> bytes:
        return f"event: {name}\n".encode() + self.frame({"event_type": name, **fields})

    def _interaction(self, status: str | None = None) -> Document:
        status = status or self.finish_reason
        status = status or ("requires_action" if self.calls_tool else "completed")
        return {"id": f"i{self.number}", "model": self.model, "status": status}

    def _call(self, arguments: Document) -> Document:
        call = {"id": f"call_{self.number}", "name": TOOL, "arguments": arguments}
        return {"type": "function_call", **call}

    def start(self) -> bytes:
        return self._event("interaction.created", interaction=self._interaction("in_progress"))

    def open(self) -> bytes:
        steps = {
            "reasoning": {"type": "thought"},
            "text": {"type": "model_output"},
            "tool_call": self._call({}),
        }
        return self._event("step.start", index=self.index, step=steps[self.block])

    def token(self, text: str) -> bytes:
        deltas = {
            "reasoning": {"type": "thought_summary", "content": {"type": "text", "text": text}},
            "text": {"type": "text", "text": text},
            "tool_call": {"type": "arguments_delta", "arguments": text},
        }
        return self._event("step.delta", index=self.index, delta=deltas[self.block])

    def close(self, text: str) -> bytes:
        return self._event("step.stop", index=self.index)

    def finish(self) -> bytes:
        return self._event("interaction.completed", interaction=self._interaction())

    def last(self, text: str) -> bytes:
        return b"event: done\n" + DONE

    def whole(self, text: str) -> Document:
        steps: list[Document] = [
            {"type": "model_output", "content": [{"type": "text", "text": text}]}
        ]
        if self.calls_tool:
            thought = {"type": "thought", "summary": [{"type": "text", "text": REASONING}]}
            steps = [thought, *steps, self._call(ARGUMENTS)]
        return {**self._interaction(), "steps": steps}

    def error_frame(self, status: int) -> bytes:
        error = {"code": _status_name(status), "message": error_message(status)}
        return self._event("error", error=error)
