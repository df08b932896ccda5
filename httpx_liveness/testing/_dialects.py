"""The least that each provider's SDK accepts as an answer, streamed or whole."""

from __future__ import annotations

import itertools
import json
from abc import ABC, abstractmethod
from typing import Any

Document = dict[str, Any]


class Dialect(ABC):
    content_type = "text/event-stream"
    comment = b": keep-alive\n\n"
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self, model: str) -> None:
        self.model = model

    def frame(self, document: Document) -> bytes:
        name = f"event: {document['type']}\n" if "type" in document else ""
        return f"{name}data: {json.dumps(document)}\n\n".encode()

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def token(self, text: str) -> bytes: ...

    @abstractmethod
    def ending(self, text: str) -> bytes: ...

    @abstractmethod
    def whole(self, text: str) -> Document: ...


class Chat(Dialect):
    def _document(self, kind: str, **choice: object) -> Document:
        choices = [{"index": 0, "finish_reason": None, **choice}]
        return {"id": "c1", "object": kind, "created": 1, "model": self.model, "choices": choices}

    def _chunk(self, **choice: object) -> bytes:
        return self.frame(self._document("chat.completion.chunk", **choice))

    def opening(self) -> bytes:
        return self._chunk(delta={"role": "assistant", "content": ""})

    def token(self, text: str) -> bytes:
        return self._chunk(delta={"content": text})

    def ending(self, text: str) -> bytes:
        return self._chunk(delta={}, finish_reason="stop") + b"data: [DONE]\n\n"

    def whole(self, text: str) -> Document:
        message = {"role": "assistant", "content": text}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        document = self._document("chat.completion", message=message, finish_reason="stop")
        return {**document, "usage": usage}


class Completions(Chat):
    def opening(self) -> bytes:
        return b""

    def token(self, text: str) -> bytes:
        return self.frame(self._document("text_completion", text=text))

    def ending(self, text: str) -> bytes:
        return self.frame(self.whole("")) + b"data: [DONE]\n\n"

    def whole(self, text: str) -> Document:
        return self._document("text_completion", text=text, finish_reason="stop")


class Responses(Dialect):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._numbers = itertools.count()

    def _event(self, name: str, **fields: object) -> bytes:
        number = next(self._numbers)
        return self.frame({"type": f"response.{name}", "sequence_number": number, **fields})

    def _part_event(self, name: str, **fields: object) -> bytes:
        return self._event(name, item_id="m1", output_index=0, content_index=0, **fields)

    def opening(self) -> bytes:
        response = self.whole("")
        item = response["output"][0]
        return (
            self._event("created", response={**response, "status": "in_progress", "output": []})
            + self._event("output_item.added", output_index=0, item={**item, "content": []})
            + self._part_event("content_part.added", part=item["content"][0])
        )

    def token(self, text: str) -> bytes:
        return self._part_event("output_text.delta", delta=text, logprobs=[])

    def ending(self, text: str) -> bytes:
        return self._event("completed", response=self.whole(text))

    def whole(self, text: str) -> Document:
        done = {"status": "completed"}
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"id": "m1", "type": "message", "role": "assistant", "content": content, **done}
        head = {"id": "r1", "object": "response", "created_at": 1, "model": self.model, **done}
        tools = {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
        return {**head, **tools, "output": [item]}


class Messages(Dialect):
    def opening(self) -> bytes:
        message: Document = {**self.whole(""), "content": [], "stop_reason": None}
        block = {"index": 0, "content_block": {"type": "text", "text": ""}}
        start = self.frame({"type": "message_start", "message": message})
        return start + self.frame({"type": "content_block_start", **block})

    def token(self, text: str) -> bytes:
        delta = {"type": "text_delta", "text": text}
        return self.frame({"type": "content_block_delta", "index": 0, "delta": delta})

    def ending(self, text: str) -> bytes:
        stop = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
        return (
            self.frame({"type": "content_block_stop", "index": 0})
            + self.frame({"type": "message_delta", **stop})
            + self.frame({"type": "message_stop"})
        )

    def whole(self, text: str) -> Document:
        head = {"id": "m1", "type": "message", "role": "assistant", "model": self.model}
        tail = {"stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}}
        return {**head, "content": [{"type": "text", "text": text}], **tail}


class Gemini(Dialect):
    def _candidate(self, text: str, **fields: object) -> Document:
        content = {"role": "model", "parts": [{"text": text}]}
        return {"candidates": [{"index": 0, "content": content, **fields}]}

    def token(self, text: str) -> bytes:
        return self.frame(self._candidate(text))

    def ending(self, text: str) -> bytes:
        return self.frame(self.whole(""))

    def whole(self, text: str) -> Document:
        return self._candidate(text, finishReason="STOP")


class Ollama(Dialect):
    """Each line suits both `/api/chat` and `/api/generate`."""

    content_type = "application/x-ndjson"
    comment = b"\n"
    ping = b'{"type": "ping"}\n'

    def frame(self, document: Document) -> bytes:
        return json.dumps(document).encode() + b"\n"

    def token(self, text: str) -> bytes:
        return self.frame({**self.whole(text), "done": False})

    def ending(self, text: str) -> bytes:
        return self.frame(self.whole(""))

    def whole(self, text: str) -> Document:
        message = {"role": "assistant", "content": text}
        return {"model": self.model, "message": message, "response": text, "done": True}


_BY_SUFFIX: dict[str, type[Dialect]] = {
    "/chat/completions": Chat,
    "/completions": Completions,
    "/responses": Responses,
    "/messages": Messages,
    "generatecontent": Gemini,
    "/api/chat": Ollama,
    "/api/generate": Ollama,
}


def for_request(target: str, body: bytes) -> tuple[Dialect, bool]:
    """The dialect that the path asks for, and whether the request asks for a stream."""
    try:
        document = dict(json.loads(body))
    except (TypeError, ValueError):
        document = {"stream": True}
    path = target.partition("?")[0].rstrip("/").lower()
    kind = next((kind for suffix, kind in _BY_SUFFIX.items() if path.endswith(suffix)), Chat)
    streams = document.get("stream", kind is Ollama or path.endswith("streamgeneratecontent"))
    return kind(str(document.get("model", "model"))), bool(streams)
