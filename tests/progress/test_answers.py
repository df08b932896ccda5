"""Following an answer through real sockets. The test_progress_*.py have each dialect's rules."""

import json

import pytest
from support.bodies import DONE, PING, ROLE, data, delta, in_turn, plays, repeats, sends, token
from support.checks import ROOT, ends_at
from support.clients import CHAT, eventually
from support.progress import speaker

from httpx_liveness import CircuitOpen, StreamStalled, StreamTruncated
from httpx_liveness.testing._dialects import binary_message

FINISH = data({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
GEMINI = "/v1beta/models/gemini-x:streamGenerateContent?alt=sse"
BEDROCK = "/model/anthropic.claude-x%3A0/converse-stream"
PATHS = [CHAT, "/v1/responses", "/v1/messages", GEMINI, "/api/chat", "/v2/chat", BEDROCK]
ASK = {"model": "m", "stream": True}


@pytest.fixture(params=PATHS)
def path(request):
    return request.param


# The first output.


def test_a_slow_start_has_the_first_progress_limit(path, provide, make_client):
    client = make_client(first_progress_timeout=20, stall_timeout=0.3)
    client.fetch(provide("slow_start", interval=0.1).url + path)
    status = client.transport.status()
    assert status.state == "completed" and status.first_output_seconds > 0.3


def test_it_is_the_longer_limit_that_applies_after_an_opening_frame(serve, connect):
    url = serve(repeats(PING, first=ROLE)).url + CHAT
    for short, long in [("stall", "first_progress"), ("first_progress", "stall")]:
        limits = {f"{short}_timeout": 0.4, f"{long}_timeout": 0.8}
        with ends_at(0.8, StreamStalled, f"{long}_timeout=0.8"):
            connect(**limits).fetch(url)


def test_first_output_timeout_counts_whatever_else_arrives(serve, connect):
    numbers = iter(range(1000))

    def counts_tokens(peer):
        while True:
            peer.send(data({"choices": [], "usage": {"prompt_tokens": next(numbers)}}))
            peer.pause(0.03)

    client = connect(first_output_timeout=0.4)
    with ends_at(0.4, StreamStalled, "no output .* only the opening .*first_output_timeout=0.4"):
        client.fetch(serve(plays(ROLE, then=counts_tokens)).url + CHAT)
    assert client.transport.status().first_output_seconds is None
    assert client.fetch(serve(plays(token(), 0.6, DONE)).url + CHAT).body.endswith(DONE)


def test_only_output_closes_a_breaker(serve, make_client):
    client = make_client(breaker_threshold=1, stall_timeout=0.1)
    url = serve(in_turn(repeats(PING), sends(ROLE, then="pause"))).url + CHAT
    with pytest.raises(StreamStalled):
        client.fetch(url)
    trial = client.open(url, extensions={"liveness": {"breaker_cooldown": 1e-6}})
    assert trial.next() == ROLE
    with pytest.raises(CircuitOpen):
        client.fetch(url)
    trial.close()


# The end.


def test_the_drain_works_in_every_dialect(path, provide, make_client):
    client = make_client(drain_timeout=0.1, stall_timeout=0.6 if path == GEMINI else 60)
    assert client.start(provide("left_open").url + path).result(10).body
    assert client.transport.status().state == "completed"


@pytest.mark.parametrize(
    "before", [(token(), DONE, token()), (token(), DONE, ROLE), (token(), FINISH)]
)
def test_the_drain_cuts_no_answer_that_goes_on(before, serve, make_client):
    script = (b"".join(before), 0.5, token("late"), DONE)
    response = make_client(drain_timeout=0.1).fetch(serve(plays(*script)).url + CHAT)
    assert response.body == b"".join(before) + token("late") + DONE


def test_a_finished_answer_ends_cleanly_at_the_stall_limit(serve, connect):
    url, client = (
        serve(repeats(PING, first=token() + FINISH)).url + CHAT,
        connect(stall_timeout=0.3),
    )
    assert client.fetch(url).body.startswith(token() + FINISH)
    status = client.transport.status()
    assert (status.state, status.longest_idle_seconds) == ("completed", 0)
    with pytest.raises(StreamStalled):
        client.fetch(url, extensions={"liveness": {"drain_timeout": 0}})


@pytest.mark.parametrize(
    ("frames", "asked"),
    [([token(), FINISH], {"n": 2}), ([token("a"), FINISH, token("b"), FINISH], {})],
    ids=["a choice is missing", "content has followed a finish"],
)
def test_a_finish_that_is_not_sure_stalls(frames, asked, serve, make_client):
    url = serve(sends(*frames, then="pause")).url + CHAT
    with pytest.raises(StreamStalled):
        make_client(stall_timeout=0.2).fetch(url, json=ASK | asked)


def event(name, **fields):
    return data({"type": name, **fields})


TOOL_TURNS = {
    CHAT: delta(tool_calls=[{"function": {"name": "f"}}]) + FINISH + DONE,
    "/v1/responses": event("response.output_item.added", item={"type": "function_call"})
    + event("response.output_item.done", item={"type": "function_call"})
    + event("response.completed"),
    "/v1/messages": event("content_block_start", content_block={"type": "tool_use"})
    + event("content_block_stop")
    + event("message_delta", delta={"stop_reason": "tool_use"})
    + event("message_stop"),
}
OWN_TOOL = {"tools": [{"type": "function", "name": "f"}]}


@pytest.mark.parametrize("route", TOOL_TURNS)
def test_a_gateway_may_run_the_tool_and_send_a_second_response(route, serve, make_client):
    """The pause is longer than the default drain, which is the one under test."""
    say, first = speaker(route), TOOL_TURNS[route]
    second = say.opening() + say.token("a") + say.ending("a")
    url = serve(plays(first, 3.0, second)).url + route
    gateways = make_client().start(url, json=ASK)
    callers = make_client().start(url, json=ASK | OWN_TOOL)
    chosen = make_client(drain_timeout=0.1).start(url, json=ASK)
    assert gateways.result(20).body == first + second
    assert callers.result(20).body == chosen.result(20).body == first


def test_a_tool_that_the_gateway_never_answers_is_a_stall(serve, make_client):
    url = serve(sends(TOOL_TURNS[CHAT], then="pause")).url + CHAT
    with pytest.raises(StreamStalled):
        make_client(stall_timeout=0.2).fetch(url, json=ASK)


def test_an_open_tool_call_has_the_first_progress_limit(serve, make_client):
    client = make_client(first_progress_timeout=20, stall_timeout=0.2)
    call = delta(tool_calls=[{"function": {"name": "f"}}])
    assert client.fetch(serve(plays(token(), call, 0.7, FINISH, DONE)).url + CHAT).body
    with pytest.raises(StreamStalled, match="stall_timeout"):
        client.fetch(serve(sends(call, token(), then="pause")).url + CHAT)


def test_a_drop_is_a_clean_end_only_after_a_last_frame(serve, connect):
    def dropped_after(body):
        return client.fetch(serve(sends(body, then="hang_up")).url + CHAT, json=ASK).body

    client = connect()
    assert dropped_after(token() + DONE) == token() + DONE
    assert client.transport.status().state == "completed"
    for body in (token() + FINISH, TOOL_TURNS[CHAT]):
        with pytest.raises(client.lib.TransportError):
            dropped_after(body)


@pytest.mark.parametrize(("last", "state"), [(FINISH, "completed"), (token(), "closed")])
def test_a_close_after_the_finish_is_no_early_close(last, state, serve, make_client):
    client = make_client()
    stream = client.open(serve(sends(token() + last, then="pause")).url + CHAT)
    stream.next()
    stream.close()
    assert client.transport.status().state == state


def test_a_stream_that_is_no_models_is_never_ended_early(serve, make_client):
    row = b'{"message": "a", "done": true}\n'
    url = serve(plays(row, 0.4, row, content_type="application/x-ndjson")).url
    assert make_client(drain_timeout=0.05).fetch(url + "/rooms/7/messages", json={}).body == row * 2


# An error's body.


def fails_with(*script, **options):
    return plays(*script, content_type="application/json", status=400, **options)


def test_an_errors_document_is_drained_once_it_is_whole(serve, make_client):
    """The pause is longer than the default drain, which is the one under test."""
    url = serve(fails_with(b'{"error": ', 3.0, b'"no"}', then="pause")).url + CHAT
    assert make_client().start(url).result(15).body == b'{"error": "no"}'


@pytest.mark.parametrize("reconnects", [0, 1])
@pytest.mark.parametrize("body", [b'{"error": "no"}', b'{"error": ', b""])
def test_an_explicit_drain_ends_any_errors_body(body, reconnects, serve, make_client):
    client = make_client(drain_timeout=0.2, reconnects=reconnects)
    response = client.start(serve(fails_with(body, then="pause")).url + CHAT).result(10)
    assert (response.status_code, response.body) == (400, body)
    assert client.transport.status().state == "completed"


def test_a_late_errors_body_gets_the_whole_drain(serve, make_client):
    def handle(peer):
        peer.pause(1.0)
        fails_with(0.2, b"{}")(peer)

    client = make_client(drain_timeout=0.9, heartbeat_interval=0.05)
    assert client.fetch(serve(handle).url + CHAT).body == b"{}"


# The provider's error behind a 200.

SAID = {"message": "my prompt"}
ERRORS = {
    CHAT: (data({"error": {"code": "c0", **SAID}}) + DONE, "c0"),
    "/v1/responses": (event("response.failed", response={"error": {"code": "c1", **SAID}}), "c1"),
    "/v1/messages": (
        b"event: error\n" + data({"error": {"type": "api_error", **SAID}}),
        "api_error",
    ),
    GEMINI: (data({"error": {"code": 503, **SAID}}), "503"),
    "/v1beta/interactions": (data({"event_type": "error", "error": {"code": "c2", **SAID}}), "c2"),
    "/api/chat": (b'{"error": "my prompt"}\n', ""),
    BEDROCK: (binary_message("throttlingException", SAID), "throttlingException"),
}


@pytest.mark.parametrize("closes", [False, True], ids=["read on", "closed there"])
@pytest.mark.parametrize("route", ERRORS)
def test_an_error_behind_a_200_is_a_provider_error(route, closes, serve, make_client):
    (error, code), say, events = ERRORS[route], speaker(route.partition("?")[0]), []
    body, client = say.token("a") + error, make_client(on_event=events.append)
    handle = sends(body, content_type=say.content_type, then="pause" if closes else "finish")
    if closes:
        stream = client.open(serve(handle).url + route, json=ASK)
        assert stream.next() == body
        stream.close()
    else:
        assert client.fetch(serve(handle).url + route, json=ASK).body == body
    assert client.transport.status().state == "provider_error"
    detail = eventually(lambda: [e.detail for e in events if e.type == "call_finished"])[0]
    assert code in detail and "my prompt" not in detail


@pytest.mark.parametrize(
    ("route", "state"),
    [(CHAT, "provider_error"), ("/v1/embeddings", "provider_error"), ("/orders", "completed")],
)
def test_a_document_that_is_only_an_error(route, state, serve, make_client):
    client, body = make_client(), b'{"error": {"code": 500}}'
    url = serve(sends(body, content_type="application/json")).url + route
    assert client.fetch(url, json={"model": "m"}).body == body
    assert client.transport.status().state == state


# Truncation.


def test_half_an_answer_raises_and_keeps_its_connection(path, provide, make_client):
    client, provider = make_client(), provide("truncated", "healthy")
    with pytest.raises(StreamTruncated):
        client.fetch(provider.url + path)
    assert client.transport.status().state == "truncated"
    client.fetch(provider.url + path)
    assert client.transport.status().state == "completed"
    assert provider.requests[0].connection == provider.requests[1].connection


def test_the_bytes_come_first_and_the_error_names_the_switch(serve, connect):
    client, chunks = connect(), []
    with pytest.raises(client.lib.RemoteProtocolError, match="require_complete=False") as caught:
        client.fetch(serve(sends(ROLE, token())).url + CHAT, on_chunk=chunks.append)
    assert isinstance(caught.value, StreamTruncated) and b"".join(chunks) == ROLE + token()


def test_without_require_complete_it_ends_cleanly_with_a_warning(serve, make_client, caplog):
    client = make_client(require_complete=False)
    assert client.fetch(serve(sends(token())).url + CHAT).body == token()
    assert client.transport.status().state == "truncated"
    eventually(lambda: "ended before its answer did" in caplog.text)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/event-stream", DONE),
        ("application/json", b" \n"),
        ("application/json", b'{"choices": [{"message": {"content": "Hi'),
        ("text/html", b"<p>Back soon</p>"),
    ],
)
def test_a_200_with_no_whole_answer_raises(content_type, body, serve, make_client):
    with pytest.raises(StreamTruncated):
        make_client().fetch(serve(sends(body, content_type=content_type)).url + CHAT)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [("application/json", b" "), ("application/json", b'{"data": [0.1'), ("text/html", b"<p>")],
)
def test_embeddings_must_be_a_whole_document_but_audio_need_not(
    content_type, body, serve, make_client
):
    url, client = serve(sends(body, content_type=content_type)).url, make_client()
    with pytest.raises(StreamTruncated):
        client.fetch(url + "/v1/embeddings", json={"model": "m"})
    assert client.fetch(url + "/v1/audio/transcriptions", json={"model": "m"}).body == body


