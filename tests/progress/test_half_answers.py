"""Half an answer never passes for a whole one, and a whole one never raises."""

import gzip
import json

import pytest
from support.bodies import DONE, ROLE, data, delta, in_turn, sends, token
from support.progress import CHAT, CONVERSE, GEMINI, speaker, watch

from httpx_liveness import StreamTruncated
from httpx_liveness._progress.documents import DOCUMENT_LIMIT
from httpx_liveness.testing._dialects import binary_message

RESPONSES, MESSAGES, OLLAMA, COHERE = "/v1/responses", "/v1/messages", "/api/chat", "/v2/chat"
JSON = "application/json"
LONG = b"x" * 10_000
USAGE = data({"choices": [], "usage": {"total_tokens": 3}})


def choice(reason=None, text="", **fields):
    return data({"choices": [{"delta": {"content": text}, "finish_reason": reason, **fields}]})


def candidate(part, **fields):
    return data({"candidates": [{"content": {"parts": [part]}, **fields}]})


def document(text="Two and", **fields):
    return {"choices": [{"message": {"content": text}, **fields}]}


def readings(body, path, content_type=None, **options):
    """The body read whole, in small chunks, and compressed."""
    if type(body) is not bytes:
        body, content_type = json.dumps(body).encode(), JSON
    options |= {"path": path, "content_type": content_type or speaker(path).content_type}
    for encoding, sent in (("", body), ("gzip", gzip.compress(body))):
        for size in (len(sent), 1 + len(sent) // 300):
            chunks = [sent[at : at + size] for at in range(0, len(sent), size)]
            yield watch(*chunks, encoding=encoding, end=True, **options)


BROKE_OFF = (
    "error",
    "abort",
    "server_interrupted",
    "network_error",
    "insufficient_system_resource",
)
HALVES = {
    "[DONE] alone": (CHAT, ROLE + DONE),
    **{
        f"[DONE] in {path}": (path, speaker(path).token("a") + DONE)
        for path in (RESPONSES, MESSAGES, GEMINI, COHERE, "/v1beta/interactions")
    },
    **{reason: (CHAT, token() + choice(reason) + DONE) for reason in BROKE_OFF},
    "an error on a choice": (CHAT, token() + choice(error={"code": 502}) + DONE),
    "an error outside any frame": (CHAT, token() + b'{"error": {"code": 503}}\n'),
    "llama.cpp's error field": (CHAT, token() + b'error: {"code": 500}\n\n' + DONE),
    "one with no blank line after it": (CHAT, token() + b'error: {"code": 500}\n' + DONE),
    "a long one": (CHAT, token() + b'error: {"code": 500, "why": "%b"}\n\n' % LONG + DONE),
    "an error that is an object": (CHAT, token() + data({"object": "error", "code": 500}) + DONE),
    "one with a null error": (
        CHAT,
        token() + data({"object": "error", "error": None, "code": 500}) + DONE,
    ),
    "one in Responses": (
        RESPONSES,
        speaker(RESPONSES).token("a") + data({"object": "error", "code": 500}),
    ),
    "an error that Anthropic's SDK skips": (
        MESSAGES,
        speaker(MESSAGES).token("a") + data({"error": {"code": "500"}}),
    ),
    "Anthropic's own error with no event": (
        MESSAGES,
        speaker(MESSAGES).token("a") + data({"type": "error", "error": {"type": "api_error"}}),
    ),
    "an error event in chat": (CHAT, token() + b"event: error\n" + data({"code": 500}) + DONE),
    "Cohere's": (COHERE, data({"type": "message-end", "delta": {"finish_reason": "ERROR"}})),
    "a document": (CHAT, document(finish_reason="abort")),
    "a long document": (CHAT, document("x" * 100_000, finish_reason="error")),
    "a document's choice": (CHAT, document(error={"message": "Upstream broke"})),
    "Ollama's document": (OLLAMA, {"message": {"content": "Two and"}, "done": False}),
    "Anthropic's document": (MESSAGES, {"content": [{"text": "a"}], "stop_reason": "error"}),
}
CALL = {"type": "tool_use", "input": {"finish_reason": "error", "done": False, "error": "x"}}
LINE = b'{"message": {"content": "a"}, "done": false}\n'
WHOLES = {
    "a trailer": (CHAT, token() + data({"choices": [], "cost": "0"})),
    "usage": (CHAT, token() + USAGE + DONE),
    "audio": (CHAT, delta(audio={"data": "AA"}) + delta(audio={"expires_at": 1}) + DONE),
    "an index that counts": (CHAT, choice(None, "a", index=0) + choice("stop", "b", index=1)),
    "content after the finish": (CHAT, choice("stop", "a") + token() + DONE),
    "a late signature": (
        GEMINI,
        candidate({"text": "a"}, finishReason="STOP") + candidate({"thoughtSignature": "x"}),
    ),
    "a late signature of a thought": (
        GEMINI,
        candidate({"text": "a"}, finishReason="STOP")
        + candidate({"text": "", "thought": True, "thoughtSignature": "x"}),
    ),
    "a late signature in chat": (
        CHAT,
        choice("stop", "a") + delta(extra_content={"google": {"thought_signature": "x"}}),
    ),
    "a field with no error": (CHAT, token() + b"error: null\n\n" + choice("stop") + DONE),
    "a line with no error": (CHAT, token() + b'{"error": null}\n\n' + choice("stop") + DONE),
    "an empty field": (CHAT, token() + b"error:\n\n" + choice("stop") + DONE),
    "a nested null": (CHAT, token() + b'{"meta": {"error": null}}\n\n' + choice("stop") + DONE),
    "an error after the end": (CHAT, choice("stop", "a") + DONE + b"error: no log\n"),
    "a bare done": (OLLAMA, LINE + b'{"done": true}\n'),
    "a tool's input": (MESSAGES, {"content": [CALL], "stop_reason": "tool_use"}),
    "a field of another type": (CHAT, token() + data({"choices": [{"delta": "a"}]}) + DONE),
}


@pytest.mark.parametrize("name", HALVES)
def test_half_an_answer_is_misleading(name):
    path, body = HALVES[name]
    for watched in readings(body, path):
        assert watched.is_misleading
        assert watched.error.is_transient if watched.error else watched.truncated
    assert not any(watched.is_misleading for watched in readings(body, path, status=500))


@pytest.mark.parametrize("line", [b"error: upstream failed", b'{"detail": {"error": "boom"}}'])
def test_so_is_one_before_a_bare_error_that_cannot_be_read(line):
    for rest in (b"\n\n" + DONE, b"\n" + DONE.strip()):
        assert all(each.is_misleading for each in readings(token() + line + rest, CHAT))


def test_geminis_sdk_raises_such_an_error_itself():
    for watched in readings(candidate({"text": "a"}) + b"error: upstream failed\n\n", GEMINI):
        assert watched.error and not watched.is_misleading


def test_a_long_bare_error_keeps_its_code():
    body = candidate({"text": "a"}) + b'{"error": {"code": 400, "message": "%b"}}\n' % LONG
    for watched in readings(body, GEMINI):
        assert (watched.error.code, watched.error.is_transient) == ("400", False)


@pytest.mark.parametrize("name", WHOLES)
def test_a_whole_answer_is_not(name):
    path, body = WHOLES[name]
    for watched in readings(body, path, expects_finish=True):
        assert (watched.is_misleading, watched.truncated, watched.error) == (False, False, None)


def test_lines_that_are_labelled_as_one_document_are_not_half_of_one():
    watched = watch(LINE, path=OLLAMA, content_type=JSON)
    assert (watched.is_misleading, watched.error) == (False, None)
    for watched in readings(LINE * 2 + b'{"done": true}\n', OLLAMA, JSON):
        assert (watched.is_misleading, watched.truncated, watched.error) == (False, False, None)


@pytest.mark.parametrize("content_type", [JSON, "text/event-stream", "text/plain"])
def test_their_last_line_says_how_they_ended(content_type):
    def ends(last):
        return readings(LINE * 100 + last, OLLAMA, content_type)

    assert all(watched.is_misleading for watched in ends(LINE))
    assert all(watched.truncated for watched in ends(LINE[:-2]))
    assert all(watched.error.is_unknown for watched in ends(b'{"error": "It died"}\n'))
    assert not any(each.error or each.truncated for each in ends(LINE.replace(b"false", b"true")))


@pytest.mark.parametrize("separator", [b"\n", b"\r\n", b"\n \n"])
@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_frames_need_no_blank_line_between_them(path, separator):
    """SDKs cannot read such a stream, but a program that reads it line by line can."""
    say = speaker(path)
    half, ending = say.token("a") + say.ping + say.token("b"), say.ending("ab")
    for watched in readings((half + ending).replace(b"\n\n", separator), path):
        assert watched.complete and not (watched.truncated or watched.is_misleading)
    assert all(watched.truncated for watched in readings(half.replace(b"\n\n", separator), path))


@pytest.mark.parametrize("expects_finish", [False, True])
def test_chat_needs_a_finish_only_where_one_is_expected(expects_finish):
    for watched in readings(token() + DONE, CHAT, expects_finish=expects_finish):
        assert watched.is_misleading is watched.truncated is expects_finish


def test_only_a_chat_stream_teaches_that_finishes_are_sent():
    def teaches(body, path=CHAT):
        return next(readings(body, path)).has_finish_reason

    assert teaches(choice("stop") + DONE) and not teaches(token() + DONE)
    assert not teaches(document(finish_reason="stop"))
    assert not teaches(speaker(RESPONSES).ending("a"), RESPONSES)


@pytest.mark.parametrize(
    "body",
    [
        token() + choice("error", error={"code": 400}) + DONE,
        token() + choice("error", error={"message": "The prompt is too long"}) + DONE,
        document(finish_reason="error") | {"error": {"code": "context_length_exceeded"}},
    ],
    ids=["stream", "no code", "document"],
)
def test_a_known_final_code_overrules_the_finish(body):
    for watched in readings(body, CHAT):
        assert not (watched.is_misleading or watched.error.is_transient or watched.error.is_unknown)


def test_a_final_error_that_the_sdk_would_not_even_show_raises_but_is_not_sent_again(
    serve, make_client
):
    handle = in_turn(sends(token(), b'error: {"code": 400}\n\n', DONE))
    with pytest.raises(StreamTruncated) as caught:
        make_client(rescue_until="end").fetch(serve(handle).url + CHAT)
    assert (caught.value.call.state, len(handle.seen)) == ("provider_error", 1)


@pytest.mark.parametrize("last", [b"", DONE])
def test_an_error_that_the_sdk_skips_does_not_spoil_a_whole_answer(last):
    body = choice("stop", "a") + last + b'{"error": {"code": 500}}\n\n'
    splits = [watch(body[:at], body[at:], path=CHAT, end=True) for at in range(1, len(body))]
    for watched in [*readings(body, CHAT), *splits]:
        assert not (watched.is_misleading or watched.truncated or (last and watched.error))


def test_an_error_that_the_sdk_raises_is_left_to_it():
    frame = data({"error": {"code": 502}, "choices": [{"finish_reason": "error"}]})
    for watched in readings(token() + frame + choice("error") + DONE, CHAT):
        assert (watched.is_misleading, watched.error.code) == (False, "502")


@pytest.mark.parametrize("end", [b"", b"\n", b"\r\n\r\n"])
def test_geminis_bare_error_is_the_providers(end):
    error = json.dumps({"error": {"code": 400}}, indent=2).encode()
    for watched in readings(candidate({"text": "a"}) + error + end, GEMINI):
        assert (watched.is_misleading, watched.truncated, watched.error.code) == (
            False,
            False,
            "400",
        )


def test_an_error_ends_geminis_array():
    for watched in readings([{"candidates": [{}]}, {"error": {"code": 503}}], GEMINI):
        assert watched.error.is_transient


@pytest.mark.parametrize(("extra", "is_read"), [(0, True), (1, False)])
def test_a_document_is_parsed_up_to_its_limit(extra, is_read):
    size = DOCUMENT_LIMIT - len(json.dumps(document("", finish_reason="error"))) + extra
    body = json.dumps(document("x" * size, finish_reason="error")).encode()
    watched = watch(body, path=CHAT, content_type=JSON, end=True)
    assert (watched.is_misleading, watched.truncated) == (is_read, False)


def test_a_long_document_that_is_cut_at_a_bracket_is_truncated():
    body = json.dumps(document("x" * 9000)).encode()
    assert all(watched.truncated for watched in readings(body[:-1], CHAT, JSON))


INCOMPLETE = {"object": "response", "incomplete_details": {"reason": "max_output_tokens"}}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, choice("length")),
        (CHAT, document(finish_reason="length")),
        (RESPONSES, data({"type": "response.incomplete", "response": INCOMPLETE})),
        (RESPONSES, INCOMPLETE),
        (MESSAGES, data({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}})),
        (MESSAGES, {"stop_reason": "model_context_window_exceeded"}),
        (GEMINI, candidate({}, finishReason="MAX_TOKENS")),
        (OLLAMA, {"response": "a", "done": True, "done_reason": "length"}),
        (COHERE, {"finish_reason": "MAX_TOKENS"}),
        (CONVERSE, binary_message("messageStop", {"stopReason": "max_tokens"})),
        ("/v1beta/interactions", {"status": "incomplete"}),
    ],
    ids=range(11),
)
def test_an_answer_that_stops_at_a_length_limit_says_so(path, body):
    assert all(each.stopped_at_length and not each.error for each in readings(body, path))
    for whole in (speaker(path).ending("a"), speaker(path).whole("a")):
        assert not next(readings(whole, path)).stopped_at_length


