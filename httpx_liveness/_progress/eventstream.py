"""Cuts Bedrock's binary stream into frames, wherever the chunks were split.

A message is a prelude (its length, the length of its headers, and their CRC), the headers, a
payload and another CRC. Only the prelude's CRC is checked: it says whether the length can be
believed. The rest is for the caller's own decoder to check.
"""

from __future__ import annotations

import base64
import binascii
import json
import re
import struct
import zlib

from .framing import Framer
from .rules import FRAME_LIMIT, HEAD, Frame

MEDIA = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CRC_SIZE = 4
_WRAPPED = re.compile(rb'"bytes"\s*:\s*"([^"]*)')
_KEPT = _PRELUDE.size + HEAD + FRAME_LIMIT + 1 + _CRC_SIZE
"""Of a longer message only this much is held, whatever length it claims."""
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""By a header's type. Strings and byte arrays carry their own."""


def _length(text: bytes, start: int) -> int | None:
    """Of the message at `start`, or None if no message starts there."""
    length, headers, crc = _PRELUDE.unpack_from(text, start)
    is_sound = crc == zlib.crc32(text[start : start + 8])
    return length if is_sound and length >= _PRELUDE.size + headers + _CRC_SIZE else None


def _headers(text: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    while at < len(text) and (type_at := at + 1 + text[at]) < len(text):
        name, at = text[at + 1 : type_at], type_at + 1
        size = _VALUE_SIZES.get(text[type_at])
        if size is None:
            size, at = int.from_bytes(text[at : at + 2], "big"), at + 2
        found[name], at = text[at : at + size], at + size
    return found


def _with_type(payload: bytes, kind: str) -> bytes:
    """An exception's name is in a header. AWS's other protocols put it in the JSON, as here."""
    members = payload.strip()
    has_members = members.startswith(b"{") and members.strip(b"{ }")
    rest = b", " + members[1:] if has_members else b"}"
    return b'{"__type": ' + json.dumps(kind).encode() + rest


class EventStream(Framer):
    """Bedrock's binary frames."""

    separator = b""

    def __init__(self) -> None:
        self._start = b""  # Of the unfinished message.
        self._missing = 0  # Of its length, once its prelude is whole.

    def take(self, text: bytes) -> tuple[list[bytes], int]:
        frames, at = [], 0
        self.grew_at = 0
        if self.is_lost:
            return [], len(text)
        if self._missing:
            at = min(self._missing, len(text))
            self._start += text[: min(at, _KEPT - len(self._start))]
            self._missing -= at
            if self._missing:
                return [], len(text)
            frames.append(self._start)
        else:
            text = self._start + text
        while len(text) - at >= _PRELUDE.size:
            length = _length(text, at)
            if length is None:
                self.is_lost = True
                break
            if at + length > len(text):
                self._missing = at + length - len(text)
                break
            frames.append(text[at : at + length])
            at += length
        self._start = text[at : at + _KEPT]
        return frames, len(text) - at

    def parse(self, raw: bytes) -> Frame:
        length, headers_size, _ = _PRELUDE.unpack_from(raw)
        if headers_size > HEAD:
            return Frame(None, bytes(FRAME_LIMIT + 1))  # Like any frame that is too large to read.
        payload_at = _PRELUDE.size + headers_size
        headers = _headers(raw[_PRELUDE.size : payload_at])
        payload = raw[payload_at : min(length, _KEPT) - _CRC_SIZE]
        if headers.get(b":message-type") in (b"exception", b"error"):
            kind = headers.get(b":exception-type") or headers.get(b":error-code", b"")
            return Frame("error", _with_type(payload, kind.decode(errors="replace")))
        name = headers.get(b":event-type", b"").decode(errors="replace")
        if name == "chunk" and len(payload) <= FRAME_LIMIT:
            try:
                return Frame(None, base64.b64decode(json.loads(payload)["bytes"]))
            except (ValueError, LookupError, TypeError, RecursionError):
                pass
        return Frame(name or None, payload)

    def searchable(self, frames: list[bytes]) -> bytes | None:
        text = b"".join(frames)
        wrapped = _WRAPPED.findall(text)
        if b"\\" in b"".join(wrapped):  # JSON may escape some of base64's characters.
            return None
        try:
            return b"".join([text, *map(binascii.a2b_base64, wrapped)])
        except ValueError:
            return None

    @property
    def data_held(self) -> int:
        """Once lost, the rest of the body is one large frame, so every byte is progress."""
        return HEAD + 1 if self.is_lost else len(self._start)

    def head(self) -> Frame:
        return Frame(None, b"") if self.is_lost else self.parse(self._start[: 2 * HEAD])

    def unterminated(self) -> None:
        return None
