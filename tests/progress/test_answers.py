"""Following an answer through real sockets. The test_progress_*.py have each dialect's rules."""

import json

import pytest
from support.bodies import DONE, PING, ROLE, data, in_turn, plays, repeats, sends, token
from support.checks import ROOT, ends_at
from support.clients import CHAT, eventually

from httpx_liveness import CircuitOpen, StreamStalled, StreamTruncated

FINISH = data({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
GEMINI = "/v1beta/models/gemini-x:streamGenerateContent?alt=sse"
BEDROCK = "/model/anthropic.claude-x%3A0/converse-stream"
PATHS = [CHAT, "/v1/responses", "/v1/messages", GEMINI, "/api/chat", "/v2/chat", BEDROCK]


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
    "before", [(token(), DONE, token()), (token(), DONE, ROLE), (ROLE, DONE), (token(), FINISH)]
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


@pytest.mark.parametrize("reconnects", [0, 1])
@pytest.mark.parametrize("body", [b'{"error": "slow down"}', b""])
def test_an_errors_body_that_stays_open(body, reconnects, serve, connect):
    handle = sends(body, content_type="application/json", status=429, then="pause")
    client = connect(drain_timeout=0.2, reconnects=reconnects)
    response = client.start(serve(handle).url + "/anything").result(10)
    assert (response.status_code, response.body) == (429, body)
    assert client.transport.status().state == "completed"


def test_a_late_errors_body_gets_the_whole_drain(serve, make_client):
    def handle(peer):
        peer.pause(1.0)
        plays(0.2, b"{}", content_type="application/json", status=500)(peer)

    assert (
        make_client(drain_timeout=0.9, heartbeat_interval=0.05).fetch(serve(handle).url).body
        == b"{}"
    )


# Truncation.


def test_a_truncated_stream_ends_cleanly_with_a_warning(path, provide, make_client, caplog):
    client, provider = make_client(), provide("truncated", "healthy")
    client.fetch(provider.url + path)
    assert client.transport.status().state == "truncated"
    eventually(lambda: "ended before its answer did" in caplog.text)
    client.fetch(provider.url + path)
    assert client.transport.status().state == "completed"
    assert provider.requests[0].connection == provider.requests[1].connection


def test_require_complete_gives_the_bytes_and_then_raises(serve, connect):
    client, chunks = connect(require_complete=True), []
    with pytest.raises(client.lib.RemoteProtocolError, match="require_complete=True") as caught:
        client.fetch(serve(sends(ROLE, token())).url + CHAT, on_chunk=chunks.append)
    assert isinstance(caught.value, StreamTruncated) and b"".join(chunks) == ROLE + token()


@pytest.mark.parametrize(("path", "status"), [("/events", 200), (CHAT, 500), (CHAT, 202)])
def test_only_a_model_calls_200_is_truncated(path, status, serve, make_client):
    client = make_client(require_complete=True)
    assert client.fetch(serve(sends(token(), status=status)).url + path).body == token()


@pytest.mark.parametrize(("first", "state"), [(PING, "completed"), (token(), "truncated")])
def test_a_reconnect_cures_a_truncation_before_progress(first, state, serve, connect):
    client = connect(reconnects=1)
    body = client.fetch(serve(in_turn(sends(first), sends(token(), DONE))).url + CHAT).body
    assert client.transport.status().state == state
    assert body == (first + token() + DONE if state == "completed" else first)


def test_a_truncation_that_no_reconnect_cures_is_still_a_clean_end(serve, connect):
    client = connect(reconnects=1)
    handle = in_turn(sends(PING), sends(b"{}", content_type="application/json", status=503))
    assert client.fetch(serve(handle).url + CHAT).body == PING
    assert (client.transport.status().state, len(handle.seen)) == ("truncated", 2)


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
        ("POST", "/api/chat", {"json": {}}, 600, 1800),
        ("POST", "/api/chat", {"json": {"stream": False}}, float("inf"), 1800),
        ("GET", "/v1/responses/r1?stream=true", {}, 600, float("inf")),
        ("POST", CHAT, {"timeout": 3600}, 600, 3630),
    ],
)
def test_defaults(method, path, arguments, first_progress, ceiling, provide, make_client, names):
    client = make_client()
    client.fetch(
        provide("healthy").url.replace("127.0.0.1", "provider.test") + path, method, **arguments
    )
    limits = client.transport._state.newest.limits
    assert (limits.stall, limits.first_progress, limits.ceiling) == (600, first_progress, ceiling)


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
