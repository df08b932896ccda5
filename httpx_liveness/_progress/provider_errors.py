"""Which of a provider's errors may pass if the request is sent again, as data.

An error does not show its dialect, and gateways hand on the errors of the provider behind them.
So a name counts in any dialect.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504, *range(520, 530)})
_TRANSIENT_BY_DIALECT = {
    "anthropic": ("overloaded_error", "api_error", "timeout_error", "rate_limit_error"),
    "responses": (
        *("server_error", "server_is_overloaded", "rate_limit_exceeded", "vector_store_timeout"),
    ),
    "chat": ("internal_server_error",),
    "gemini": ("UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED"),
    "bedrock": (
        *("internalServerException", "modelStreamErrorException", "modelTimeoutException"),
        *("serviceUnavailableException", "throttlingException"),
    ),
}
_TRANSIENT_CODES = frozenset(
    {name.lower() for names in _TRANSIENT_BY_DIALECT.values() for name in names}
    | set(map(str, _TRANSIENT_STATUSES))
)
# "You exceeded your current quota" is missing on purpose: Gemini says that of a minute's quota too.
_SPENT = re.compile(
    r"insufficient[ _](?:quota|credit|balance|funds)|credit[ _]balance|out of credits"
    r"|credits? (?:are|is|have been) (?:depleted|exhausted)|all available credits"
    r"|billing_(?:error|hard_limit|not_active)|spend(?:ing)?[ _](?:limit|cap)"
    r"|budget_exceeded|exceeded_current_quota|usage_limit_reached|quotaId\W+\w*PerDay",
    re.IGNORECASE,
)
_SPENT_CODE = "insufficient_quota"
_CODE_FIELDS = ("code", "__type", "type", "status", "status_code")
_CODE = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_NO_CODE = ("error", "response.error", "response.failed", "None", "null")
_TEXT_LIMIT = 4096
_ERROR_OBJECT = re.compile(r'"error"\s*:\s*(?=\{)')
_CODE_MEMBER = re.compile(rf'"({"|".join(_CODE_FIELDS)})"\s*:\s*(?:"([^"]*)"|(\d{{1,9}})\b)')


class ProviderError(NamedTuple):
    """An error that a body ends in."""

    code: str | None
    """The provider's name or number for it. Never its message, which may quote the prompt."""
    is_transient: bool
    is_finish: bool
    """Whether it came as the answer's finish reason, which SDKs pass over in silence."""
    is_unknown: bool = False
    is_throttle: bool = False
    is_out_of_credit: bool = False
    retry_after: float | None = None


FINISH_ERRORS = {
    reason: ProviderError(reason, is_transient, is_finish=True)
    for reason, is_transient in {
        "error": True,  # Chat.
        "insufficient_system_resource": True,
        "ERROR": True,  # Cohere.
        "TIMEOUT": True,
        "MALFORMED_FUNCTION_CALL": False,  # Gemini.
    }.items()
}
"""By finish reason. A length limit, a filter and a refusal are answers."""


def is_transient_status(status: int) -> bool:
    return status in _TRANSIENT_STATUSES


def from_document(document: object) -> ProviderError:
    """The error that a parsed frame or document holds under `error`, or else itself is."""
    if type(document) is not dict:
        return _from_fields({}, "")
    inner = document.get("error")
    fields = inner if type(inner) is dict else document
    texts = (inner, document.get("detail"), fields.get("message"), fields.get("details"))
    try:
        text = " ".join(str(text)[:_TEXT_LIMIT] for text in texts if text)
    except RecursionError:
        text = ""
    return _from_fields(fields, text)


def from_start(start: bytes) -> ProviderError:
    """The same, from as much of the JSON as there is."""
    text = start.decode(errors="replace")
    if found := _ERROR_OBJECT.search(text):
        text = text[found.end() :]
    try:
        return from_document(json.JSONDecoder().raw_decode(text.lstrip("[ \t\r\n"))[0])
    except (ValueError, RecursionError):
        text = text[:_TEXT_LIMIT]
    # Without an error object, a `type` further in could be that of a tool or of some content.
    members = _CODE_MEMBER.findall(text if found else text.lstrip("[{").partition("{")[0])
    return _from_fields({key: name or number for key, name, number in reversed(members)}, text)


def _from_fields(fields: Mapping[str, object], text: str) -> ProviderError:
    values = (str(value) for value in map(fields.get, _CODE_FIELDS) if type(value) in (str, int))
    codes = [value for value in values if _CODE.fullmatch(value) and value not in _NO_CODE]
    if _SPENT.search(" ".join([*codes, text])):
        return ProviderError(next(filter(_SPENT.search, codes), _SPENT_CODE), False, False)
    is_transient = not _TRANSIENT_CODES.isdisjoint(map(str.lower, codes))
    return ProviderError(codes[0] if codes else None, is_transient, False)


def under_status(error: ProviderError, status: int) -> ProviderError:
    """An error status decides whether it is transient, unless quota or credit is spent."""
    if status < 400:
        return error
    is_spent = _SPENT.search(error.code or "")
    return error._replace(is_transient=is_transient_status(status) and not is_spent)
