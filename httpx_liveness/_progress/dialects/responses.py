"""OpenAI's Responses."""

from __future__ import annotations

from .. import envelope, provider_errors
from ..answer import Answer, Block, Dialect
from ..json_values import Json

_TEXT_DELTAS = ("output_text.delta", "refusal.delta", "audio.transcript.delta")
_CALL_DELTAS = (
    *("function_call_arguments.delta", "custom_tool_call_input.delta", "mcp_call_arguments.delta"),
    *("code_interpreter_call_code.delta", "shell_call_command.delta"),
)
_PREAMBLES = (
    *("compaction", "mcp_list_tools", "additional_tools"),
    *("reasoning_deadline", "current_time_reminder"),
)
# The server runs these tools itself, and their items hold the result when they close.
_SERVER_CALLS = (
    *("web_search_call", "file_search_call", "code_interpreter_call"),
    *("image_generation_call", "mcp_call"),
)
_CALL_SUFFIXES = ("_call", "_approval_request")


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    prefix, _, event = name.partition(".")
    if prefix != "response":
        return False
    if event in _TEXT_DELTAS and frame.get("delta"):
        answer.write(Block.TEXT, frame["delta"])
    elif event.endswith(".delta") and "delta" in frame:
        block = Block.CALL if event in _CALL_DELTAS else Block.OTHER
        answer.add_delta(block, envelope.nested(frame, "delta"))
    elif event in ("created", "queued"):
        answer.open()
    elif event == "in_progress":
        answer.note_status("status", event)
    elif event == "output_item.added" or event.endswith("_part.added"):
        _open_item(frame.get("item") or frame.get("part") or {}, answer)
    elif event == "output_item.done":
        answer.close_block(_block_in(frame.get("item") or {}))
    elif event.endswith(".done"):
        answer.close_part()
    elif event.startswith(("compaction.", "mcp_list_tools.")):
        answer.remark()
    elif event in ("completed", "incomplete", "failed"):
        _finish(event, frame.get("response") or {}, answer)
        answer.add_last_frame()
    elif event == "error":
        answer.fail(provider_errors.read(frame))
    else:
        return False
    return True


def _open_item(item: Json, answer: Answer) -> None:
    kind = item.get("type") or "message"
    answer.open_block(is_preamble=kind in _PREAMBLES)
    if kind.endswith(_CALL_SUFFIXES):
        answer.write(Block.CALL)
    elif kind in ("message", "output_text", "refusal"):
        answer.add_delta(Block.TEXT, [item.get(key) for key in ("content", "text", "refusal")])
    elif kind not in (*_PREAMBLES, "reasoning", "reasoning_text", "summary_text"):
        answer.write(Block.OTHER)


def _block_in(item: Json) -> Block | None:
    """An item comes whole as it closes, and some gateways send nothing of it before that."""
    kind = item.get("type") or ""
    if kind in _SERVER_CALLS or item.get("summary"):
        return Block.OTHER
    if kind.endswith(_CALL_SUFFIXES):
        return Block.CALL
    return Block.TEXT if kind == "message" and envelope.leaves(item.get("content")) else None


def _finish(status: str, response: Json, answer: Answer) -> None:
    if status == "failed":
        answer.fail(provider_errors.read(response.get("error")))
    else:
        answer.finish((response.get("incomplete_details") or {}).get("reason"))


def read_document(document: Json, answer: Answer) -> None:
    _finish(document.get("status", ""), document, answer)


RESPONSES = Dialect(
    "responses",
    read_frame,
    read_document,
    path="(?:/deployments/(?P<model>[^/]+).*)?/responses",
    sure_path="/v1/responses",
    resumes=True,
)
