"""The dialects that model calls speak, as data: their paths, and what each of their frames is.

A path only proposes a dialect. The frames decide, since one path can carry several. A new dialect
is a row here, and in docs/progress.md.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

MODEL_LIMIT = 256
MOST_CHOICES = 256
UNKNOWN_CHOICES = MOST_CHOICES + 1
"""Stands for the number of choices asked for when that is not known. No answer has so many."""
BEDROCK_END = "amazon-bedrock-invocationMetrics"
"""Bedrock adds this field to the last frame of any dialect that it wraps."""


class Part(enum.Enum):
    """What a frame is to the answer."""

    OPENING = enum.auto()
    """Says that an answer is coming."""
    STATUS = enum.auto()
    """An opening frame that servers repeat as a keep-alive."""
    ROLE = enum.auto()
    """Opens an answer, but some servers put it on every frame, even after the finish."""
    BLOCK = enum.auto()
    """An opening frame if it starts an empty block or a preamble, and otherwise content."""
    REMARK = enum.auto()
    """Usage, filter results and the like, which may come at any time."""
    TRAILER = enum.auto()
    """A remark with an empty list of choices, which is the only ending that some servers send."""
    CONTENT = enum.auto()
    CLOSING = enum.auto()
    """Ends a block, and adds nothing to it."""
    FINISH = enum.auto()
    """Says why the model stopped. More turns may follow."""
    LAST = enum.auto()
    FAILURE = enum.auto()
    """A last frame that is also an error."""
    BARE_LAST = enum.auto()
    """A last frame that says nothing else. Gateways have sent one before the answer."""
    DONE = enum.auto()
    """`[DONE]`: a bare last frame in some dialects, while gateways append it to any."""
    NAMED_ENDING = enum.auto()
    """Of no dialect, but named as an ending is, such as `message_end`."""
    ERROR = enum.auto()
    UNKNOWN = enum.auto()
    UNREAD = enum.auto()
    """Too large to parse, and without a known name. It may hold content, a finish or both."""


@dataclass(frozen=True, eq=False, repr=False)
class Dialect:
    """One row of the table."""

    name: str
    paths: tuple[str, ...]
    """How the path of a POST ends, in lower case."""
    streaming_paths: tuple[str, ...] = ()
    """More such endings, which also ask for a stream."""
    streams_by_default: bool = False
    model_after: str | None = None
    """The model follows this in the path, if the path names it."""
    needs_model: bool = False
    """Whether the endings are too common to count without `model_after`."""
    resumes: bool = False
    """Whether a GET of the path and an id can resume a stream."""
    frames: Mapping[Part, tuple[str, ...]] = field(default_factory=dict)
    """By their names. `a.*.b` stands for the other names with that first and last part."""
    choices: str | None = None
    """The field that lists a frame's choices, where frames have no names."""
    reason: str | None = None
    """The field without which a frame is no finish."""
    ends_with_done: bool = False
    text_keys: tuple[str, ...] = ("text",)
    """The keys of text for a person, outside reasoning and tool calls."""
    text_frames: tuple[str, ...] = ()
    """The frames whose name alone says that they add such text."""
    call_frames: tuple[str, ...] = ()
    """The frames whose name alone says that they add to a tool call."""
    ending_markers: tuple[tuple[str, str], ...] = ()
    """For the endings and errors that neither a name nor a finish reason shows. See markers.py."""

    def __repr__(self) -> str:
        return f"<Dialect {self.name}>"


