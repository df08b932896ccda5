"""Gemini's interactions. Older versions of the API say `content` where newer ones say `step`."""

from __future__ import annotations

from .. import provider_errors
from ..answer import Answer, Block, Dialect
from ..json_values import Json


def read_frame(name: str, frame: Json, answer: Answer) -> bool:
    if name in ("step.delta", "content.delta"):
        delta = frame.get("delta") or {}
        answer.add_delta(_block_of(delta), delta)
        answer.note_status("usage", (frame.get("metadata") or {}).get("total_usage"))
    elif name in ("interaction.created", "interaction.start"):
        answer.open()
    elif name in ("step.start", "content.start"):
        step = frame.get("step") or frame.get("content") or {}
        answer.open_block()
        if step.get("type") in (None, "text", "model_output", "thought"):
            answer.add_delta(_block_of(step), [step.get("content"), step.get("text")])
        else:
            answer.write(_block_of(step))
    elif name in ("step.stop", "content.stop"):
        answer.close_block()
    elif name == "interaction.status_update" and frame.get("status") != "failed":
        answer.note_status("status", frame.get("status"))
    elif name in ("interaction.completed", "interaction.complete", "interaction.status_update"):
        read_document(frame.get("interaction") or frame, answer)
    else:
        return False
    return True


def _block_of(piece: Json) -> Block:
    kind = piece.get("type") or "text"
    if kind.endswith(("_call", "arguments_delta")):
        return Block.CALL
    return Block.TEXT if kind in ("text", "model_output") else Block.OTHER


def read_document(interaction: Json, answer: Answer) -> None:
    if interaction.get("status") == "failed":
        errors = interaction.get("errors") or [interaction]
        answer.fail(provider_errors.read(errors[0]))
    answer.finish(interaction.get("status"))


INTERACTIONS = Dialect(
    "interactions",
    read_frame,
    read_document,
    path="/interactions",
    sure_path="/(?:v1beta|locations/[^/]+)/interactions",
    resumes=True,
)
