"""How an answer ends, on bytes alone: surely, in a tool call, in an error, or not at all."""

import functools
import gzip
import json

import pytest
from support.bodies import DONE, PING, ROLE, data, delta, token
from support.progress import (
    CHAT,
    CONVERSE,
    GEMINI,
    INVOKE,
    STREAM_PATHS,
    flags,
    make_progress,
    number,
    speaker,
    watch,
)

from httpx_liveness._progress.answer import UNKNOWN_CHOICES
from httpx_liveness._progress.framing import FRAME_LIMIT
from httpx_liveness._progress.provider_errors import is_transient_status
from httpx_liveness.testing._dialects import binary_message

RESPONSES, MESSAGES, INTERACTIONS = "/v1/responses", "/v1/messages", "/v1beta/interactions"
OLLAMA, COHERE, JSON = "/api/chat", "/v2/chat", "application/json"


def follower(path, **options):
    return functools.partial(watch, path=path, content_type=speaker(path).content_type, **options)


def event(name, **fields):
    return data({"type": name, **fields})


def finish(reason="stop", index=0):
    return data({"choices": [{"index": index, "delta": {}, "finish_reason": reason}]})


def parts(*parts, **fields):
    return data({"candidates": [{"content": {"parts": list(parts)}, **fields}]})


def item(stage, kind, **fields):
    return event(f"response.output_item.{stage}", item={"type": kind, **fields})


def block(kind, **fields):
    return event("content_block_start", content_block={"type": kind, **fields})


def line(done=False, **message):
    return json.dumps({"message": message, "done": done}).encode() + b"\n"


def step(name, **fields):
    return data({"event_type": name, **fields})


# Endings that are no dialect's own.

TEXT = event("response.output_text.delta", delta="a")
USAGE = data({"choices": [], "usage": {"total_tokens": 3}})


@pytest.mark.parametrize(
    ("path", "frames", "is_whole"),
    [
        (RESPONSES, [TEXT, event("response.done")], True),
        (MESSAGES, [speaker(MESSAGES).token("a"), event("message_end")], True),
        (CHAT, [token(), b"event: Complete\ndata: {}\n\n"], True),
        (INTERACTIONS, [speaker(INTERACTIONS).token("a"), step("interaction.cancelled")], True),
        (RESPONSES, [TEXT, item("done", "message"), DONE], True),
        (RESPONSES, [item("done", "function_call"), DONE], True),
        (MESSAGES, [speaker(MESSAGES).token("a"), event("content_block_stop"), DONE], True),
        (CHAT, [token(), USAGE], True),
        (CHAT, [token(), finish(), delta(annotations=[{"url": "a"}])], True),
        (RESPONSES, [TEXT, event("response.done"), TEXT], False),
        (RESPONSES, [TEXT, event("response.web_search_call.completed")], False),
        (COHERE, [speaker(COHERE).token("a"), event("citation-end")], False),
        (RESPONSES, [TEXT, item("done", "message")], False),
        (RESPONSES, [item("done", "reasoning", summary=[{"text": "a"}]), DONE], False),
        (RESPONSES, [TEXT, item("done", "message"), item("added", "reasoning"), DONE], False),
        (CHAT, [ROLE, USAGE], False),
        (CHAT, [token(), USAGE, token()], False),
        (CHAT, [token(), finish(), delta(annotations=[{"url": "a"}], content="b")], False),
    ],
)
def test_other_endings_prevent_a_truncation_but_allow_no_cut(path, frames, is_whole):
    watched = watch(*frames, path=path, end=True)
    assert (watched.truncated, watched.complete) == (not is_whole, False)


def test_a_named_ending_and_done_complete_an_answer():
    assert watch(TEXT, event("response.done"), DONE, path=RESPONSES).complete


def test_a_trailer_ends_only_a_single_choice():
    assert watch(token(), USAGE, path=CHAT, choices=2, end=True).truncated
    assert not watch(token(), USAGE, path=CHAT, choices=UNKNOWN_CHOICES, end=True).truncated


@pytest.mark.parametrize("content_type", ["text/event-stream", JSON, "text/html", ""])
@pytest.mark.parametrize(
    "body", [b"", b" \n\n", PING, DONE, ROLE + DONE, b"[DONE]\n", b"\n<html>Back soon</html>"]
)
def test_a_body_without_an_answer_is_truncated(body, content_type):
    chunks = [bytes([byte]) for byte in body]
    watched = watch(*chunks, path=CHAT, content_type=content_type, end=True)
    assert (watched.truncated, watched.has_good_output, watched.has_unknown_shape) == (
        True,
        False,
        False,
    )
    assert watched.at_last_frame is body.endswith(DONE)
    assert not watch(*chunks, path="/page", content_type=content_type, end=True).truncated


