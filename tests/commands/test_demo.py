import re

import httpx
import pytest
from support.checks import python

from httpx_liveness.testing import FaultyProvider


def test_the_demo_shows_what_happened():
    output = python("-m", "httpx_liveness", "demo").stdout
    rows = re.findall(r"^(\S.*?)  +(\S.*?) after \S+ s +(\S.*?) after", output, re.MULTILINE)
    assert [row[1:] for row in rows] == [
        ("ReadTimeout", "StreamStalled"),
        *[("STILL HUNG", "StreamStalled")] * 3,
        ("STILL HUNG", "CallDeadlineExceeded"),
        *[("STILL HUNG", "StreamStalled")] * 2,
        ("HALF AN ANSWER", "StreamTruncated"),
        ("ReadTimeout", "whole answer"),
        ("whole answer", "whole answer"),
    ]
    rescue, hedge = output.split("\n\n")[2:4]
    assert re.search(
        r"cut in mid-answer.*call_reconnected.*2 requests.*=> whole", rescue, re.DOTALL
    )
    assert re.search(r"call_hedged.*second attempt answered.*=> whole answer", hedge, re.DOTALL)
    story = r"call_waiting.*probe_finished.*ProviderUnreachable.*call_reconnected.*whole answer"
    assert re.search(story, output, re.DOTALL)
    stock, ours = map(int, re.findall(r"(\d+) of 60 answered", output))
    assert stock < ours == 60


def test_the_provider_stops_by_itself():
    with FaultyProvider(["silence"], lifetime=0.5) as provider, pytest.raises(httpx.TransportError):
        httpx.post(provider.url, timeout=None)
    assert provider.stopped.is_set()


def test_the_provider_names_an_unknown_behaviour():
    with pytest.raises(ValueError, match=r"'pings'.*comment_pings"):
        FaultyProvider(["healthy", "pings"])
