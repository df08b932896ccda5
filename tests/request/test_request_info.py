"""What is a model call, what of its path is kept, and which may be sent twice."""

import json

import httpx
import pytest

from httpx_liveness._install import selection
from httpx_liveness._progress.answer import UNKNOWN_CHOICES
from httpx_liveness._request.body import RequestBody
from httpx_liveness._request.info import describe_request
from httpx_liveness._request.repeatable import why_unrepeatable
from httpx_liveness._transport.library import header_fields

MODEL = {"model": "m"}
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
GEMINI = "/v1beta/models/m:generateContent"
ANTHROPIC = {"anthropic-version": "2023-06-01"}
FUNCTION = {"type": "function", "name": "mcp__files__read"}
CODE = {"type": "code_interpreter", "container": {"type": "auto"}}


def described(path, document=None, method="POST", headers=None):
    """`document` is JSON, or the body's bytes."""
    content = document if type(document) is bytes else json.dumps(document or {}).encode()
    request = httpx.Request(method, "https://api.test" + path, content=content, headers=headers)
    body = RequestBody(content)
    info = describe_request(request, header_fields(request.headers.raw), body)
    assert selection.is_selected(request, []) is info.is_model_call
    return info, body


def info_of(*arguments, **options):
    return described(*arguments, **options)[0]


def repeatable(*arguments, **options):
    return why_unrepeatable(*described(*arguments, **options)) is None


@pytest.mark.parametrize(
    ("path", "document", "dialect"),
    [
        (CHAT, {}, "chat"),
        ("/v1/agents/completions", {"agent_id": "a"}, "chat"),
        ("/proxy/messages", MODEL, "anthropic"),
        ("/api/chat", {"stream": True}, "ollama"),
        (GEMINI, {}, "gemini"),
        ("/v1beta1/projects/p/locations/global/interactions", {"agent": "a"}, "interactions"),
        ("/v1/embeddings", {}, None),
        ("/openai/deployments/d/embeddings", {}, None),
        ("/api/embed", MODEL, None),
        ("/v2/rerank", MODEL, None),
        ("/v1beta/models/m:batchEmbedContents", {}, None),
        ("/v1/projects/p/locations/l/publishers/google/models/m:predict", {}, None),
        ("/v1/images/edits", b"--boundary", None),
        ("/openai/v1/audio/transcriptions", b"--boundary", None),
        ("/v2/audio/transcriptions", b"--boundary", None),
        ("/v1/responses/compact", MODEL, None),
        ("/v1/conversations", {"inputs": "Hi"}, None),
        ("/v1/conversations/conv_1/restart", {"inputs": "Hi"}, None),
        ("/v1/generate", MODEL, None),
        ("/client/v4/accounts/a/ai/run/@cf/meta/llama", {}, None),
    ],
)
def test_model_calls(path, document, dialect):
    info = info_of(path, document)
    assert (info.is_model_call, info.is_long_running) == (True, False)
    assert (info.dialect and info.dialect.name) == dialect


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("GET", "/v1/responses/resp_1?stream=true", None),
        ("POST", "/v1/threads/runs", None),
        ("POST", "/v1/threads/thread_1/runs/run_1/submit_tool_outputs", None),
        ("POST", "/proxy/threads/1/runs", {"OpenAI-Beta": "assistants=v2"}),
        ("POST", "/v1/agents/sessions", None),
        ("GET", "/v1/agents/sessions/s/events", None),
        ("GET", "/v1/sessions/s/events/stream?beta=true", ANTHROPIC),
    ],
)
def test_runs_sessions_and_resumed_streams_are_long_running(method, path, headers):
    info = info_of(path, {}, method, headers)
    assert info.is_model_call and info.is_long_running


@pytest.mark.parametrize(
    "path",
    [
        *("/rooms/7/messages", "/surveys/7/responses", "/search/completions", "/api/generate"),
        *("/videos/7/embed", "/photos/images/edits", "/v1/generate", "/v1/conversations"),
        *("/v1/conversations/conv_1/items", "/threads/7/runs", "/v1/sessions/7/events"),
        *("/v1/models/iris:predict", "/crm/interactions", "/v1/embeddings/7", "/ai/run/7"),
    ],
)
def test_look_alikes_are_no_model_calls(path):
    info = info_of(path, {"text": "Hi"})
    assert (info.is_model_call, info.dialect, info.wants_stream) == (False, None, False)