def test_a_page_is_no_good_output_where_a_document_is_expected():
    assert not watch(b"<p>", content_type="text/html", expects_document=True).has_good_output
    whole = watch(b"[[0.1]]", content_type=JSON, expects_document=True, end=True)
    assert whole.has_good_output and not whole.truncated


# Whether a finish is sure.


def test_a_finish_is_sure_only_with_every_choice_that_was_asked_for():
    assert flags(watch(token(), finish(), path=CHAT, choices=2, end=True)) == set()
    assert watch(token(), finish(), finish(index=1), path=CHAT, choices=2).finished
    assert flags(watch(token(), finish(), path=CHAT, choices=UNKNOWN_CHOICES)) == {"answered"}


@pytest.mark.parametrize("path", [path for path in STREAM_PATHS if speaker(path).finish()])
def test_once_content_has_followed_a_finish_no_finish_is_sure(path):
    say = speaker(path)
    words = b"".join(say.token(word) for word in "abcdef")
    assert flags(follower(path)(words, say.finish(), words, say.finish())) == {"answered"}


# Tool calls, and blocks that are held back.

CALLS = {  # The call, and what ends the answer after it.
    CHAT: (delta(tool_calls=[{"function": {"name": "f"}}]), finish() + DONE),
    RESPONSES: (
        item("added", "function_call") + event("response.function_call_arguments.delta", delta="{"),
        item("done", "function_call") + event("response.completed"),
    ),
    MESSAGES: (
        block("tool_use", name="f") + event("content_block_delta", delta={"partial_json": ""}),
        event("content_block_stop") + event("message_stop"),
    ),
    GEMINI: (
        parts({"functionCall": {"name": "f"}}),
        parts({"text": "", "thoughtSignature": "x"}, finishReason="STOP"),
    ),
    INTERACTIONS: (
        step("step.start", step={"type": "function_call"}),
        step("step.stop") + step("interaction.completed") + DONE,
    ),
    OLLAMA: (line(tool_calls=[{"function": {"name": "f"}}]), line(True, content="")),
    COHERE: (event("tool-call-start", delta={"message": {"name": "f"}}), event("message-end")),
    CONVERSE: (
        binary_message("contentBlockStart", {"start": {"toolUse": {"name": "f"}}}),
        binary_message("messageStop", {"stopReason": "end_turn"}),
    ),
}


@pytest.mark.parametrize("path", CALLS)
def test_a_tool_call_is_open_until_it_closes_and_pending_until_more_content(path):
    (call, ending), follow, say = CALLS[path], follower(path), speaker(path)

    def state(*frames):
        watched = follow(*frames)
        return watched.is_thinking, watched.ends_in_tool_call, watched.has_text

    assert state(call, say.ping) == (True, True, False)
    assert state(call, ending) == (False, True, False)
    assert follow(call, ending).finished
    assert state(say.token("a"), call, ending) == (False, True, True)
    assert state(call, ending, say.token("a"), say.ending("a")) == (False, False, True)


def test_a_finish_can_ask_for_a_tool():
    assert watch(token(), finish("tool_calls"), DONE, path=CHAT).ends_in_tool_call


def test_a_call_that_the_server_has_run_is_not_pending():
    opened = item("added", "mcp_call") + event("response.mcp_call_arguments.done")
    assert watch(opened, event("response.in_progress"), path=RESPONSES).is_thinking
    assert not watch(opened, item("done", "mcp_call"), path=RESPONSES).ends_in_tool_call


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (
            block("compaction"),
            event("content_block_delta", delta={"type": "compaction_delta", "content": "x" * 9})
            + event("content_block_stop"),
        ),
        (block("mcp_tool_listing", tools=[{"name": "f"}]), event("content_block_stop")),
        (
            item("added", "compaction") + event("response.compaction.compacting"),
            item("done", "compaction", encrypted_content="x" * FRAME_LIMIT),
        ),
        (
            item("added", "mcp_list_tools"),
            event("response.mcp_list_tools.completed") + item("done", "mcp_list_tools"),
        ),
        (item("added", "reasoning_deadline"), item("done", "reasoning_deadline")),
    ],
    ids=range(5),
)
def test_the_servers_own_blocks_are_no_output(start, end):
    assert watch(start, path=MESSAGES).is_thinking
    watched = watch(start, end, path=MESSAGES)
    assert (number(watched.last), watched.first_output, watched.is_thinking) == (2, None, False)


def test_the_end_of_a_block_is_output_only_if_the_block_had_any():
    stop, say = event("content_block_stop"), speaker(MESSAGES)
    assert watch(block("thinking"), stop, path=MESSAGES).first_output is None
    assert number(watch(say.token("a"), stop, block("text"), stop, path=MESSAGES).last_output) == 2
    assert number(watch(token("a"), token("b"), USAGE, DONE, path=CHAT).last_output) == 2