CHAT = Dialect(
    "chat",
    paths=("/completions", "/openai"),
    model_after="/deployments/",
    choices="choices",
    reason="finish_reason",
    text_keys=("content", "text", "refusal", "transcript"),
    ends_with_done=True,
)
RESPONSES = Dialect(
    "responses",
    paths=("/responses",),
    model_after="/deployments/",
    resumes=True,
    frames={
        Part.OPENING: ("response.created", "response.queued"),
        Part.STATUS: ("response.in_progress",),
        Part.REMARK: (
            *("response.compaction.compacting", "response.mcp_list_tools.in_progress"),
            *("response.mcp_list_tools.completed", "response.mcp_list_tools.failed"),
        ),
        Part.BLOCK: ("response.*.added",),
        Part.CONTENT: ("response.*.delta",),
        Part.CLOSING: ("response.*.done",),
        Part.LAST: ("response.completed", "response.incomplete"),
        Part.FAILURE: ("response.failed",),
        Part.ERROR: ("response.error",),
    },
    text_keys=("text", "refusal"),
    text_frames=(
        *("response.output_text.delta", "response.refusal.delta"),
        "response.audio.transcript.delta",
    ),
    call_frames=(
        *("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"),
        *("response.mcp_call_arguments.delta", "response.code_interpreter_call_code.delta"),
        *("response.shell_call_command.added", "response.shell_call_command.delta"),
    ),
)
ANTHROPIC = Dialect(
    "anthropic",
    paths=("/messages", ":rawpredict"),
    streaming_paths=(":streamrawpredict",),
    model_after="/models/",
    frames={
        Part.OPENING: ("message_start",),
        Part.BLOCK: ("content_block_start",),
        Part.CONTENT: ("content_block_delta",),
        Part.CLOSING: ("content_block_stop",),
        Part.FINISH: ("message_delta",),
        Part.BARE_LAST: ("message_stop",),
    },
    reason="stop_reason",
)
GEMINI = Dialect(
    "gemini",
    paths=(":generatecontent",),
    streaming_paths=(":streamgeneratecontent",),
    model_after="models/",  # Also the end of `tunedModels/`.
    choices="candidates",
    reason="finishReason",
)
INTERACTIONS = Dialect(
    "interactions",
    paths=("/interactions",),
    resumes=True,
    frames={
        Part.OPENING: ("interaction.created", "interaction.start"),
        Part.REMARK: ("interaction.status_update",),
        Part.BLOCK: ("step.start", "content.start"),
        Part.CONTENT: ("step.delta", "content.delta"),
        Part.CLOSING: ("step.stop", "content.stop"),
        Part.FINISH: ("interaction.completed", "interaction.complete"),
    },
    ending_markers=(('"failed"', ""),),
    ends_with_done=True,
)
OLLAMA = Dialect(
    "ollama",
    paths=("/api/chat", "/api/generate"),
    streams_by_default=True,
    text_keys=("content", "response"),
    ending_markers=(('done"', r"(?!\s*:\s*false)"),),
)
COHERE = Dialect(
    "cohere",
    paths=("/v1/chat", "/v2/chat"),
    frames={
        Part.OPENING: ("stream-start", "message-start"),
        Part.BLOCK: ("content-start",),
        Part.CONTENT: (
            *("text-generation", "tool-calls-chunk", "tool-calls-generation", "content-delta"),
            *("tool-plan-delta", "tool-call-start", "tool-call-delta"),
        ),
        Part.CLOSING: ("content-end", "tool-call-end"),
        Part.LAST: ("stream-end", "message-end"),
    },
    call_frames=("tool-calls-chunk", "tool-calls-generation", "tool-call-start", "tool-call-delta"),
)
BEDROCK = Dialect(
    "bedrock",
    paths=("/converse", "/invoke"),
    streaming_paths=("/converse-stream", "/invoke-with-response-stream"),
    model_after="/model/",
    needs_model=True,
    frames={
        Part.OPENING: ("messageStart",),
        Part.CONTENT: ("contentBlockStart", "contentBlockDelta"),
        Part.CLOSING: ("contentBlockStop",),
        Part.FINISH: ("messageStop",),
        Part.BARE_LAST: ("metadata",),
    },
)
DIALECTS = (CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS, OLLAMA, COHERE, BEDROCK)

_BY_ENDING = {end: row for row in DIALECTS for end in (*row.paths, *row.streaming_paths)}
_ENDINGS = tuple(_BY_ENDING)
_BY_FRAME_NAME = {
    name: (row, part) for row in DIALECTS for part, names in row.frames.items() for name in names
}


def frame_named(name: str) -> tuple[Dialect, Part] | None:
    found = _BY_FRAME_NAME.get(name)
    if found is None and name.count(".") > 1:
        return _BY_FRAME_NAME.get(f"{name.partition('.')[0]}.*.{name.rpartition('.')[2]}")
    return found


class ModelCall(NamedTuple):
    """What a request's method, path and query say."""

    dialect: Dialect
    model: str | None
    streams: bool | None
    """True if they ask for a stream, and None if they do not say."""
    streams_by_default: bool
    """Whether it streams unless the body says `"stream": false`."""
    resumed: bool


def recognise(method: str, path: str, query: str) -> ModelCall | None:
    """None unless a dialect has this path. `path` and `query` are still percent-encoded."""
    if method == "GET":
        return _resumed(path, query) if query else None
    call = _posted(path) if method == "POST" else None
    return call._replace(streams=True) if call and query and _asks_for_stream(query) else call


@functools.lru_cache(maxsize=256)
def _posted(path: str) -> ModelCall | None:
    path = path.rstrip("/").replace("%3A", ":").replace("%3a", ":")
    lowered = path.lower()
    if not lowered.endswith(_ENDINGS):
        return None
    ending = next(filter(lowered.endswith, _ENDINGS))
    dialect = _BY_ENDING[ending]
    model = _model(dialect, path[: -len(ending)], ending)
    if dialect.needs_model and model is None:
        return None
    streams = ending in dialect.streaming_paths
    return ModelCall(dialect, model, streams or None, dialect.streams_by_default, False)


def _model(dialect: Dialect, path: str, ending: str) -> str | None:
    marker = dialect.model_after
    if marker is None or (start := path.lower().find(marker)) < 0:
        return None
    model = path[start + len(marker) :]
    if not dialect.needs_model:  # Bedrock's ARNs have slashes, which not every client encodes.
        model = model.rpartition("/")[2] if ending.startswith(":") else model.partition("/")[0]
    return unquote(model)[:MODEL_LIMIT] or None


def _asks_for_stream(query: str) -> bool:
    return "&stream=true&" in f"&{query.lower()}&"


def _resumed(path: str, query: str) -> ModelCall | None:
    if not _asks_for_stream(query) and "&last_event_id=" not in f"&{query}":
        return None
    collection = path.rstrip("/").lower().rpartition("/")[0]
    for dialect in DIALECTS:
        if dialect.resumes and collection.endswith(dialect.paths):
            return ModelCall(dialect, None, True, False, True)
    return None