def test_json_that_cannot_be_looked_into_is_taken_for_a_model_call():
    headers = {"Content-Encoding": "zstd", "Content-Type": "application/json"}
    assert info_of("/messages", b"\x28\xb5", headers=headers).is_model_call
    assert not info_of("/messages", b"\x28\xb5").is_model_call


def test_install_does_not_parse_a_body_that_it_need_not(monkeypatch):
    monkeypatch.setattr(selection, "RequestBody", None)
    for path, is_selected in [(CHAT, True), ("/v1/messages", True), ("/orders", False)]:
        request = httpx.Request("POST", "https://api.test" + path, json=MODEL, headers=ANTHROPIC)
        assert selection.is_selected(request, []) is is_selected


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        ("/bot123:secret/sendMessage", "/*/*"),
        ("/services/T0/B0/hunter?key=secret", "/*/*/*/*"),
        ("/v1/hunter/openai/chat/completions/", "/v1/*/openai/chat/completions/"),
        ("/v1/threads/thread_1/runs", "/v1/threads/*/runs"),
        ("/v1beta/operations/secret:cancel", "/v1beta/*/*:cancel"),
        ("/v12345678/models/secret", "/*/models/*"),
        (
            "/v1/projects/mine/locations/eu/publishers/google/models/gemini-x:generateContent",
            "/v1/projects/*/locations/*/publishers/google/models/gemini-x:generateContent",
        ),
        ("/v4/accounts/secret/ai/run/@cf/meta/llama", "/v4/accounts/*/ai/run/@cf/meta/llama"),
        ("/model/anthropic.claude-x%3A0/converse-stream", None),
        ("/openai/deployments/big/chat/completions", None),
        ("/api/pull", None),
        ("/", None),
    ],
)
def test_a_path_keeps_only_words_versions_and_the_model(path, kept):
    assert info_of(path).path == (kept or path)


@pytest.mark.parametrize(
    ("path", "document", "choices"),
    [
        (CHAT, {"n": None}, 1),
        (CHAT, {"n": 3, "messages": ["x" * 50_000]}, 3),
        (CHAT, {"n": "3"}, UNKNOWN_CHOICES),
        (CHAT, b"not JSON", UNKNOWN_CHOICES),
        ("/v1/completions", {"prompt": ["a", "b"], "n": 2}, 4),
        ("/v1/completions", {"prompt": [[1, 2], [3]]}, 2),
        ("/v1/completions", {"prompt": [1, 2, 3]}, 1),
        (GEMINI, {"generationConfig": {"candidateCount": 2}}, 2),
        (GEMINI, {"generation_config": {"candidate_count": 2}}, 2),
    ],
)
def test_choices(path, document, choices):
    assert info_of(path, document).choices == choices


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({}, True),
        ({"tools": []}, True),
        ({"tools": [FUNCTION, {"type": "web_search"}]}, True),
        ({"tools": [FUNCTION, {"type": "new_kind"}]}, True),
        ({"tools": [FUNCTION], "mcp_servers": [{"name": "a"}]}, True),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, True),
        ({"tools": [FUNCTION, {"name": "f"}, {"type": "bash_20250124", "name": "bash"}]}, False),
        ({"tools": [{"functionDeclarations": [{"name": "f"}]}]}, False),
        ({"tools": [{"type": "shell", "environment": {"type": "local"}}]}, False),
        ({"toolConfig": {"tools": [{"toolSpec": {"name": "f"}}]}}, False),
    ],
)
def test_whether_the_server_may_run_tools(members, expected):
    path = "/model/m/converse" if "toolConfig" in members else "/v1/messages"
    assert info_of(path, MODEL | members).server_may_run_tools is expected


def shell(**environment):
    return {"tools": [{"type": "shell", "environment": environment}]}


