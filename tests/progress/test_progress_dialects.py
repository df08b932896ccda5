"""Which requests are model calls, and what their paths say."""

import pytest
from support.progress import endpoint_of

VERTEX = "/v1/projects/p/locations/l/publishers"
ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.m:0"


@pytest.mark.parametrize(
    ("path", "dialect", "model", "streams"),
    [
        ("/v1/chat/completions", "chat", None, None),
        ("/V1/Completions/", "chat", None, None),
        ("/endpoints/e/openai", "chat", None, None),
        ("/openai/deployments/My%20GPT/chat/completions", "chat", "My GPT", None),
        ("/openai/deployments/d/responses", "responses", "d", None),
        ("/backend-api/codex/responses", "responses", None, None),
        ("/v1/messages", "anthropic", None, None),
        (f"{VERTEX}/anthropic/models/claude%402026:rawPredict", "anthropic", "claude@2026", None),
        (f"{VERTEX}/mistralai/models/m:streamRawPredict", "anthropic", "m", True),
        ("/v1/projects/p/locations/l/endpoints/7:rawPredict", "anthropic", None, None),
        ("/v1beta/models/gemini-3:generateContent", "gemini", "gemini-3", None),
        ("/v1beta/tunedModels/t%3AstreamGenerateContent", "gemini", "t", True),
        (f"/models/gateway{VERTEX}/google/models/g:streamGenerateContent", "gemini", "g", True),
        ("/v1beta/interactions", "interactions", None, None),
        ("/api/generate", "ollama", None, None),
        ("/v2/chat", "cohere", None, None),
        ("/model/us.m-v1%3A0/converse", "bedrock", "us.m-v1:0", None),
        (f"/model/{ARN.replace('/', '%2F')}/converse-stream", "bedrock", ARN, True),
        (f"/model/{ARN}/invoke-with-response-stream", "bedrock", ARN, True),
        (f"/model/{'m' * 999}/invoke", "bedrock", "m" * 256, None),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_path_proposes_a_dialect(path, dialect, model, streams):
    call = endpoint_of(path, query="api-version=1")
    assert (call.dialect.name, call.model, call.streams) == (dialect, model, bool(streams))


@pytest.mark.parametrize(
    ("path", "query", "dialect"),
    [
        ("/v1/responses/resp_1", "stream=true", "responses"),
        ("/v1/responses/resp_1/", "starting_after=4&stream=True", "responses"),
        ("/v1beta/interactions/i1", "last_event_id=9", "interactions"),
    ],
)
def test_a_get_can_resume_a_stream(path, query, dialect):
    call = endpoint_of(path, "GET", query)
    assert (call.dialect.name, call.streams, call.is_resumed) == (dialect, True, True)


@pytest.mark.parametrize(
    ("method", "path", "query"),
    [
        ("GET", "/v1/messages", "stream=true"),
        ("GET", "/v1/chat/completions/c1", "stream=true"),
        ("GET", "/v1/responses/resp_1", ""),
        ("GET", "/v1/responses/resp_1", "stream=false&upstream=true"),
        ("GET", "/v1/responses/resp_1/input_items", "stream=true"),
        ("DELETE", "/v1/responses", ""),
        ("POST", "/v1/responses/resp_1/cancel", ""),
        ("POST", "/v1/messages/count_tokens", ""),
        ("POST", "/v1/autocompletions", ""),
        ("POST", "/chain/invoke", ""),
        ("POST", "/api/pull", ""),
        ("POST", "", ""),
    ],
)
def test_other_requests_are_not_model_calls(method, path, query):
    assert endpoint_of(path, method, query) is None