# Text.


@pytest.mark.parametrize(
    ("frame", "is_text"),
    [
        (delta(refusal="No"), True),
        (delta(content=[{"type": "text", "text": "a"}]), True),
        (event("response.refusal.delta", delta="No"), True),
        (item("done", "message", content=[{"type": "output_text", "text": "a"}]), True),
        (token("\n\n"), False),
        (delta(reasoning_content="a"), False),
        (delta(reasoning_details=[{"type": "reasoning.text", "text": "a"}]), False),
        (delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}]), False),
        (event("response.reasoning_summary_text.delta", delta="a"), False),
        (event("content_block_delta", delta={"type": "thinking_delta", "thinking": "a"}), False),
        (parts({"text": "a", "thought": True}), False),
        (parts({"functionCall": {"args": {"text": "a"}}}), False),
        (step("step.delta", delta={"type": "thought_summary", "content": {"text": "a"}}), False),
        (event("tool-plan-delta", delta={"message": {"tool_plan": "a"}}), False),
    ],
)
def test_what_is_text_for_a_person(frame, is_text):
    watched = watch(frame, path=CHAT)
    assert (watched.has_good_output, watched.has_text) == (True, is_text)


# The provider's errors.


def error(**fields):
    return data({"error": {"message": "my prompt", **fields}})


def failed(code, **fields):
    return event("response.failed", response={"error": {"code": code}, **fields})


def completed(**interaction):
    return step("interaction.completed", interaction=interaction)


def exception(name):
    return binary_message(name, {"message": "my prompt"})


def facts(watched):
    return watched.error and (
        watched.error.code,
        watched.error.is_transient,
        watched.error.is_overlooked,
    )


ERRORS = [
    (MESSAGES, b"event: error\n" + error(type="overloaded_error"), "overloaded_error", True),
    (MESSAGES, b"event: error\n" + error(type="permission_error"), "permission_error", False),
    (MESSAGES, b'event: error\ndata: {"code": 500, "type": "server_error"}\n\n', "500", True),
    (RESPONSES, event("error", code="server_is_overloaded"), "server_is_overloaded", True),
    (RESPONSES, failed("vector_store_timeout"), "vector_store_timeout", True),
    (RESPONSES, failed("server_error", tools="x" * FRAME_LIMIT), "server_error", True),
    (RESPONSES, event("response.failed", response={"x": "x" * FRAME_LIMIT}), None, False),
    (RESPONSES, failed("invalid_prompt"), "invalid_prompt", False),
    (CHAT, error(code="500", type="None"), "500", True),
    (CHAT, error(type="internal_server_error"), "internal_server_error", True),
    (CHAT, error(code=400), "400", False),
    (CHAT, error(code=429, type="insufficient_quota"), "429", False),
    (CHAT, error(code="my prompt\x1b[0m"), None, False),
    (GEMINI, error(status="UNAVAILABLE"), "UNAVAILABLE", True),
    (INTERACTIONS, step("error", error={"code": "deadline_exceeded"}), "deadline_exceeded", True),
    (OLLAMA, b'{"error": "server_error"}\n', None, False),
    (CONVERSE, exception("throttlingException"), "throttlingException", True),
    (INVOKE, exception("validationException"), "validationException", False),
    (GEMINI, parts(finishReason="MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL", False),
    (INTERACTIONS, completed(status="failed"), "failed", False),
    (INTERACTIONS, completed(status="failed", errors=[{"code": 503}]), "503", True),
]
FINISHES = [
    (CHAT, finish("error"), "error", True),
    (CHAT, finish("insufficient_system_resource"), "insufficient_system_resource", True),
    (COHERE, event("message-end", delta={"finish_reason": "TIMEOUT"}), "TIMEOUT", True),
    ("/v1/chat", b'{"event_type": "stream-end", "finish_reason": "ERROR"}\n', "ERROR", True),
]


@pytest.mark.parametrize("case", ERRORS + FINISHES, ids=lambda case: f"{case[0][-9:]}-{case[2]}")
def test_an_error_stands_until_more_content(case):
    path, frame, code, is_transient = case
    expected, follow, say = (code, is_transient, case in FINISHES), follower(path), speaker(path)
    alone = follow(say.opening(), frame, say.last(""), end=True)
    assert (facts(alone), alone.has_good_output, alone.truncated) == (expected, False, False)
    assert not alone.has_unknown_shape
    assert facts(follow(say.token("a"), frame, say.last(""))) == expected
    recovered = follow(frame, say.token("a"))
    assert recovered.is_misleading is (case in FINISHES)
    assert (recovered.error is None) is recovered.has_good_output is (case in ERRORS)


@pytest.mark.parametrize(
    "frame",
    [
        *(finish("length"), finish("content_filter"), parts(finishReason="SAFETY")),
        event("message_delta", delta={"stop_reason": "refusal"}),
        event("response.incomplete", response={"error": None}),
        event("response.mcp_call.failed"),
    ],
)
def test_limits_filters_and_refusals_are_answers(frame):
    watched = watch(frame, path=CHAT)
    assert (watched.error, watched.has_good_output) == (None, True)


def test_a_stream_that_is_no_models_has_no_provider_error():
    assert watch(error(code=500), path="/events").error is None


def test_a_large_frame_is_good_output_only_once_it_cannot_be_an_error():
    def is_good(frame, size):
        return watch(frame[:size], path=RESPONSES).has_good_output

    large = "x" * 2 * FRAME_LIMIT
    for frame in (event("response.output_text.delta", delta=large), token(large)):
        assert not is_good(frame, -9) and is_good(frame, None)
    for frame in (failed("server_error", tools=large), error(details=large)):
        assert not is_good(frame, -9) and not is_good(frame, None)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (b'{"error": {"message": "x", "code": 503}}', ("503", True, False)),
        (b'{"id": "a}", "usage": {"n": [1]},\n "error" : "x"}', (None, False, False)),
        (b'{"type": "error", "error": {"type": "api_error"}}', ("api_error", True, False)),
        (b'{"object": "error", "message": "x", "code": 400}', ("400", False, False)),
        (b'[{\n"error": {"status": "INTERNAL"}}]', ("INTERNAL", True, False)),
        (b'{"choices": [ ], "error": {"code": 502}}', ("502", True, False)),
        (b'{"error": {"code": 500, "message": "%b"}}' % (b"x" * 5000), ("500", True, False)),
        (b'{"id": "i", "status": "failed"}', ("failed", False, False)),
        (b'{"error": null, "output": [{"error": "x", "type": "error", "status": "failed"}]}', None),
        (b'{"text": "\\"error\\": 1", "level": "error", "error": {}}', None),
        (b'{"prompt": "%b' % (b"x" * 5000), None),
    ],
    ids=range(11),
)
def test_a_document_that_is_only_an_error_is_never_good_output(document, expected):
    for body, encoding in ((document, ""), (gzip.compress(document), "gzip")):
        watched = make_progress(JSON, encoding, INTERACTIONS)
        for byte in body[:200]:
            watched.add((1, 1), bytes([byte]))
            assert facts(watched) in (None, expected) and not (expected and watched.has_good_output)
        if body[200:]:
            watched.add((1, 1), body[200:])
        watched.end()
        assert (facts(watched), watched.has_good_output) == (expected, not expected)