@pytest.mark.parametrize("size", [0, 100_000])
@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"background": True}, False),
        ({"conversation": {"id": "conv_1"}}, False),
        ({"conversation_id": "1"}, False),
        ({"thread": {"type": "continue"}}, False),
        ({"container": "container_1"}, False),
        ({"environment": {}}, False),
        ({"webhook_config": {"uris": ["a"]}}, False),
        ({"mcp_servers": [{"type": "url", "name": "a"}]}, False),
        ({"prompt": {"id": "pmpt_1"}}, False),
        ({"tools": [FUNCTION, {"type": "mcp"}]}, False),
        ({"tools": [{"type": "new_kind", "name": "a"}]}, False),
        ({"tools": [{"googleSearch": {}, "mcpServers": [{"name": "a"}]}]}, False),
        ({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, False),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, False),
        ({"input": [{"type": "additional_tools", "tools": [FUNCTION]}]}, True),
        ({"tool_ids": ["server:mcp:mail"]}, False),
        ({"terminal_id": "t"}, False),
        ({"chat_id": "c"}, False),
        ({"chatId": "c"}, False),
        ({"ConversationID": "c"}, False),
        ({"mcpServers": [{"url": "u"}]}, False),
        ({"thread_id": "t"}, False),
        ({"integrations": ["mcp/shop"]}, False),
        ({"session_id": "s"}, True),
        ({"tools": [{"type": "openrouter:web_search"}, {"type": "advisor_20260301"}]}, True),
        ({"tools": {"function_declarations": [{"name": "f"}]}}, True),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, True),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "new_kind"}}]}}, False),
        ({"input": [{"tools": [{"server_label": "a"}]}]}, False),
        ({"tools": ["mcp/files"]}, False),
        ({"tools": {"type": "mcp"}}, False),
        ({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}, False),
        ({"tools": [CODE], "previous_response_id": "resp_1"}, False),
        (shell(type="container_reference"), False),
        (shell(type="container_auto", network_policy={"type": "allowlist"}), False),
        (shell(type="container_auto", network_policy={"type": "disabled"}), True),
        ({}, True),
        ({"background": False, "conversation": None, "mcp_servers": [], "tools": None}, True),
        ({"prompt": "Hi", "tools": [FUNCTION], "previous_response_id": "resp_1"}, True),
        ({"tools": [CODE, {"type": "code_execution_20260120"}, {"codeExecution": {}}]}, True),
        ({"tools": [{"type": "web_search_preview_2025_03_11"}, {"googleSearch": {}}]}, True),
        ({"tools": [{"type": "namespace", "tools": [FUNCTION]}]}, True),
        ({"tools": [{"name": "f", "input_schema": {"background": True, "type": "mcp"}}]}, True),
        ({"system": '{"server_label": "a", "background": true}', "user": "server_label"}, True),
        ({"metadata": {"conversation_id": "1"}}, True),
    ],
)
def test_what_a_body_leaves_behind(members, expected, size):
    prompt = {"model": "m", "instructions": "x" * size}
    for document in ({**members, **prompt}, {**prompt, **members}):
        assert repeatable(RESPONSES, document) is expected


@pytest.mark.parametrize(
    ("path", "document", "expected"),
    [
        (GEMINI, {}, True),
        ("/v1/embeddings", MODEL, True),
        ("/v2/rerank", MODEL, True),
        ("/v1beta/models/m:embedContent", {}, True),
        ("/v1/embeddings", {}, False),
        (CHAT, {}, True),
        (RESPONSES, {}, False),
        ("/v1/images/generations", MODEL, False),
        ("/threads/7/messages", MODEL, False),
        ("/Sessions/7/chat/completions", MODEL, False),
        ("/v1/threads/runs", MODEL, False),
        ("/orders", MODEL, False),
    ],
)
def test_which_paths_are_repeatable(path, document, expected):
    assert repeatable(path, document) is expected


def test_a_body_that_cannot_be_read_is_not_repeatable():
    for document in (
        b"--boundary",
        b'{"model": "m"',
        b"[]",
    ):
        assert not repeatable(GEMINI, document)


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"chat_id": "secret"}, "`chat_id`"),
        ({"tools": [{"type": "mcp", "server_label": "secret"}]}, "`mcp`"),
        ({"tools": [{"type": "a secret\n"}]}, "`unknown`"),
        ({"tools": ["secret"]}, "`unknown`"),
    ],
)
def test_the_reason_names_a_member_or_a_kind_and_never_a_value(members, named):
    reason = why_unrepeatable(*described(RESPONSES, MODEL | members))
    assert named in reason and "secret" not in reason
