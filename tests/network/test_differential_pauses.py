"""A body that pauses arrives as it does through the stock transport, or the call raises.

It never arrives shorter and succeeds. The pauses outlast the default drain, so all the bodies are
fetched side by side.
"""

from typing import NamedTuple

import pytest
from support.bodies import DONE, ROLE, SSE, data, delta, gzipper, plays, token
from support.clients import CHAT, STREAM

import httpx_liveness
from httpx_liveness import StreamStalled, StreamTruncated

PAUSE = 3.0
JSON, LINES = "application/json", "application/x-ndjson"


class Case(NamedTuple):
    path: str
    script: list
    """Bytes are sent, and a number is a pause."""
    request: dict | None = STREAM
    """None for a GET."""
    content_type: str = SSE
    status: int = 200
    headers: dict | None = None
    raises: type | None = None
    """A case that stalls has a stall limit shorter than its pause. Others have no settings."""


def finish(reason):
    return data({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})


def event(name, **fields):
    return b"event: %b\n" % name.encode() + data({"type": name, **fields})


def message(block, change, reason):
    return (
        event("message_start", message={"role": "assistant", "content": []})
        + event("content_block_start", index=0, content_block=block)
        + event("content_block_delta", index=0, delta=change)
        + event("content_block_stop", index=0)
        + event("message_delta", delta={"stop_reason": reason})
        + event("message_stop")
    )


def response(item, change):
    return (
        event("response.created", response={"status": "in_progress", "output": []})
        + event("response.output_item.added", output_index=0, item=item)
        + event(f"response.{change}.delta", output_index=0, delta="{}")
        + event("response.output_item.done", output_index=0, item=item)
        + event("response.completed", response={"status": "completed", "output": [item]})
    )


def gzipped(first, second):
    encode = gzipper()
    return [encode(first), PAUSE, encode(second)]


