"""Cuts SSE and NDJSON into frames, wherever the chunks were split."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from .json_values import HEAD

FRAME_LIMIT = 256 * 1024
"""Of a frame with more data, only a little more than this is kept, and only its head is read."""

RawFrame = tuple[str, bytes]
"""A frame's event name, which may be empty, and its data."""

BARE_ERROR = "bare error"
"""The event name that we give to an error which came in SSE, but not as a frame's data."""

_LINE_LIMIT = FRAME_LIMIT + len(b"data: ") + 1
_NAME_LIMIT = 256
_ERROR = re.compile(rb'"error"(?!\s*:\s*(?:null|}))')  # But not one that is null, or left empty.
_FRAME_STARTS = (b"data: {", b"data:{", b"data: [DONE]", b"data:[DONE]")


class Framer(ABC):
    """Cuts one body into frames. Of the frame that is still arriving it keeps a bounded part."""

    has_grown = False
    """Whether the last text added data to the unfinished frame."""
    is_lost = False
    """Whether it can no longer tell where frames begin."""
    lines = 0
    """How many lines or messages it has cut, as a measure of the work that the body has cost."""

    @abstractmethod
    def take(self, text: bytes) -> list[RawFrame]:
        """The frames that `text` finishes."""

    @abstractmethod
    def data_held(self) -> int:
        """The size of what is kept of the unfinished frame's data."""

    @abstractmethod
    def unfinished(self) -> RawFrame:
        """What is kept of the unfinished frame."""


class Lines(Framer):
    """NDJSON, which has a frame on each line."""

    def __init__(self) -> None:
        self._line = b""

    def _split(self, text: bytes) -> list[bytes]:
        lines = text.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0], self._line = self._line + lines[0], b""
        if rest:
            self._line += rest[: _LINE_LIMIT - len(self._line)]
        self.lines += len(lines)
        return lines

    def take(self, text: bytes) -> list[RawFrame]:
        lines = self._split(text)
        self._line, self.has_grown = self._line.lstrip(), True
        return [("", line.strip()) for line in lines if line and not line.isspace()]

    def data_held(self) -> int:
        return len(self._line)

    def unfinished(self) -> RawFrame:
        return "", self._line


class ServerSentEvents(Lines):
    """SSE, with any of its three line ends."""

    def __init__(self) -> None:
        super().__init__()
        self._event = ""
        self._data = bytearray()  # Each line so far, with a line feed after it.
        self._stray = b""  # The lines that are no field of SSE.
        self._after_cr = False

    def take(self, text: bytes) -> list[RawFrame]:
        if self._after_cr or text.find(b"\r") >= 0:
            text = text.removeprefix(b"\n") if self._after_cr else text
            self._after_cr = text.endswith(b"\r")
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Most chunks are one whole frame of one line, and need none of the steps below.
        is_one_line = text.find(b"\n") == len(text) - 2 and text.endswith(b"\n\n")
        is_between_frames = not (self._line or self._data or self._event or self._stray)
        if is_one_line and is_between_frames and text.startswith(b"data: "):
            return [("", text[len(b"data: ") : -2])]

        frames, has_data_line = [], False
        for line in self._split(text):
            if not line or (self._data and self._begins_another_frame(line)):
                frames += self._end_frame()
                has_data_line = False
            field, _, value = line.partition(b":")
            if field == b"data":
                has_data_line = True
                if self._stray and not self._data:
                    frames += self._take_bare_error()
                if len(self._data) <= FRAME_LIMIT + 1:
                    self._data += value.removeprefix(b" ") + b"\n"
            elif field == b"event":
                self._event = value[:_NAME_LIMIT].strip().decode(errors="replace")
            elif field and len(self._stray) < HEAD:
                self._stray += line[:HEAD]
        self.has_grown = has_data_line or self._line.startswith(b"data:")
        return frames

    def _begins_another_frame(self, line: bytes) -> bool:
        """Some servers leave out the blank line. These lines cannot go on with the same JSON."""
        if not self._data.endswith(b"}\n") or len(self._data) > FRAME_LIMIT:
            return False
        return line.startswith(_FRAME_STARTS) or bool(self._event and line.startswith(b"event:"))

    def _end_frame(self) -> list[RawFrame]:
        event, data, errors = self._event, bytes(self._data), self._take_bare_error()
        self._event = ""
        self._data.clear()
        if errors and not data:
            return errors
        return [(event, data[:-1])] if event or data else []

    def _take_bare_error(self) -> list[RawFrame]:
        """Gemini reports a failure as plain JSON, and llama.cpp has put it in a field `error`."""
        stray, self._stray = self._stray, b""
        if stray.startswith(b"error:"):
            stray = b'{"error":%b}' % stray.removeprefix(b"error:")
        return [(BARE_ERROR, stray)] if stray.startswith(b"{") and _ERROR.search(stray) else []

    def data_held(self) -> int:
        return len(self._data) + (len(self._line) if self._line.startswith(b"data:") else 0)

    def unfinished(self) -> RawFrame:
        line = self._line[len(b"data:") :] if self._line.startswith(b"data:") else b""
        return self._event, bytes(self._data) + line
