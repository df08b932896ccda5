"""Cuts Bedrock's binary stream into frames, wherever the chunks were split.

A message is a prelude (its length, the length of its headers, and their CRC), the headers, a
payload and another CRC. Only the prelude's CRC is checked: it says whether the length can be
believed. The rest is for the caller's own decoder to check.
"""

from __future__ import annotations

import base64
import json
import struct
import zlib

from . import json_values
from .framing import FRAME_LIMIT, Framer, RawFrame
from .json_values import HEAD

MEDIA = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CRC_SIZE = 4
_KEPT = _PRELUDE.size + HEAD + FRAME_LIMIT + 1 + _CRC_SIZE
"""Of a longer message only this much is held, whatever length it claims."""
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""By a header's type. Strings and byte arrays carry their own."""


class EventStream(Framer):
    """Bedrock's binary frames."""

    has_grown = True

    def __init__(self) -> None:
        self._message = b""
        self._missing = _PRELUDE.size  # The bytes that the prelude lacks, and then the message.

    def take(self, text: bytes) -> list[RawFrame]:
        frames, at = [], 0
        while at < len(text) and not self.is_lost:
            piece = text[at : at + self._missing]
            at, self._missing = at + len(piece), self._missing - len(piece)
            self._message += piece[: _KEPT - len(self._message)]
            if self._missing:
                break
            if len(self._message) == _PRELUDE.size:
                self._read_prelude()
            else:
                frames.append(_frame_in(self._message[:-_CRC_SIZE]))
                self._message, self._missing = b"", _PRELUDE.size
        self.lines += len(frames)
        return frames

    def _read_prelude(self) -> None:
        length, headers_size, crc = _PRELUDE.unpack(self._message)
        self._missing = length - _PRELUDE.size
        is_sound = headers_size <= min(HEAD, self._missing - _CRC_SIZE)
        self.is_lost = not (is_sound and crc == zlib.crc32(self._message[:8]))

    def data_held(self) -> int:
        return len(self._message)

    def unfinished(self) -> RawFrame:
        return _frame_in(self._message)


def _frame_in(message: bytes) -> RawFrame:
    payload_at = _PRELUDE.size + _PRELUDE.unpack_from(message)[1]
    headers, payload = _headers(message[_PRELUDE.size : payload_at]), message[payload_at:]
    if headers.get(":message-type") in ("exception", "error"):
        # An exception's name is in a header. AWS's other protocols put it in the JSON, as here.
        fields = json_values.parse_head(payload)
        kind = {"__type": headers.get(":exception-type") or headers.get(":error-code")}
        return "error", json.dumps(kind | fields if type(fields) is dict else kind).encode()
    name = headers.get(":event-type", "")
    if name != "chunk":
        return name, payload
    try:
        return "", base64.b64decode(json_values.parse(payload)["bytes"])
    except (ValueError, LookupError, TypeError):
        return "", payload


def _headers(text: bytes) -> dict[str, str]:
    found, at = {}, 0
    while at < len(text) and (type_at := at + 1 + text[at]) < len(text):
        name, at = text[at + 1 : type_at], type_at + 1
        size = _VALUE_SIZES.get(text[type_at])
        if size is None:
            size, at = int.from_bytes(text[at : at + 2], "big"), at + 2
        found[name.decode("latin-1")], at = text[at : at + size].decode("latin-1"), at + size
    return found
