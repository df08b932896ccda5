"""Cuts SSE and NDJSON into frames, wherever the chunks were split.

A framer passes whole frames on as one unparsed block, since most are never looked at. Of the
frame still arriving it keeps a bounded part. Positions count back from the end of the newest
text, so they stay true whatever was dropped before.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from .rules import FRAME_LIMIT, HEAD, Frame

_FIELD = re.compile(rb"^(data|event)(?:: ?(.*))?$", re.MULTILINE)
_LAST_DATA, _LAST_EVENT = (
    re.compile(rb"(?s:.*)\n%b(?:: ?(.*))?$" % name, re.MULTILINE) for name in (b"data", b"event")
)
_LINE_LIMIT = FRAME_LIMIT + len(b"data: ") + 1
_NAME_LIMIT = 256


class Framer(ABC):
    separator: bytes
    grew_at: int | None = None
    """How far before the end of the newest text the unfinished frame last gained data."""

    def __init__(self) -> None:
        self._line = bytearray()

    def join(self, chunks: list[bytes]) -> bytes:
        """Text for `take`. Each of `chunks` is replaced by what it contributes."""
        return b"".join(chunks)

    def take(self, text: bytes) -> tuple[bytes, int]:
        """The frames that `text` finishes, and how many of its bytes lie after them."""
        end = self._end_of_frames(text)
        block = self._release() + text[:end] if end else b""
        self.grew_at = None
        if end < len(text):
            self._hold(text[end:])
        return block, len(text) - end

    def _end_of_frames(self, text: bytes) -> int:
        start = text.rfind(self.separator)
        return start + len(self.separator) if start >= 0 else 0

    def _release(self) -> bytes:
        line = bytes(self._line)
        self._line.clear()
        return line

    def _extend_line(self, text: bytes) -> None:
        self._line += text[: _LINE_LIMIT - len(self._line)]

    @abstractmethod
    def _hold(self, text: bytes) -> None: ...

    @abstractmethod
    def parse(self, raw: bytes) -> Frame | None:
        """None if there is nothing but comments, blanks and fields without a payload."""

    @property
    @abstractmethod
    def data_held(self) -> int: ...

    @abstractmethod
    def head(self) -> Frame:
        """The start of the unfinished frame, which must hold data."""

    @property
    def between_frames(self) -> bool:
        return not self._line


class Lines(Framer):
    separator = b"\n"

    def _hold(self, text: bytes) -> None:
        self._extend_line(text if self._line else text.lstrip())
        self.grew_at = 0

    def parse(self, raw: bytes) -> Frame | None:
        data = raw.lstrip()
        if len(data) <= FRAME_LIMIT:
            data = data.rstrip()
        return Frame(None, data) if data else None

    @property
    def data_held(self) -> int:
        return len(self._line)

    def head(self) -> Frame:
        return Frame(None, bytes(self._line[:HEAD]))


class ServerSentEvents(Framer):
    separator = b"\n\n"

    def __init__(self) -> None:
        super().__init__()
        self._event_line = b""
        self._data_lines = bytearray()
        self._data_size = 0
        self._after_cr = False

    def join(self, chunks: list[bytes]) -> bytes:
        text = b"".join(chunks)
        if not self._after_cr and b"\r" not in text:
            return text
        for index, chunk in enumerate(chunks):
            text = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunks[index] = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return b"".join(chunks)

    def _end_of_frames(self, text: bytes) -> int:
        return super()._end_of_frames(text) or int(text.startswith(b"\n") and not self._line)

    def _release(self) -> bytes:
        held = self._event_line + self._data_lines + super()._release()
        self._event_line, self._data_size = b"", 0
        self._data_lines.clear()
        return held

    def _hold(self, text: bytes) -> None:
        lines, newline, rest = text.rpartition(b"\n")
        if newline:
            self._hold_lines(b"\n" + super()._release() + lines, len(rest))
        self._extend_line(rest)
        if self._line.startswith(b":"):
            del self._line[1:]
        elif self._line.startswith(b"data:"):
            self.grew_at = 0

    def _hold_lines(self, lines: bytes, after: int) -> None:
        if b"\nevent" in lines and (event := _LAST_EVENT.match(lines)):
            self._event_line = b"event: %b\n" % (event[1] or b"")[:_NAME_LIMIT]
        if data := _LAST_DATA.match(lines):
            self.grew_at = len(lines) - data.end() + after
            if self._data_size <= FRAME_LIMIT + 1:
                values = [value for name, value in _FIELD.findall(lines) if name == b"data"]
                kept = b"\n".join(values)[: FRAME_LIMIT + 1]
                self._data_lines += b"data: %b\n" % kept.replace(b"\n", b"\ndata: ")
                self._data_size += len(kept) + 1

    def parse(self, raw: bytes) -> Frame | None:
        event, data = b"", []
        for name, value in _FIELD.findall(raw):
            if name == b"data":
                data.append(value)
            else:
                event = value[:_NAME_LIMIT].strip()
        if not event and not data:
            return None
        return Frame(event.decode(errors="replace") or None, b"\n".join(data))

    @property
    def data_held(self) -> int:
        return self._data_size + (len(self._line) if self._line.startswith(b"data:") else 0)

    def head(self) -> Frame:
        room = 2 * HEAD
        frame = self.parse(self._event_line + (self._data_lines[:room] + self._line[:room])[:room])
        assert frame is not None
        return frame

    @property
    def between_frames(self) -> bool:
        return not (self._line or self._event_line or self._data_lines)
