"""Cuts SSE and NDJSON into frames, wherever the chunks were split.

A framer passes whole frames on unparsed, since most are never looked at. Of the frame still
arriving it keeps a bounded part. Positions count back from the end of the newest text, so they
stay true whatever was dropped before. Its fields are immutable values, so a shallow copy is a
snapshot.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod

from .rules import DONE, FRAME_LIMIT, HEAD, Frame

_FIELD = re.compile(rb"^(data|event)(?:: ?(.*))?$", re.MULTILINE)
_USUAL_FRAME = re.compile(rb"(?:event: ([!-~]{1,256})\n)?data: (.*)")
_LAST_DATA, _LAST_EVENT = (
    re.compile(rb"(?s:.*)\n%b(?:: ?(.*))?$" % name, re.MULTILINE) for name in (b"data", b"event")
)
_LINE_LIMIT = FRAME_LIMIT + len(b"data: ") + 1
_NAME_LIMIT = 256


class Framer(ABC):
    """One body's cutting into frames. It belongs to one judge."""

    separator: bytes
    """What lay between two of the frames that `take` returns."""
    grew_at: int | None = None
    """How far before the end of the newest text the unfinished frame last gained data."""
    is_lost = False
    """Whether it can no longer tell where frames begin."""

    def join(self, chunks: list[bytes]) -> bytes:
        """Text for `take`. Each of `chunks` is replaced by what it contributes."""
        return b"".join(chunks)

    @abstractmethod
    def take(self, text: bytes) -> tuple[list[bytes], int]:
        """The frames that `text` finishes, and how many of its bytes lie after them."""

    @abstractmethod
    def parse(self, raw: bytes) -> Frame | None:
        """None if there is nothing but comments, blanks and fields without a payload."""

    def searchable(self, frames: list[bytes]) -> bytes | None:
        """Bytes in which the names and data of `frames` can be found, or None if unsure."""
        return self.separator.join(frames)

    @property
    @abstractmethod
    def data_held(self) -> int: ...

    @abstractmethod
    def head(self) -> Frame:
        """The start of the unfinished frame, which must hold data."""

    @abstractmethod
    def unterminated(self) -> bytes | None:
        """What is held, as a frame that the body's end terminates. None if it is half a frame."""


class _Separated(Framer):
    """Frames of text, with a separator after each."""

    def __init__(self) -> None:
        self._line = b""
        self._last_visible = b""

    def take(self, text: bytes) -> tuple[list[bytes], int]:
        end = self._end_of_frames(text)
        frames = (self._release() + text[:end]).split(self.separator) if end else []
        self.grew_at = None
        if rest := text[end:]:
            self._hold(rest)
            self._last_visible = rest.rstrip()[-1:] or self._last_visible
        return frames, len(rest)

    def _end_of_frames(self, text: bytes) -> int:
        start = text.rfind(self.separator)
        return start + len(self.separator) if start >= 0 else 0

    def _held(self) -> bytes:
        return self._line

    def _release(self) -> bytes:
        held, self._line = self._held(), b""
        return held

    def _extend_line(self, text: bytes) -> None:
        self._line += text[: _LINE_LIMIT - len(self._line)]

    @abstractmethod
    def _hold(self, text: bytes) -> None: ...

    def unterminated(self) -> bytes | None:
        raw = self._held()
        data = frame.data if (frame := self.parse(raw)) else b""
        if len(data) > FRAME_LIMIT:
            return raw if self._last_visible == b"}" else None
        data = data.strip()
        if data.startswith(b"{"):
            try:
                json.loads(data.decode(errors="replace"))
            except (ValueError, RecursionError):
                return None
        return None if data and data != DONE and DONE.startswith(data) else raw


class Lines(_Separated):
    """NDJSON: a frame a line."""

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
        return Frame(None, self._line[:HEAD])


class ServerSentEvents(_Separated):
    """SSE, with any of its three line ends."""

    separator = b"\n\n"

    def __init__(self) -> None:
        super().__init__()
        self._event_line = b""
        self._data_lines = b""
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

    def _held(self) -> bytes:
        return self._event_line + self._data_lines + self._line

    def _release(self) -> bytes:
        held = super()._release()
        self._event_line, self._data_lines, self._data_size = b"", b"", 0
        return held

    def _hold(self, text: bytes) -> None:
        lines, newline, rest = text.rpartition(b"\n")
        if newline:
            self._hold_lines(b"\n" + self._line + lines, len(rest))
            self._line = b""
        self._extend_line(rest)
        if self._line.startswith(b":"):
            self._line = b":"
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
        if usual := _USUAL_FRAME.fullmatch(raw):
            return Frame(usual[1].decode() if usual[1] else None, usual[2])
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
