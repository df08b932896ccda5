"""The least that each provider's SDK accepts as an answer, streamed or whole."""

from __future__ import annotations

import base64
import itertools
import json
import struct
import zlib
from abc import ABC, abstractmethod
from typing import Any

Document = dict[str, Any]
_DONE = b"data: [DONE]\n\n"


class Dialect(ABC):
    """Writes one answer's frames, on its connection's thread."""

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

    def finish(self) -> bytes:
        """Says why the model stopped, where the last frame does not."""
        return b""

    def last(self, text: str) -> bytes:
        return b""

    def ending(self, text: str) -> bytes:
        return self.finish() + self.last(text)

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

    def finish(self) -> bytes:
        return self._chunk(delta={}, finish_reason="stop")

    def last(self, text: str) -> bytes:
        return _DONE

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

    def finish(self) -> bytes:
        return self.frame(self.whole(""))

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

    def last(self, text: str) -> bytes:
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

    def finish(self) -> bytes:
        stop = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
        block_stop = self.frame({"type": "content_block_stop", "index": 0})
        return block_stop + self.frame({"type": "message_delta", **stop})

    def last(self, text: str) -> bytes:
        return self.frame({"type": "message_stop"})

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

    def finish(self) -> bytes:
        return self.frame(self.whole(""))

    def whole(self, text: str) -> Document:
        return self._candidate(text, finishReason="STOP")


class Interactions(Dialect):
    def _event(self, name: str, **fields: object) -> bytes:
        return f"event: {name}\n".encode() + self.frame({"event_type": name, **fields})

    def opening(self) -> bytes:
        interaction = {"id": "i1", "model": self.model, "status": "in_progress"}
        created = self._event("interaction.created", interaction=interaction)
        return created + self._event("step.start", index=0, step={"type": "model_output"})

    def token(self, text: str) -> bytes:
        return self._event("step.delta", index=0, delta={"type": "text", "text": text})

    def finish(self) -> bytes:
        interaction = {"id": "i1", "model": self.model, "status": "completed"}
        stop = self._event("step.stop", index=0)
        return stop + self._event("interaction.completed", interaction=interaction)

    def last(self, text: str) -> bytes:
        return b"event: done\n" + _DONE

    def whole(self, text: str) -> Document:
        steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
        return {"id": "i1", "model": self.model, "status": "completed", "steps": steps}


class _InLines(Dialect):
    content_type = "application/x-ndjson"
    comment = b"\n"
    ping = b'{"type": "ping"}\n'

    def frame(self, document: Document) -> bytes:
        return json.dumps(document).encode() + b"\n"


class Ollama(_InLines):
    """Each line suits both `/api/chat` and `/api/generate`."""

    def token(self, text: str) -> bytes:
        return self.frame({**self.whole(text), "done": False})

    def last(self, text: str) -> bytes:
        return self.frame(self.whole(""))

    def whole(self, text: str) -> Document:
        message = {"role": "assistant", "content": text}
        return {"model": self.model, "message": message, "response": text, "done": True}


class CohereV1(_InLines):
    content_type = "application/stream+json"

    def _event(self, name: str, **fields: object) -> bytes:
        return self.frame({"is_finished": name == "stream-end", "event_type": name, **fields})

    def opening(self) -> bytes:
        return self._event("stream-start", generation_id="g1")

    def token(self, text: str) -> bytes:
        return self._event("text-generation", text=text)

    def last(self, text: str) -> bytes:
        return self._event("stream-end", finish_reason="COMPLETE", response=self.whole(text))

    def whole(self, text: str) -> Document:
        return {"generation_id": "g1", "text": text, "finish_reason": "COMPLETE"}


class CohereV2(Dialect):
    def _content(self, name: str, **content: object) -> bytes:
        return self.frame({"type": name, "index": 0, "delta": {"message": {"content": content}}})

    def opening(self) -> bytes:
        delta = {"message": {"role": "assistant"}}
        start = self.frame({"type": "message-start", "id": "m1", "delta": delta})
        return start + self._content("content-start", type="text", text="")

    def token(self, text: str) -> bytes:
        return self._content("content-delta", text=text)

    def last(self, text: str) -> bytes:
        end = self.frame({"type": "message-end", "delta": {"finish_reason": "COMPLETE"}})
        return self.frame({"type": "content-end", "index": 0}) + end + _DONE

    def whole(self, text: str) -> Document:
        message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        return {"id": "m1", "finish_reason": "COMPLETE", "message": message}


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


class Converse(_Binary):
    def frame(self, document: Document) -> bytes:
        """Each event stands under its name, as boto3 shows it."""
        return b"".join(itertools.starmap(binary_message, document.items()))

    def opening(self) -> bytes:
        return self.frame({"messageStart": {"role": "assistant"}})

    def token(self, text: str) -> bytes:
        return self.frame({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": text}}})

    def finish(self) -> bytes:
        stop = {"stopReason": "end_turn"}
        return self.frame({"contentBlockStop": {"contentBlockIndex": 0}, "messageStop": stop})

    def last(self, text: str) -> bytes:
        return self.frame({"metadata": self._metadata()})

    def _metadata(self) -> Document:
        usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
        return {"usage": usage, "metrics": {"latencyMs": 1}}

    def whole(self, text: str) -> Document:
        message = {"role": "assistant", "content": [{"text": text}]}
        return {"output": {"message": message}, "stopReason": "end_turn", **self._metadata()}


def _wrapped(document: Document) -> bytes:
    encoded = base64.b64encode(json.dumps(document).encode()).decode()
    return binary_message("chunk", {"bytes": encoded})


class Invoke(_Binary, Messages):
    """Anthropic's frames, wrapped in Bedrock's."""

    ping = _wrapped({"type": "ping"})

    def frame(self, document: Document) -> bytes:
        return _wrapped(document)


BY_SUFFIX: dict[str, type[Dialect]] = {
    "/chat/completions": Chat,
    "/completions": Completions,
    "/responses": Responses,
    "/messages": Messages,
    "rawpredict": Messages,
    "generatecontent": Gemini,
    "/interactions": Interactions,
    "/api/chat": Ollama,
    "/api/generate": Ollama,
    "/v1/chat": CohereV1,
    "/v2/chat": CohereV2,
    "/converse": Converse,
    "/converse-stream": Converse,
    "/invoke": Invoke,
    "/invoke-with-response-stream": Invoke,
}
_STREAMING_SUFFIXES = ("streamgeneratecontent", "streamrawpredict", "-stream")


def for_request(target: str, body: bytes) -> tuple[Dialect, bool]:
    """The dialect that the path asks for, and whether the request asks for a stream."""
    try:
        document = dict(json.loads(body))
    except (TypeError, ValueError):
        document = {"stream": True}
    path = target.partition("?")[0].rstrip("/").lower()
    kind = next((kind for suffix, kind in BY_SUFFIX.items() if path.endswith(suffix)), Chat)
    streams = document.get("stream", kind is Ollama or path.endswith(_STREAMING_SUFFIXES))
    return kind(str(document.get("model", "model"))), bool(streams)
