"""How far an answer has come. Each dialect's reader says what its frames mean by calling this."""

from __future__ import annotations

import enum
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from .._runtime.clock import Stamp
from . import envelope, provider_errors
from .framing import BARE_ERROR
from .json_values import Json
from .provider_errors import ProviderError
from .repeats import Repeats

MOST_CHOICES = 256
UNKNOWN_CHOICES = MOST_CHOICES + 1
"""Stands for the number of choices asked for when that is not known. No answer has so many."""

# Finish reasons, in lower case. They count in any dialect, since gateways pass them on.
_CALL_REASONS = ("tool_calls", "function_call", "tool_use", "tool_call", "requires_action")
_LENGTH_REASONS = (
    *("length", "model_length", "max_tokens", "max_output_tokens", "incomplete"),
    *("model_context_window_exceeded", "error_limit"),
)


def _is_an_error_frame(event: str, error: Json) -> bool:
    """SDKs go by a frame's name or its `error`. None knows vLLM's `"object": "error"`."""
    is_named = "error" in (event, error.get("type"), error.get("event_type"))
    return event != BARE_ERROR and (is_named or bool(error.get("error")))


class Dialect(NamedTuple):
    """One provider's API: where its requests go, and how to read its answers.

    A reader may trust each field to have the type that the provider documents. If one has not,
    the reader raises, and the frame counts as one that could not be read.
    """

    name: str
    read_frame: Callable[[str, Json, Answer], bool]
    """Tells the answer what a frame says, given the frame's name, which may be empty, and its data.
    A keep-alive says nothing. Returns False if the frame is not of this dialect."""
    read_document: Callable[[Json, Answer], object]
    """Tells the answer how it ended, given the whole of it as one document."""
    path: str
    """A pattern for the end of a POST's path. Its group `model` is the model, and its group
    `stream` matches if the path asks for a stream."""
    sure_path: str | None = None
    """A pattern for the paths that no other kind of API has, whose requests need name no model."""
    resumes: bool = False
    """Whether a GET of the path and an id can resume a stream."""
    streams_by_default: bool = False
    has_choices: bool = False
    """Whether a request can ask for several answers at once."""
    ends_with_done: bool = False
    """Whether `[DONE]` is its own last frame. Gateways append one to other dialects too."""
    shows_error: Callable[[str, Json], bool] = _is_an_error_frame
    """Whether its SDK raises or shows an error, given the error's event name and its data."""


class Block(enum.Enum):
    """A kind of content."""

    TEXT = enum.auto()
    """What a person reads."""
    CALL = enum.auto()
    """A tool call that has yet to be run."""
    OTHER = enum.auto()
    """Reasoning, images, the results of the server's tools, and whatever else."""


class Stage(enum.IntEnum):
    """How sure it is that the answer is over. Any new content takes it back to `WRITING`."""

    WRITING = enum.auto()
    AWAITING_DONE = enum.auto()
    """The answer is whole if `[DONE]` follows."""
    MAYBE_OVER = enum.auto()
    """From here on, a body that ends is not called truncated."""
    NAMED_ENDING = enum.auto()
    """A frame of no dialect has a name such as `message_end`."""
    FINISHED = enum.auto()
    """Every choice so far has had its finish reason. A gateway may still begin another turn."""
    COMPLETE = enum.auto()
    """A last frame has come."""