# Through sockets.


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("name", ["[DONE] in /v1/responses", "abort", "a long document"])
def test_it_raises_by_default_and_a_rescue_sends_it_again(name, encoding, serve, connect):
    path, half = HALVES[name]
    say, streams = speaker(path), type(half) is bytes
    whole = say.token("a") + say.ending("a") if streams else json.dumps(say.whole("a")).encode()
    half = half if streams else json.dumps(half).encode()

    def fetch(chunks, **settings):
        encode = gzip.compress if encoding == "gzip" else bytes
        options = {"content_type": say.content_type if streams else JSON}
        options["headers"] = {"Content-Encoding": encoding}
        url = serve(in_turn(*(sends(encode(body), **options) for body in (half, whole)))).url
        ask = {"model": "m", "stream": streams}
        return connect(**settings).fetch(url + path, json=ask, on_chunk=chunks.append).body

    with pytest.raises(StreamTruncated) as caught:
        fetch(chunks := [])
    assert DONE not in b"".join(chunks)
    assert caught.value.call.state == ("truncated" if "[DONE]" in name else "provider_error")
    assert fetch([], require_complete=False) == half
    assert fetch([], rescue_until="end") == whole


def test_a_missing_finish_raises_once_the_model_has_sent_three(serve, make_client):
    client, half, whole = make_client(), sends(token(), DONE), sends(choice("stop", "a"), DONE)
    url = serve(in_turn(whole, whole, half, whole, half)).url + CHAT
    for _ in range(4):
        client.fetch(url)
    with pytest.raises(StreamTruncated):
        client.fetch(url)
    assert client.fetch(url, json={"model": "another", "stream": True}).body == token() + DONE


def test_an_empty_document_is_no_good_output():
    assert not any(each.has_good_output or each.truncated for each in readings({}, CHAT))


def test_ending_a_body_runs_none_of_the_users_code():
    seen = []
    watched = watch(token(), choice("stop").rstrip(), path=CHAT, hook=seen.append, end=True)
    assert watched.finished and len(seen) == 1