@pytest.mark.parametrize(("path", "status"), [("/events", 200), (CHAT, 500), (CHAT, 202)])
def test_only_a_model_calls_200_is_truncated(path, status, serve, make_client):
    assert make_client().fetch(serve(sends(token(), status=status)).url + path).body == token()


def test_a_reconnect_cures_a_truncation_before_output(serve, connect):
    url = serve(in_turn(sends(PING, ROLE), sends(token(), DONE), sends(token()))).url + CHAT
    client = connect(reconnects=1)
    assert client.fetch(url).body == token() + DONE
    with pytest.raises(StreamTruncated):
        client.fetch(url)
    assert client.transport.status().requests_sent == 1


def test_a_truncation_that_no_reconnect_cures_is_handed_on_as_it_came(serve, connect):
    client = connect(reconnects=1)
    handle = in_turn(sends(PING), sends(b"{}", content_type="application/json", status=503))
    with pytest.raises(StreamTruncated):
        client.fetch(serve(handle).url + CHAT)
    assert (client.transport.status().status_code, len(handle.seen)) == (200, 2)


# Loops.


def test_a_loop_stalls(path, provide, make_client):
    client = make_client(stall_timeout=0.3, repeat_limit=20)
    with pytest.raises(StreamStalled, match="only keep-alives"):
        client.start(provide("looping").url + path).result(10)


