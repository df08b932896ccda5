"""Each recipe of docs/sdks.md, with the real package: streaming and not, sync and async."""

from importlib.metadata import version

import pytest
from drivers import DRIVERS, ask

from httpx_liveness import StreamStalled, find_error
from httpx_liveness.testing import ANSWER

pytestmark = [
    pytest.mark.parametrize("sdk", DRIVERS),
    pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"]),
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"]),
]


@pytest.fixture(autouse=True)
def the_right_openai(sdk):
    if sdk.startswith("openai_on_httpx") and int(version("openai").split(".")[0]) >= 3:
        pytest.skip("needs openai 1 or 2, which the oldest environment of .ci/run has")


def outcomes(names):
    return [status.state for transport in names["transports"] if (status := transport.status())]


def test_a_healthy_call_gives_the_same_result(sdk, is_async, stream, recipe, provide):
    provider, heading = provide("healthy", lifetime=100), DRIVERS[sdk][0]
    expected = ask(sdk, recipe(heading, provider.url, is_stock=True), is_async, stream)
    names = recipe(heading, provider.url)
    assert ask(sdk, names, is_async, stream) == expected == ANSWER
    assert outcomes(names) == ["completed"]
    stock, ours = provider.requests
    assert (stock.target, stock.body) == (ours.target, ours.body)


def test_a_hung_call_ends_and_find_error_says_why(sdk, is_async, stream, recipe, provide):
    provider = provide("empty_deltas" if stream else "padded_json", lifetime=100)
    names = recipe(DRIVERS[sdk][0], provider.url, stall_timeout=0.3)
    with pytest.raises(Exception) as caught:
        ask(sdk, names, is_async, stream)
    assert isinstance(find_error(caught.value), StreamStalled)
    assert outcomes(names) == ["stalled"]