class Answer:
    """Only the thread that reads the body changes this, and any thread may look at it.

    Each method notes the frame's progress before it changes anything else. Otherwise the
    supervisor could apply the shorter limit of a later stage to the wait that the frame ends.
    """

    def __init__(
        self,
        dialect: Dialect | None,
        repeat_limit: float = inf,
        choices: int = 1,
        status: int = 200,
        *,
        expects_finish: bool = False,
    ) -> None:
        """`dialect` is the one that the path proposes. Without one, all progress is output."""
        self.dialect = dialect
        self.status = status
        self.shape: Dialect | None = None
        """The dialect that the frames speak, once one has shown it."""
        self.now: Stamp | None = None
        """When the frame that is being read came. None if it is not to count as progress."""
        self.first: Stamp | None = None
        self.last: Stamp | None = None
        self.first_output: Stamp | None = None
        """The first progress that is more than an opening frame."""
        self.last_output: Stamp | None = None
        self.longest_idle = 0.0
        """The longest finished wait for progress since the first output."""
        self.has_good_output = False
        """Whether there has been output that is known not to be an error."""
        self.has_text = False
        self.is_thinking = False
        """Whether a tool call or a preamble is open, which servers may send in one piece."""
        self.ends_in_tool_call = False
        self.at_last_frame = False
        """Whether the last progress is a frame at which an SDK stops reading."""
        self.stopped_at_length = False
        self.error: ProviderError | None = None
        """The provider's error, if one has come since the last content."""
        self.is_misleading = False
        """Whether an SDK would take what has come for a whole answer, though it is not one."""
        self.repeats = Repeats(repeat_limit)
        self.statuses: dict[str, envelope.Leaves] = {}
        self._stage = Stage.WRITING
        self._is_empty = True  # Unlike `first_output`, this does not depend on `is_progress`.
        self._block: Block | None = None
        self._expects_finish = expects_finish
        self._choices_asked = choices
        self._seen_choices: set[int] = set()
        self._open_choices: set[int] = set()
        self._finished_choices: set[int] = set()
        self._trusts_finish = True

    # Progress.

    def remark(self) -> None:
        """Progress that changes nothing in the answer."""
        if self.dialect:
            self._note_progress()
        else:
            self.note_output()

    def note_output(self, *, is_good: bool = True) -> None:
        self._is_empty = False
        if self.now:
            self._note_progress()
            self.first_output, self.last_output = self.first_output or self.now, self.now
            if is_good and self.error is None:
                self.has_good_output = True

    def _note_progress(self) -> None:
        if now := self.now:
            if self.last and self.first_output and now[1] - self.last[1] > self.longest_idle:
                self.longest_idle = now[1] - self.last[1]
            self.last, self.at_last_frame = now, False
            self.first = self.first or now

    def note_status(self, name: str, value: object) -> None:
        """A value that servers repeat, such as usage. It is progress only when it changes."""
        leaves = envelope.leaves(value)
        if leaves and leaves != self.statuses.get(name):
            self.statuses[name] = leaves
            if not self.repeats.is_looping:  # The usage of a model that loops keeps growing.
                self.remark()

    # Opening frames.

    def open(self) -> None:
        """An answer is coming, even if another has ended in this body."""
        self.remark()
        self._stage = Stage.WRITING

    def open_choice(self, index: object) -> None:
        """A role has come alone. Some servers repeat it on every frame, even after the finish."""
        choice = self._choice(index)
        if choice not in self._seen_choices or self._stage is Stage.COMPLETE:
            self.open()
            self._seen_choices.add(choice)
            self._open_choices.add(choice)

    def open_block(self, *, is_preamble: bool = False) -> None:
        """A preamble is the server's own work before the model's, such as compaction."""
        self.open()
        self._block, self.is_thinking = None, is_preamble

    # Content.

    def write(self, block: Block, text: str = "", index: object = 0) -> bool:
        """Content has come for the choice with this index. Always returns True."""
        self.repeats.add(text)
        if self.error:
            self._clear_error()
        if not self.repeats.is_looping:
            self.note_output()
        self._stage, self._block = Stage.WRITING, block
        self.is_thinking = self.ends_in_tool_call = block is Block.CALL
        if not self.has_text and block is Block.TEXT and text.strip():
            self.has_text = True
        if (choice := self._choice(index)) not in self._open_choices:
            self._seen_choices.add(choice)
            self._open_choices.add(choice)
            self._trusts_finish &= choice not in self._finished_choices
        return True

    def add_delta(self, block: Block, delta: object, index: object = 0) -> bool:
        """Like `write`, for a delta of any shape. Returns False if it holds only envelope."""
        leaves = envelope.leaves(delta)
        if any(key not in envelope.ATTACHMENTS for key, _ in leaves):
            return self.write(block, envelope.text_in(leaves), index)
        if leaves:
            self.remark()
        return bool(leaves)

    def add_unknown(self) -> None:
        """A frame of no dialect. In a body that has no others, such frames are the content."""
        if self.shape is None:
            self._clear_error()
        self.note_output()
        if self.shape is None:
            self._stage = Stage.WRITING
        elif self._stage is Stage.FINISHED:
            self._stage = Stage.MAYBE_OVER

    def add_unread(self) -> None:
        """Something that could not be read, and so may be content, an ending or both."""
        self._clear_error()
        self.note_output()
        self._stage = Stage.MAYBE_OVER

    def close_part(self) -> None:
        """A part of the block has ended, and the block itself is still open."""
        self.remark()
        if self._block:
            self.note_output()
        if self._block in (Block.TEXT, Block.CALL):
            self.expect_done()

    def close_block(self, whole: Block | None = None) -> None:
        """`whole` is the kind of the block's content, if the closing frame holds that."""
        self._block = whole or self._block
        self.close_part()
        self.is_thinking = False
        if whole:
            self.ends_in_tool_call = whole is Block.CALL
            self.has_text |= whole is Block.TEXT

    # Endings.

    def expect_done(self) -> None:
        self._reach(Stage.AWAITING_DONE)

    def add_trailer(self) -> None:
        """A frame with an empty list of choices, which is the only ending of some servers."""
        if len(self._seen_choices) == 1 and self._choices_asked in (1, UNKNOWN_CHOICES):
            self._reach(Stage.WRITING if self._is_empty else Stage.MAYBE_OVER)

    def add_named_ending(self, *, has_data: bool) -> None:
        self.remark()
        if has_data:
            self.note_output()
        if not self._is_empty:
            self._reach(Stage.NAMED_ENDING)

    def finish(self, reason: str | None, index: object = 0) -> None:
        """The model has stopped writing the choice with this index."""
        if error := provider_errors.of_finish(reason or ""):
            self.fail(error)
        reason = (reason or "").lower()
        self.note_output()
        self.is_thinking = False
        self.ends_in_tool_call |= reason in _CALL_REASONS
        self.stopped_at_length |= reason in _LENGTH_REASONS
        choice = self._choice(index)
        self._seen_choices.add(choice)
        self._finished_choices.add(choice)
        self._open_choices.discard(choice)
        if not self._open_choices:
            self._reach(Stage.FINISHED)

    def fail(self, error: ProviderError) -> None:
        self.note_output(is_good=self.dialect is None)
        self.is_thinking = False
        if self._stage is not Stage.COMPLETE:
            self._stage = Stage.MAYBE_OVER
        # An SDK stops at the first error. What follows it only says again that the answer failed.
        if self.dialect and self.error is None:
            self.error = error
            self.is_misleading |= error.is_overlooked and self.status == 200
        elif self.error and self.error.code is None and not self.error.is_final:
            self.error = error

    def add_last_frame(self) -> None:
        """Gateways have sent a last frame before the answer, and that one completes nothing."""
        self.remark()
        self.at_last_frame, self.is_thinking = True, False
        if not self._is_empty:
            self._stage = Stage.COMPLETE

    def add_done(self) -> None:
        """`[DONE]`, at which SDKs stop reading. Gateways append it even to half an answer."""
        dialect = self.shape or self.dialect
        has_ending = self._stage >= Stage.AWAITING_DONE
        lacks_finish = self._expects_finish and self._seen_choices > self._finished_choices
        is_own = dialect is not None and dialect.ends_with_done and (has_ending or not lacks_finish)
        if is_own or self._stage >= Stage.NAMED_ENDING:
            self.add_last_frame()
        else:
            self.remark()
            self.at_last_frame = True
            self._reach(Stage.MAYBE_OVER if has_ending and not self._is_empty else Stage.WRITING)
        self.is_misleading |= self.dialect is not None and self.status == 200 and self.stops_short

    def _clear_error(self) -> None:
        """Content after an error shows that a gateway has recovered. But the content of another
        choice does not mend one that broke off."""
        if not self.is_misleading:
            self.error = None

    def _reach(self, stage: Stage) -> None:
        self._stage = max(self._stage, stage)

    def _choice(self, index: object) -> int:
        """Some servers count their chunks in `index`, so it is ignored if one choice was asked."""
        return index % MOST_CHOICES if self._choices_asked > 1 and type(index) is int else 0

    # What follows from all that.

    @property
    def stops_short(self) -> bool:
        """Whether the answer would be half of one, or none, if nothing more came."""
        return self._stage < Stage.MAYBE_OVER and self._has_known_ending

    @property
    def _has_known_ending(self) -> bool:
        return self.shape is not None or self._is_empty

    @property
    def complete(self) -> bool:
        """Whether a last frame has come, and nothing has reopened the answer."""
        return self._stage is Stage.COMPLETE

    @property
    def finished(self) -> bool:
        """Whether it is sure that the model has nothing more to say."""
        is_sure = self._stage is Stage.FINISHED and self._trusts_finish and self._has_every_choice
        return is_sure or self.complete

    @property
    def answered(self) -> bool:
        """Whether a caller who stops here may take this for the end, even if it is not sure."""
        if self._stage is Stage.FINISHED and not self.at_last_frame:
            return self._has_every_choice or self._choices_asked == UNKNOWN_CHOICES
        return self.at_last_frame or self._stage >= Stage.NAMED_ENDING

    @property
    def has_finish_reason(self) -> bool:
        """Whether this is a stream that ends with `[DONE]`, and has had a finish reason."""
        return bool(self.shape and self.shape.ends_with_done and self._finished_choices)

    @property
    def _has_every_choice(self) -> bool:
        has_choices = self.shape is not None and self.shape.has_choices
        return not has_choices or len(self._seen_choices) >= self._choices_asked
