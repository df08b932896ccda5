"""What the start of a JSON document shows: an answer, an error, or neither yet."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import provider_errors
from .provider_errors import FINISH_ERRORS, ProviderError

_TOKEN = re.compile(rb'[{}\[\]]|"(?:[^"\\]|\\.)*"?')
_FILLED = rb'\s*:\s*(?:"[^"]|[{\[]\s*[^\s}\]]|[\dt])'
_ERROR = re.compile(rb'"error"%b|"(?:type|object)"\s*:\s*"error"' % _FILLED)
_ANSWER = re.compile(
    rb'"(?:choices|candidates|output|outputs|steps|content|response|data|embeddings?|results)"'
    rb'%b|"message"\s*:\s*\{' % _FILLED
)
_FAILED = re.compile(rb'"status"\s*:\s*"failed"')
_FINISH_ERROR = re.compile(
    rb'"finish(?:_r|R)eason"\s*:\s*"(%b)"' % "|".join(FINISH_ERRORS).encode()
)


def _top_level_strings(start: bytes) -> Iterator[int]:
    """Where each string of the outermost object begins. Gemini streams an array of objects."""
    depth = 0
    for token in _TOKEN.finditer(start, start.startswith(b"[")):
        if token[0] in b"{[":
            depth += 1
        elif token[0] in b"]}":
            depth -= 1
            if depth <= 0:
                return
        elif depth == 1:
            yield token.start()


def _closes(start: bytes) -> bool:
    tokens = _TOKEN.findall(start)
    return sum(map(tokens.count, (b"{", b"["))) <= sum(map(tokens.count, (b"}", b"]")))


def is_whole(start: bytes) -> bool:
    return start.rstrip().endswith((b"}", b"]")) and _closes(start)


def is_cut(document: bytes) -> bool:
    """Whether it surely stops short. Few do, so brackets that add up are taken at their word."""
    opened = document.count(b"{") + document.count(b"[")
    return opened != document.count(b"}") + document.count(b"]") and not _closes(document)


def is_error(start: bytes) -> bool | None:
    """Whether an error comes before any answer, at the top level. None if neither has come."""
    for position in _top_level_strings(start):
        if _ERROR.match(start, position):
            return True
        if _ANSWER.match(start, position):
            return False
    return None


def error_in(start: bytes, *, is_answer: bool) -> ProviderError | None:
    """`is_answer` says that a model's answer was expected, which can also fail by its finish."""
    if _ERROR.search(start) and is_error(start):
        return provider_errors.from_start(start)
    if not is_answer:
        return None
    if finish := _FINISH_ERROR.search(start):
        return FINISH_ERRORS[finish[1].decode()]
    if _FAILED.search(start) and any(_FAILED.match(start, at) for at in _top_level_strings(start)):
        return provider_errors.from_start(start)._replace(is_finish=True)
    return None