def test_a_document_is_good_output_once_its_answer_begins():
    follow = functools.partial(watch, path=CHAT, content_type=JSON)
    assert not follow(b'{"id": "a", "choices": [').has_good_output
    assert follow(b'{"id": "a", "choices": [{').has_good_output
    assert not follow(b'{"choices": [{"finish_reason": "error"}]}').has_good_output


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
@pytest.mark.parametrize(
    ("document", "is_transient"),
    [
        ({"error": {"message": "Slow down"}}, True),
        ({"message": "Too many requests"}, True),
        ({"error": {"code": 429, "message": "You exceeded your current quota"}}, True),
        ({"error": {"code": 429, "details": [{"quotaId": "RequestsPerDayPerModel"}]}}, False),
        ({"error": {"type": "insufficient_quota", "code": None}}, False),
        ({"error": {"type": "rate_limit_error", "message": "Your credit balance is low"}}, False),
        ({"error": "Your team has used all available credits"}, False),
    ],
)
def test_a_429_is_final_only_for_spent_quota_or_credit(document, is_transient, path):
    watched = watch(json.dumps(document).encode(), path=path, content_type=JSON, status=429)
    assert watched.error.is_transient is is_transient


def test_transient_statuses():
    found = [status for status in range(600) if is_transient_status(status)]
    assert found == [408, 429, 498, 500, 502, 503, 504, *range(520, 530)]


# Kinds of body.


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("text/event-stream", b"", {"is_framed"}),
        ("text/plain", token(), {"is_framed"}),
        ("text/event-stream", data({"value": 1}), {"is_framed", "has_unknown_shape"}),
        ("text/event-stream", b'{"choices": [{', {"is_document"}),
        (JSON, b' {"a": "}"', {"is_document"}),
        (JSON, b'{"a": ["{"]}\n', {"is_document", "is_whole_document"}),
        (JSON, b"\n", set()),
        ("text/plain", b"<think>", {"has_unknown_shape"}),
    ],
)
def test_kinds_of_body(content_type, body, expected):
    watched = watch(body, path=CHAT, content_type=content_type)
    names = ("is_framed", "is_document", "is_whole_document", "has_unknown_shape")
    assert {name for name in names if getattr(watched, name)} == expected
