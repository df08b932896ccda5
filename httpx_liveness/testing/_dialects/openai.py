"""OpenAI's chat completions, legacy completions and Responses."""

from __future__ import annotations

import itertools

from .base import CONTENT, DONE, REASONING, TOOL, Block, Dialect, Document, error_message


def _error_name(status: int) -> str:
    if status == 429:
        return "rate_limit_exceeded"
    return "server_error" if status >= 500 or status == 408 else "invalid_request_error"


class Chat(Dialect):
    def _document(self, kind: str, **choice: object) -> Document:
        head = {"id": f"c{self.number}", "object": kind, "created": 1, "model": self.model}
        return {**head, "choices": [{"index": 0, "finish_reason": None, **choice}]}

    def _chunk(self, **choice: object) -> bytes:
        return self.frame(self._document("chat.completion.chunk", **choice))

    def _call(self, arguments: str) -> Document:
        function = {"name": TOOL, "arguments": arguments}
        return {"id": f"call_{self.number}", "type": "function", "function": function}

    def _reason(self) -> str:
        return self.finish_reason or ("tool_calls" if self.calls_tool else "stop")

    def start(self) -> bytes:
        return self._chunk(delta={"role": "assistant", "content": ""})

    def open(self) -> bytes:
        if self.block != "tool_call":
            return b""
        return self._chunk(delta={"tool_calls": [{"index": 0, **self._call("")}]})

    def token(self, text: str) -> bytes:
        if self.block == "tool_call":
            return self._chunk(
                delta={"tool_calls": [{"index": 0, "function": {"arguments": text}}]}
            )
        return self._chunk(delta={"content" if self.block == "text" else "reasoning_content": text})

    def finish(self) -> bytes:
        return self._chunk(delta={}, finish_reason=self._reason())

    def last(self, text: str) -> bytes:
        return DONE

    def whole(self, text: str) -> Document:
        message: Document = {"role": "assistant", "content": text}
        if self.calls_tool:
            calls = [self._call(CONTENT["tool_call"])]
            message = {"reasoning_content": REASONING, **message, "tool_calls": calls}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        document = self._document("chat.completion", message=message, finish_reason=self._reason())
        return {**document, "usage": usage}

    def error(self, status: int) -> Document:
        return {"error": {**super().error(status)["error"], "type": _error_name(status)}}


class Completions(Chat):
    blocks = ("text",)

    def start(self) -> bytes:
        return b""

    def token(self, text: str) -> bytes:
        return self.frame(self._document("text_completion", text=text))

    def finish(self) -> bytes:
        return self.frame(self.whole(""))

    def whole(self, text: str) -> Document:
        return self._document(
            "text_completion", text=text, finish_reason=self.finish_reason or "stop"
        )


class Responses(Dialect):
    def __init__(self, model: str, number: int = 1) -> None:
        super().__init__(model, number)
        self._sequence = itertools.count()
        self._ids = {"reasoning": f"rs_{number}", "text": f"m{number}", "tool_call": f"fc_{number}"}

    def _event(self, name: str, /, **fields: object) -> bytes:
        number = next(self._sequence)
        return self.frame({"type": f"response.{name}", "sequence_number": number, **fields})

    def _item_event(self, name: str, /, **fields: object) -> bytes:
        return self._event(name, item_id=self._ids[self.block], output_index=self.index, **fields)

    def _part_event(self, stage: str, text: str) -> bytes:
        part = _part(self.block, text)
        if self.block == "text":
            return self._item_event(f"content_part.{stage}", content_index=0, part=part)
        if self.block == "reasoning":
            return self._item_event(f"reasoning_summary_part.{stage}", summary_index=0, part=part)
        return b""

    def _content_event(self, stage: str, **fields: object) -> bytes:
        if self.block == "text":
            return self._item_event(f"output_text.{stage}", content_index=0, **fields, logprobs=[])
        if self.block == "reasoning":
            return self._item_event(f"reasoning_summary_text.{stage}", summary_index=0, **fields)
        return self._item_event(f"function_call_arguments.{stage}", **fields)

    def _item(self, block: Block, text: str | None) -> Document:
        """Without text, the item as it is announced."""
        item = {"id": self._ids[block], "status": "in_progress" if text is None else "completed"}
        parts = [] if text is None else [_part(block, text)]
        if block == "text":
            return {**item, "type": "message", "role": "assistant", "content": parts}
        if block == "reasoning":
            return {**item, "type": "reasoning", "summary": parts}
        call = {"call_id": f"call_{self.number}", "name": TOOL, "arguments": text or ""}
        return {**item, "type": "function_call", **call}

    def _response(self, status: str, output: list[Document]) -> Document:
        head = {"id": f"r{self.number}", "object": "response", "created_at": 1, "model": self.model}
        tools = {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
        return {**head, "status": status, **tools, "output": output}

    def start(self) -> bytes:
        return self._event("created", response=self._response("in_progress", []))

    def open(self) -> bytes:
        item = self._item(self.block, None)
        added = self._event("output_item.added", output_index=self.index, item=item)
        return added + self._part_event("added", "")

    def token(self, text: str) -> bytes:
        return self._content_event("delta", delta=text)

    def close(self, text: str) -> bytes:
        content = {"name": TOOL, "arguments": text} if self.block == "tool_call" else {"text": text}
        frames = self._content_event("done", **content) + self._part_event("done", text)
        item = self._item(self.block, text)
        return frames + self._event("output_item.done", output_index=self.index, item=item)

    def last(self, text: str) -> bytes:
        response = self.whole(text)
        return self._event(response["status"], response=response)

    def whole(self, text: str) -> Document:
        content: dict[Block, str] = {**(CONTENT if self.calls_tool else {}), "text": text}
        output = list(itertools.starmap(self._item, content.items()))
        if self.finish_reason is None:
            return self._response("completed", output)
        if self.finish_reason == "error":
            return self._response("failed", output) | self.error(500)
        details = {"incomplete_details": {"reason": self.finish_reason}}
        return self._response("incomplete", output) | details

    def error(self, status: int) -> Document:
        name = _error_name(status)
        return {"error": {"code": name, "message": error_message(status), "type": name}}

    def error_frame(self, status: int) -> bytes:
        return self._event("failed", response=self._response("failed", []) | self.error(status))


def _part(block: Block, text: str) -> Document:
    if block == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}