# What the path says.


@pytest.mark.parametrize(
    ("path", "model"),
    [
        (GEMINI, "gemini-x"),
        (BEDROCK, "anthropic.claude-x:0"),
        ("/openai/deployments/big/chat/completions", "big"),
    ],
)
def test_models_applies_to_a_model_in_the_path(path, model, provide, make_client):
    client = make_client(models={model: {"label": "matched"}})
    client.fetch(provide("healthy").url + path, content=iter([b"{}"]))
    assert (client.transport.status().label, client.transport.status().model) == ("matched", model)


@pytest.mark.parametrize(
    ("method", "path", "arguments", "first_progress", "ceiling"),
    [
        ("POST", "/model/m/converse-stream", {"json": {}}, 600, 1800),
        ("POST", "/model/m/converse", {"json": {}}, float("inf"), 1800),
        ("POST", "/api/chat", {"json": {"model": "m"}}, 600, 1800),
        ("POST", "/api/chat", {"json": {"model": "m", "stream": False}}, float("inf"), 1800),
        ("GET", "/v1/responses/r1?stream=true", {}, 600, float("inf")),
        ("POST", CHAT, {"timeout": 3600}, 3600, 3630),
    ],
)
def test_defaults(method, path, arguments, first_progress, ceiling, provide, make_client, names):
    client = make_client()
    client.fetch(
        provide("healthy").url.replace("127.0.0.1", "provider.test") + path, method, **arguments
    )
    limits, stall = client.transport._state.newest.limits, arguments.get("timeout", 600)
    assert (limits.stall, limits.first_progress, limits.ceiling) == (stall, first_progress, ceiling)


