"""Reads one frame: the rules that hold in every dialect, and then the dialect's own."""

from __future__ import annotations

import re

from . import envelope, json_values, provider_errors
from .answer import Answer
from .dialects import DIALECTS, bedrock
from .framing import BARE_ERROR
from .json_values import Json

DONE = b"[DONE]"
WRONG_TYPE = (AttributeError, LookupError, TypeError)
"""What a dialect's reader raises if a field has a type that the provider does not document."""

_PINGS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
_NAME_FIELDS = ("type", "event_type", "method", "message_type")
# `citation-end` and `response.web_search_call.completed` end only a part, and must not match.
_ENDING_NAME = re.compile(
    r"(?:(?:response|message|stream|interaction|chat|completion|generation|answer|run)[._:-]?){0,2}"
    r"(?:done|end|finish(?:ed)?|completed?|cancell?ed)",
    re.IGNORECASE,
)


def read_frame(event: str, data: bytes, answer: Answer, is_whole: bool) -> None:
    """Tell `answer` what a frame says. If it is not whole, only the head of `data` is read."""
    if event and _is_ping(event):
        return
    text = data.strip()
    if text == DONE:
        if _ENDING_NAME.fullmatch(event):
            answer.add_named_ending(has_data=False)
        answer.add_done()
        return
    frame = None
    if text.startswith(b"{"):
        is_cut = not is_whole or event == BARE_ERROR  # The framer keeps only the head of those.
        frame = json_values.parse_head(text) if is_cut else json_values.parse(text)
    # In a named event, white space can be a token of plain text.
    has_data = bool(frame) if frame is not None and is_whole else bool(text or (event and data))
    if not (has_data or event):
        return
    name, frame = event, frame or {}
    for field in filter(frame.__contains__, _NAME_FIELDS):
        if type(own_name := frame[field]) is str:
            if _is_ping(own_name):
                return
            # The data's name comes first, since some gateways' event names are off by one frame.
            name = own_name if name is event else name
    # A bare error counts even if it cannot be read, unless it says that there is none.
    is_bare_error = event == BARE_ERROR and "error" not in frame
    try:
        if is_bare_error or "error" in (name, event, frame.get("object")) or frame.get("error"):
            _read_error(event, frame, answer)
        elif not (answer.shape and answer.shape.read_frame(name, frame, answer)):
            _read_in_other_dialects(name, event, frame, answer, has_data=has_data)
    except WRONG_TYPE:
        answer.add_unread()
    # Unless its name says what it is, the frame may have a finish reason in the part not read.
    if (
        not is_whole
        and not answer.error
        and (not name or (answer.shape and answer.shape.has_choices))
    ):
        answer.add_unread()
    if bedrock.METRICS in frame:
        answer.add_last_frame()


def _read_error(event: str, frame: Json, answer: Answer) -> None:
    is_overlooked = _is_overlooked(event, frame, answer)
    if is_overlooked and answer.complete:
        return
    # After a finish, an SDK that passes over the error is right to take the answer for whole.
    error = provider_errors.read(frame, answer.status)
    answer.fail(error._replace(is_overlooked=is_overlooked and not answer.finished))


def _is_overlooked(event: str, error: Json, answer: Answer) -> bool:
    """Whether the SDK would pass over this error, and take what came before it for the answer."""
    dialect = answer.dialect
    if dialect is None:
        return False
    # If the frames speak another dialect than the path, the program is not using that one's SDK.
    if answer.shape not in (dialect, None):
        return event == BARE_ERROR
    return not dialect.shows_error(event, error)


def _read_in_other_dialects(
    name: str, event: str, frame: Json, answer: Answer, *, has_data: bool
) -> None:
    for dialect in DIALECTS:
        if dialect is not answer.shape and dialect.read_frame(name, frame, answer):
            answer.shape = dialect
            return
    if _ENDING_NAME.fullmatch(name) or _ENDING_NAME.fullmatch(event):
        answer.add_named_ending(has_data=has_data)
    elif frame.keys() - envelope.ENVELOPE == {"usage"}:
        answer.note_status("usage", frame["usage"])
        answer.expect_done()
    elif has_data and ("delta" not in frame or envelope.leaves(envelope.nested(frame, "delta"))):
        answer.add_unknown()
        # A JSON-RPC response is the last frame that an MCP client reads.
        answer.at_last_frame = "jsonrpc" in frame and "method" not in frame


def _is_ping(name: str) -> bool:
    return name.rpartition(".")[2].strip().lower() in _PINGS