USAGE = data({"choices": [], "usage": {"total_tokens": 3}})
CALL = {"index": 0, "id": "1", "function": {"name": "f", "arguments": "{}"}}
CHAT_TEXT = ROLE + token() + finish("stop") + DONE
CHAT_TOOL = ROLE + delta(tool_calls=[CALL]) + finish("tool_calls")
MESSAGE_TEXT = message(
    {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hi"}, "end_turn"
)
MESSAGE_TOOL = message(
    {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    {"type": "input_json_delta", "partial_json": "{}"},
    "tool_use",
)
RESPONSE_TEXT = response({"type": "message", "role": "assistant", "content": []}, "output_text")
RESPONSE_TOOL = response(
    {"type": "function_call", "call_id": "1", "name": "f"}, "function_call_arguments"
)
ROWS = [b'{"id": 1, "done": true}\n', PAUSE, b'{"id": 2, "done": false}\n']
ERROR = [b'{"error": {"message": "too', PAUSE, b' long"}}']
NO_MODEL = {"user": 7}

CASES = {
    # A model's answer.
    "before its first output": Case(CHAT, [ROLE, PAUSE, token(), finish("stop"), DONE]),
    "inside a frame": Case(CHAT, [CHAT_TEXT[:-30], PAUSE, CHAT_TEXT[-30:]]),
    "between the finish and the usage": Case(CHAT, [token(), finish("stop"), PAUSE, USAGE, DONE]),
    "after a finish that is not the end": Case(CHAT, [token(), finish("stop"), PAUSE, CHAT_TEXT]),
    "with nothing after the last frame": Case(CHAT, [CHAT_TEXT, PAUSE]),
    "inside a document": Case(CHAT, [b'{"choices"', PAUSE, b": []}"], {"model": "m"}, JSON),
    # A gateway runs a tool between two responses.
    "a tool, in chat": Case(CHAT, [CHAT_TOOL, DONE, PAUSE, CHAT_TEXT]),
    "a tool, in Messages": Case("/v1/messages", [MESSAGE_TOOL, PAUSE, MESSAGE_TEXT]),
    "a tool, in Responses": Case("/v1/responses", [RESPONSE_TOOL, PAUSE, RESPONSE_TEXT]),
    "a tool that the request gives to the server": Case(
        "/v1/responses",
        [RESPONSE_TOOL, PAUSE, RESPONSE_TEXT],
        {**STREAM, "tools": [{"type": "mcp", "server_label": "s"}]},
    ),
    # Other APIs, on paths and with frames that look like a model's.
    "rows on Ollama's path": Case("/api/generate", ROWS, NO_MODEL, LINES),
    "rows on Cohere's path": Case(
        "/v1/chat", [b'{"event_type": "stream-end"}\n', *ROWS[1:]], NO_MODEL, LINES
    ),
    "rows on no model's path": Case("/tasks", ROWS, STREAM, LINES),
    "a chat app": Case("/rooms/1/messages", [MESSAGE_TEXT, PAUSE, MESSAGE_TEXT], NO_MODEL),
    "a survey": Case("/surveys/1/responses", [RESPONSE_TEXT, PAUSE, RESPONSE_TEXT], NO_MODEL),
    "a chat app that ends halfway": Case("/rooms/1/messages", [MESSAGE_TEXT[:-150]], NO_MODEL),
    "a subscription": Case("/events", [CHAT_TEXT, PAUSE, CHAT_TEXT], None),
    "a job's log": Case("/jobs", [b"data: step 1\n\n", DONE, PAUSE, b"data: step 2\n\n"], NO_MODEL),
    # The body of an error.
    "inside a model's error": Case(CHAT, ERROR, STREAM, JSON, 400),
    "inside a compressed error": Case(
        CHAT, gzipped(ERROR[0], ERROR[2]), STREAM, JSON, 429, {"Content-Encoding": "gzip"}
    ),
    "inside a gateway's page": Case(CHAT, [b"<html>", PAUSE, b"</html>"], STREAM, "text/html", 502),
    "before an error's body": Case(CHAT, [PAUSE, b"{}"], STREAM, JSON, 503),
    "inside another API's error": Case("/orders", ERROR, NO_MODEL, JSON, 422),
    "between another API's errors": Case("/orders", ROWS, NO_MODEL, LINES, 500),
    # What cannot arrive whole raises.
    "a clean end halfway": Case(CHAT, [ROLE, token(), PAUSE], raises=StreamTruncated),
    "a stall after a tool call": Case(CHAT, [CHAT_TOOL, PAUSE, CHAT_TEXT], raises=StreamStalled),
    "a stall when every chunk has a finish": Case(
        CHAT, [*[token(), finish("stop")] * 2, PAUSE, CHAT_TEXT], raises=StreamStalled
    ),
    "a stall after one choice of two": Case(
        CHAT, [token(), finish("stop"), PAUSE, CHAT_TEXT], {**STREAM, "n": 2}, raises=StreamStalled
    ),
}


def play(peer):
    case = list(CASES.values())[int(peer.request.headers["x-case"])]
    options = {"content_type": case.content_type, "status": case.status, "headers": case.headers}
    plays(*case.script, **options)(peer)


def start_all(client, url, **arguments):
    def start(number, case):
        settings = {"stall_timeout": 0.5, "first_progress_timeout": 30}
        return client.start(
            url + case.path,
            "GET" if case.request is None else "POST",
            json=case.request,
            headers={"X-Case": str(number)},
            extensions={"liveness": settings} if case.raises is StreamStalled else {},
            raw=True,
            **arguments,
        )

    return {name: start(number, case) for number, (name, case) in enumerate(CASES.items())}


def results(calls):
    """Each call's status and body, or the public class of its error."""

    def result(call):
        if error := call.exception(60):
            ours = (kind for kind in (StreamStalled, StreamTruncated) if isinstance(error, kind))
            return next(ours, error)
        return call.result().status_code, call.result().body

    return {name: result(call) for name, call in calls.items()}


SENT = {
    name: (case.status, b"".join(step for step in case.script if isinstance(step, bytes)))
    for name, case in CASES.items()
}
EXPECTED = {name: case.raises or SENT[name] for name, case in CASES.items()}


def test_a_transport_delivers_what_the_stock_one_does_or_raises(serve, connect):
    url = serve(play).url
    stock, ours = start_all(connect(stock=True), url, timeout=30), start_all(connect(), url)
    assert results(stock) == SENT
    assert results(ours) == EXPECTED


@pytest.mark.parametrize("hosts", [{}, {"127.0.0.1": {}}], ids=["model calls", "every call"])
def test_so_does_a_stock_client_under_install(hosts, serve, connect, stack):
    stack.callback(httpx_liveness.uninstall)
    httpx_liveness.install(hosts=hosts)
    assert results(start_all(connect(stock=True), serve(play).url, timeout=30)) == EXPECTED