# Status and events.


@pytest.mark.parametrize("header", ["X-Request-ID", "request-id", "x-amzn-RequestId"])
def test_the_new_status_fields(header, serve, make_client):
    script = (ROLE, 0.2, token("a"), 1.2, token("b"), DONE)
    client = make_client()
    client.fetch(serve(plays(*script, headers={header: "req_1"})).url + CHAT)
    status = client.transport.status()
    assert status.request_id == "req_1"
    assert 0.2 <= status.first_output_seconds <= status.elapsed_seconds - 1
    assert 1 <= status.longest_idle_seconds < status.elapsed_seconds


def test_a_wait_in_course_counts_as_idle(provide, make_client):
    client = make_client(stall_timeout=0.3)
    with pytest.raises(StreamStalled) as caught:
        client.fetch(provide("silence_midway").url + CHAT)
    assert caught.value.call.longest_idle_seconds >= 0.3
    assert caught.value.call == client.transport.status()


@pytest.mark.parametrize("behaviour", ["silence", "silence_midway"])
@pytest.mark.parametrize(("interval", "count"), [(None, 1), (120, 0)])
def test_call_waiting_comes_halfway_to_a_short_limit(
    behaviour, interval, count, provide, make_client
):
    events = []
    client = make_client(stall_timeout=1, heartbeat_interval=interval, on_event=events.append)
    with pytest.raises(StreamStalled):
        client.fetch(provide(behaviour).url + CHAT)
    client.close()
    idle = [event.call.idle_seconds for event in events if event.type == "call_waiting"]
    assert len(idle) == count and all(seconds >= 0.5 for seconds in idle)


# Cases rebuilt from public reports, which are not part of the project.

CASES = ROOT.parent / "shared" / "answers.json"


def cases():
    if not CASES.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no {CASES.name}"))]
    listed = json.loads(CASES.read_text("utf-8"))

    return [pytest.param(case, id=case["name"]) for case in listed]


@pytest.mark.parametrize("case", cases())
def test_a_scripted_case(case, serve, make_client):
    def step(item):
        return item if isinstance(item, float) else (item[0] * item[1]).encode()

    def repeat(peer):
        while True:
            for text in case["then"]["repeat"]:
                peer.send(text.encode())
                peer.pause(case["then"]["every"])

    script = [step([item, 1] if isinstance(item, str) else item) for item in case["script"]]
    then = {"end": "finish", "hold": "pause"}.get(str(case["then"]), repeat)
    options = {name: case[name] for name in ("content_type", "status") if name in case}
    client = make_client(**case["settings"])
    result = client.start(serve(plays(*script, then=then, **options)).url + case["path"])
    if not result.exception(20):
        assert result.result().body.startswith(b"".join(s for s in script if type(s) is bytes))
    status = client.transport.status()
    assert status.state == case["state"] and status.elapsed_seconds >= case.get("seconds", 0)
