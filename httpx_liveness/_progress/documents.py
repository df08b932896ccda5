"""Reads a body that has no frames, which is usually one JSON document."""

from __future__ import annotations

from json import JSONDecodeError
from typing import Any

from . import bodies, json_values, provider_errors, rules
from .answer import Answer
from .dialects import CHAT, Dialect
from .json_values import HEAD, Json
from .provider_errors import ProviderError

DOCUMENT_LIMIT = 16 * 1024 * 1024
"""A dialect's document is parsed whole up to this size. Of any other, only the head is read."""

_ANSWER_FIELDS = (
    *("choices", "candidates", "output", "outputs", "steps", "content", "response"),
    *("data", "embedding", "embeddings", "results"),
)


class Document:
    """Its head is read as it comes, and the whole once the body has ended."""

    def __init__(self, media: str, status: int, dialect: Dialect | None) -> None:
        self.head = b""
        self.is_whole = False
        """Whether its JSON has closed. Past its head, that is known only at the end."""
        self.is_cut = False
        self.is_good = False
        """Whether it is known to be more than an error."""
        self.error: ProviderError | None = None
        self.stopped_at_length = False
        self._media, self._status, self._dialect = media, status, dialect
        self._limit = DOCUMENT_LIMIT if dialect else HEAD
        self._size = 0
        self._parts: list[bytes] = []
        self._last_character = b""

    @property
    def is_json(self) -> bool:
        return self.head.startswith((b"{", b"["))

    @property
    def is_past_limit(self) -> bool:
        return self._size > self._limit

    @property
    def is_no_answer(self) -> bool:
        """Whether it is a proxy's HTML page, or `[DONE]` outside any frame."""
        return bodies.is_page(self._media, self.head) or rules.DONE.startswith(self.head.rstrip())

    @property
    def is_empty(self) -> bool:
        return not self.head.strip(b"{}[] \t\r\n")

    def add(self, text: bytes) -> None:
        is_in_head = self._size < HEAD
        self.head += text[: HEAD - len(self.head)]
        self._size += len(text)
        self._last_character = text.rstrip()[-1:] or self._last_character
        self.is_whole, self.error = False, None
        if self.is_past_limit or not self.is_json:
            self._parts.clear()
        else:
            self._parts.append(text)
        if is_in_head:
            self._read_head()

    def _read_head(self) -> None:
        if not self.is_json or (self._size >= HEAD and not self._mentions_error):
            self.is_good = True
        elif self._size <= HEAD and self._seems_closed and self._parse():
            self.is_good = self.error is None
        elif not self.is_good:
            start = _first_object(json_values.parse_head(self.head))
            self.is_good = _has_answer(start) or (self._size >= HEAD and not _is_error(start))

    @property
    def _mentions_error(self) -> bool:
        """Few documents do, and this spares the others the parsing of their head."""
        return self._status >= 400 or b'"error"' in self.head

    @property
    def _seems_closed(self) -> bool:
        return self._last_character in (b"}", b"]")

    def end(self) -> None:
        if self.is_whole or not self.is_json:
            return
        self.is_cut = False
        if self.is_past_limit or not (self._parse() or self._parse_last_line()):
            self.is_cut |= not self._seems_closed
            if self._mentions_error:
                self._find_error(_first_object(json_values.parse_head(self.head)))
        self.is_good |= self.error is None and not self.is_cut
        self._parts.clear()

    def _parse(self) -> bool:
        """Read all that has come, and say whether it is one whole JSON value."""
        text = b"".join(self._parts).rstrip().decode(errors="replace")
        try:
            value = json_values.DECODER.decode(text)
        except JSONDecodeError as error:
            self.is_cut = error.pos == len(text) or error.msg.startswith("Unterminated")
            return False
        except (ValueError, RecursionError):
            return False
        self.is_cut = False
        # Without `alt=sse`, Gemini streams an array of documents, and an error is the last one.
        document = _first_object(value[-1:] if type(value) is list else value)
        if not self._find_error(document) and self._dialect:
            self._read_ending(document, self._dialect)
        self.is_whole = True
        return True

    def _parse_last_line(self) -> bool:
        """Gateways label Ollama's stream as one document. Its last line says how it ended."""
        if not (self._dialect and self._dialect.streams_by_default):
            return False
        first, _, others = b"".join(self._parts).rstrip().partition(b"\n")
        if not others or json_values.parse(first) is None:
            return False
        self._parts = [others.rpartition(b"\n")[2]]
        return self._parse()

    def _find_error(self, document: Json) -> bool:
        if self._status >= 400 or (_is_error(document) and not _has_answer(document)):
            self.error = provider_errors.read(document, self._status)
        return self.error is not None

    def _read_ending(self, document: Json, proposed: Dialect) -> None:
        dialect = CHAT if "choices" in document else proposed  # Any path may carry chat.
        answer = Answer(dialect)
        try:
            dialect.read_document(document, answer)
        except rules.WRONG_TYPE:
            return
        self.error, self.stopped_at_length = answer.error, answer.stopped_at_length


def _first_object(value: Any) -> Json:
    first = value[0] if value and type(value) is list else value
    return first if type(first) is dict else {}


def _is_error(document: Json) -> bool:
    return bool(document.get("error")) or "error" in (document.get("type"), document.get("object"))


def _has_answer(document: Json) -> bool:
    return any(map(document.get, _ANSWER_FIELDS)) or type(document.get("message")) is dict
