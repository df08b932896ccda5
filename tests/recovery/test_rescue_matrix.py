"""Each manner of fault, in each phase and dialect, under each value of `rescue_until`."""

import itertools
import json
from typing import NamedTuple

import pytest
from support.clients import KINDS
from support.pairs import covering
from support.progress import STREAM_PATHS, speaker

from httpx_liveness import StreamStalled, StreamTruncated
from httpx_liveness.testing import ANSWER, Fault
from httpx_liveness.testing._dialects import for_request

PHASES = ["before_headers", "opening", "reasoning", "text", "tool_call"]
MANNERS = ["drop", "stall", "loop", "truncation", "error", 529]
VALUES = ["output", "text", "end"]
UNSTREAMED = {
    ":streamGenerateContent": ":generateContent",
    ":streamRawPredict": ":rawPredict",
    "-with-response-stream": "",
    "-stream": "",
}


class Case(NamedTuple):
    path: str
    manner: str | int
    phase: str
    until: str
    streams: bool = True

    def __str__(self):
        return "-".join(
            map(str, (self.path[-20:], *self[1:4], "stream" if self.streams else "whole"))
        )

    @property
    def target(self):
        path = self.path
        for ending, plain in UNSTREAMED.items():
            path = path if self.streams else path.replace(ending, plain)
        return path

    @property
    def request(self):
        return {
            "model": "m",
            "messages": [{"role": "user", "content": "Hi"}],
            "stream": self.streams,
        }

    @property
    def is_a_status(self):
        return self.manner == 529 and self.phase == "before_headers"

    @property
    def is_an_error_behind_a_200(self):
        return self.manner in ("error", 529) and not self.is_a_status

    @property
    def is_rescued(self):
        if self.until == "end" or not self.streams:
            return True
        if self.phase == "reasoning" and "reasoning" in speaker(self.path).blocks:
            return self.until == "text"
        if self.phase in ("text", "tool_call"):
            return False
        # A loop's line ends are output, but no text for a person.
        return self.manner != "loop" or self.until == "text"

    def answer(self, number):
        """What `"tool_call"` sends for the request with that number."""
        dialect, _ = for_request(self.target, json.dumps(self.request).encode(), number)
        dialect.calls_tool = "tool_call" in dialect.blocks
        if self.streams:
            return b"".join(dialect.tool_turn())
        return json.dumps(dialect.whole(ANSWER)).encode()


def sampled(*axes):
    """Every case, on the six clients in turn. Unless `--full` is given, enough for each pair."""
    cases = list(itertools.starmap(Case, itertools.product(*axes)))
    chosen = covering([case._asdict() for case in cases], seed=1)
    kinds = itertools.cycle([*KINDS, KINDS[0]])  # Seven, so as not to keep step with an axis.
    return [
        pytest.param(case, next(kinds), id=str(case), marks=() if n in chosen else pytest.mark.full)
        for n, case in enumerate(cases)
    ]


STREAMED = sampled(STREAM_PATHS, MANNERS, PHASES, VALUES)
# A document is held whole under any value, and is not told apart by what it was cut in.
WHOLE = sampled(STREAM_PATHS, MANNERS, ["before_headers", "tool_call"], VALUES, [False])


@pytest.mark.parametrize(("case", "client_kind"), STREAMED + WHOLE)
def test_the_caller_gets_one_attempt(case, client_kind, provide, make_client):
    provider = provide(Fault(case.manner, case.phase), "tool_call", interval=0.01)
    limits = {"stall_timeout": 0.5} if case.manner in ("stall", "loop") else {}
    client, chunks, error = make_client(client_kind, rescue_until=case.until, **limits), [], None
    try:
        url = provider.url + case.target
        response = client.fetch(url, json=case.request, on_chunk=chunks.append)
    except client.lib.TransportError as raised:
        error = raised
    body, status = b"".join(chunks), client.transport.status()

    if case.is_rescued:
        assert error is None
        assert body == case.answer(2)
        assert response.headers["request-id"] == "req_2"
        assert (status.state, status.requests_sent, len(provider.requests)) == ("completed", 2, 2)
        assert provider.requests[0].body == provider.requests[1].body
        causes = {
            "drop": "failed",
            "truncation": "truncated",
            "stall": "stalled",
            "loop": "stalled",
        }
        cause = "http_529" if case.is_a_status else causes.get(case.manner, "provider_error")
        assert status.rescued_from == cause
        return

    assert (status.requests_sent, len(provider.requests), status.rescued_from) == (1, 1, None)
    assert body
    if case.is_an_error_behind_a_200:
        assert status.state == "provider_error"
        # Cohere's errors are finish reasons, which its SDK would take for an answer's end.
        is_a_finish = case.path in ("/v1/chat", "/v2/chat")
        assert isinstance(error, StreamTruncated) if is_a_finish else error is None
    elif case.manner == "loop":
        assert isinstance(error, StreamStalled)
    else:
        kinds = {"stall": StreamStalled, "truncation": StreamTruncated}
        assert isinstance(error, kinds.get(case.manner, client.lib.RemoteProtocolError))
        assert case.answer(1).startswith(body)
