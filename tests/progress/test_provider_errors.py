"""What each provider's errors say about sending the request again."""

import json

import pytest
from support.progress import CHAT, GEMINI, watch

KINDS = ("is_transient", "is_throttle", "is_unknown", "is_out_of_credit")
FINAL, UNKNOWN, SPENT = set(), {"is_unknown"}, {"is_out_of_credit"}
TRANSIENT, THROTTLE = {"is_transient"}, {"is_transient", "is_throttle"}
DASHSCOPE = "See https://help.aliyun.com/zh/model-studio/error-code#token-limit"
OUTSIDE_QUOTA = "You exceeded your current quota. Quota exceeded for metric: requests"


def error_in(document, status=200, path=CHAT):
    body = json.dumps(document).encode()
    return watch(body, path=path, content_type="application/json", status=status, end=True).error


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (200, {"type": "overloaded_error"}, THROTTLE),
        (200, {"type": "too_many_requests", "code": "no_capacity"}, THROTTLE),
        (200, {"code": "service_unavailable"}, THROTTLE),
        (200, {"status": "RESOURCE_EXHAUSTED"}, THROTTLE),
        (200, {"code": 500, "message": "Context size has been exceeded."}, TRANSIENT),
        (200, {"type": "api_error"}, TRANSIENT),
        (200, {"code": 422}, FINAL),
        (200, {"type": "invalid_request_error"}, FINAL),
        (200, {"type": "authentication_error"}, FINAL),
        (200, {"code": "content_filter"}, FINAL),
        (200, {"code": "context_length_exceeded"}, FINAL),
        (200, "The input exceeds the context window", FINAL),
        (200, "error parsing tool call: raw='{'", UNKNOWN),
        (200, {"code": "new_kind"}, UNKNOWN),
        (200, {"code": 402}, SPENT),
        (400, {"code": "server_error"}, FINAL),
        (400, {"message": "Your credit balance is too low"}, SPENT),
        (400, {"message": "You have reached your specified API usage limits."}, FINAL),
        (402, {"message": "Pay first"}, SPENT),
        (429, {"message": OUTSIDE_QUOTA}, THROTTLE),
        (429, {"code": "token_quota_exceeded"}, THROTTLE),
        (429, {"code": "insufficient_quota", "message": DASHSCOPE}, THROTTLE),
        (429, {"code": "insufficient_quota"}, SPENT),
        (429, {"code": "organization_usage_limit_exceeded"}, SPENT),
        (429, {"code": "quota_exceeded"}, SPENT),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}]}, SPENT),
        (429, {"code": "project_spend_limit_exceeded", "type": "insufficient_quota"}, FINAL),
        (429, {"type": "budget_exceeded"}, FINAL),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m"}, FINAL),
        (498, {"code": "capacity_exceeded"}, THROTTLE),
    ],
)
def test_kinds_of_error(status, error, expected):
    found = error_in({"error": error}, status)
    assert {kind for kind in KINDS if getattr(found, kind)} == expected


@pytest.mark.parametrize(
    "document", [{"choices": None}, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}]
)
def test_a_bad_sample_is_an_unknown_error(document):
    error = error_in(document, path=GEMINI if "candidates" in document else CHAT)
    assert error.is_unknown and not error.is_overlooked


@pytest.mark.parametrize(("delay", "seconds"), [("6s", 6), ("0.35s", 0.35), ("soon", None)])
def test_geminis_retry_delay(delay, seconds):
    details = [{"links": [{"url": "x" * 5000}]}, {"@type": "RetryInfo", "retryDelay": delay}]
    for document in ({"error": {"details": details}}, [{"error": {"details": details}}]):
        assert error_in(document, 429).retry_after == seconds
