"""What a provider's error says about sending the request again.

An error does not show its dialect, and gateways hand on the errors of the provider behind them.
So a name counts in any dialect, and in any letter case.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from . import envelope
from .json_values import Json

_TRANSIENT_STATUSES = frozenset({408, 429, 498, 500, 502, 503, 504, *range(520, 530)})
_THROTTLES = frozenset(
    {
        *("429", "498", "503", "529"),
        *("overloaded_error", "rate_limit_error"),  # Anthropic.
        *("server_is_overloaded", "rate_limit_exceeded", "slow_down"),  # OpenAI.
        *("too_many_requests", "no_capacity", "capacity_exceeded"),  # Azure and Groq.
        *("resource_exhausted", "unavailable", "service_unavailable"),  # Gemini.
        *("throttlingexception", "serviceunavailableexception"),  # Bedrock.
    }
)
_OTHER_TRANSIENT = frozenset(
    {
        *map(str, _TRANSIENT_STATUSES),
        *("api_error", "timeout_error"),  # Anthropic.
        *("server_error", "internal_server_error", "vector_store_timeout"),  # OpenAI.
        *("internal", "deadline_exceeded"),  # Gemini.
        *("internalserverexception", "modelstreamerrorexception", "modeltimeoutexception"),
    }
)
_FINAL_CODE = re.compile(
    r"^4\d\d$|invalid|bad_?request|validation|unsupported|not_?found|precondition|mismatch|image"
    r"|too_(?:large|long)|filter|policy|safety|moderation|auth|permission|denied|forbidden"
)

# These are looked for in the codes and the message, in lower case.
_TOO_LONG = re.compile(r"context[ _](?:length|window|size)|(?:prompt|input) is too long")
_LARGER_THAN_THE_LIMIT = "request too large"
_BUDGET = re.compile(
    r"spend(?:ing)?[ _](?:limit|cap)|billing_hard_limit|specified \w+ usage limit"
    r"|budget(?:_| has been )exceeded|key limit exceeded"
)
# "You exceeded your current quota" is missing on purpose: Gemini says that of a minute's quota too.
_SPENT = re.compile(
    r"insufficient[ _](?:quota|credit|balance|funds)|credit[ _]balance|out of credits"
    r"|credits? (?:are|is|have been) (?:depleted|exhausted)|all available credits"
    r"|billing_(?:error|not_active)|exceeded_current_quota|\bquota_exceeded"
    r"|usage_limit_(?:reached|exceeded)|quotaid \w*perday"
)
# DashScope calls its limit on tokens a minute `insufficient_quota`, and links to this section.
_PER_MINUTE = "error-code#token-limit"
_RETRY_DELAY = re.compile(r"retrydelay (\d{1,9}(?:\.\d+)?)s")

# Finish reasons. A length limit, a filter and a refusal are answers, and not errors.
_BROKE_OFF = (
    *("error", "abort", "aborted", "timeout", "server_interrupted", "network_error"),
    "insufficient_system_resource",
)
_BAD_SAMPLE = (
    *("malformed_function_call", "malformed_response", "unexpected_tool_call"),  # Gemini.
    *("malformed_model_output", "malformed_tool_use"),  # Bedrock.
)

_CODE_FIELDS = ("code", "__type", "type", "status", "status_code")
_CODE = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_NO_CODE = ("error", "response.error", "response.failed", "None", "null")
_TEXT_LIMIT = 16 * 1024


class ProviderError(NamedTuple):
    """An error that a body ends in."""

    code: str | None
    """The provider's name or number for it. Never its message, which may quote the prompt."""
    is_transient: bool = False
    is_overlooked: bool = False
    """Whether the server has put it only where SDKs do not look, such as in a finish reason."""
    is_unknown: bool = False
    is_throttle: bool = False
    """Whether it names an overload or a rate limit."""
    is_out_of_credit: bool = False
    """Whether credit or a quota has run out. A budget that somebody has set is not that."""
    retry_after: float | None = None
    """The seconds in Gemini's `retryDelay`."""

    @property
    def is_final(self) -> bool:
        return not (self.is_transient or self.is_unknown)


def is_transient_status(status: int) -> bool:
    return status in _TRANSIENT_STATUSES


def read(value: object, status: int = 200) -> ProviderError:
    """The error that `value` holds under `error`, or else is. An error status outranks its code."""
    outer: Json = value if type(value) is dict else {"error": value}
    fields = outer["error"] if type(outer.get("error")) is dict else outer
    names = [str(name) for name in map(fields.get, _CODE_FIELDS) if type(name) in (str, int)]
    names = [name for name in names if _CODE.fullmatch(name) and name not in _NO_CODE]
    code = names[0] if names else None
    codes = {str(status)} if status >= 400 else {name.lower() for name in names}
    said = [outer.get("error") if fields is outer else None, outer.get("detail")]
    leaves = envelope.leaves([*said, fields.get("details"), fields.get("message"), names])
    text = " ".join(f"{key} {leaf}" for key, leaf in leaves if type(leaf) is str)
    text = text[:_TEXT_LIMIT].lower()

    if _BUDGET.search(text) or _LARGER_THAN_THE_LIMIT in text:
        return ProviderError(code)
    if "402" in codes or (_SPENT.search(text) and _PER_MINUTE not in text):
        return ProviderError(code, is_out_of_credit=True)
    is_throttle = _PER_MINUTE in text or not _THROTTLES.isdisjoint(codes)
    if is_throttle or not _OTHER_TRANSIENT.isdisjoint(codes):
        delay = _RETRY_DELAY.search(text)
        seconds = float(delay[1]) if delay else None
        return ProviderError(code, is_transient=True, is_throttle=is_throttle, retry_after=seconds)
    is_final = status >= 400 or any(map(_FINAL_CODE.search, codes)) or _TOO_LONG.search(text)
    return ProviderError(code, is_unknown=not is_final)


def broke_off(value: object) -> ProviderError:
    """An error that comes inside half an answer. It is transient unless it is known to be final."""
    error = read(value)
    if error.is_final:
        return error
    return ProviderError(error.code, is_transient=True, is_overlooked=True)


def unknown(code: str) -> ProviderError:
    return ProviderError(code, is_unknown=True)


def of_finish(reason: str) -> ProviderError | None:
    if reason.lower() in _BROKE_OFF:
        return ProviderError(reason, is_transient=True, is_overlooked=True)
    return unknown(reason) if reason.lower() in _BAD_SAMPLE else None
