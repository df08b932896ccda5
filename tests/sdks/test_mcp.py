import asyncio
import sys

import pytest
from support import programs
from support.clients import eventually

from httpx_liveness import StreamStalled, find_error
from httpx_liveness._runtime import clock
from httpx_liveness._watchdog.supervisor import supervisor

pytestmark = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(scope="module", params=[[], ["json"]], ids=["sse", "json"])
def url(request):
    command = [sys.executable, "-m", "scripts.mcp_server"]
    with programs.running(lambda port: [*command, port, *request.param]) as port:
        yield f"http://127.0.0.1:{port}/mcp"


def call_tool(names, url, mode, *arguments):
    async def main():
        async with names["http_client"], names["connect"](url, mode=mode) as client:
            return await client.call_tool(*arguments)

    return asyncio.run(main())


def test_a_healthy_call_gives_the_same_result(mode, url, recipe):
    events, arguments = [], ("add", {"a": 1, "b": 2})
    expected = call_tool(recipe("mcp", url, is_stock=True), url, mode, *arguments)
    assert call_tool(recipe("mcp", url, on_event=events.append), url, mode, *arguments) == expected
    assert expected.structured_content == {"result": 3}
    posts = [e.call for e in events if e.type == "call_finished" and e.call.method == "POST"]
    assert {call.state for call in posts} == {"completed"}


def test_a_hung_call_ends_and_find_error_says_why(mode, url, recipe):
    with pytest.raises(Exception) as caught:
        call_tool(recipe("mcp", url, stall_timeout=1), url, mode, "hang")
    assert isinstance(find_error(caught.value), StreamStalled)


def test_a_notification_stream_stays_open(mode, url, recipe, monkeypatch):
    monkeypatch.setattr("httpx_liveness._transport.exchange.is_local", lambda host: False)
    names, heard = recipe("mcp", url, probe_interval=0), asyncio.Event()
    [transport] = names["transports"]

    async def on_message(message):
        heard.set()

    async def a_day_passes():
        while [call.phase for call in transport.calls()] != ["receiving"]:
            await asyncio.sleep(0.01)
        [stream] = transport.calls()
        awake, with_sleep = clock.awake, clock.with_sleep
        monkeypatch.setattr(clock, "awake", lambda: awake() + 86400)
        monkeypatch.setattr(clock, "with_sleep", lambda: with_sleep() + 86400)
        await asyncio.sleep(1.5)
        assert [call.call_id for call in transport.calls()] == [stream.call_id]

    async def main():
        connection = names["connect"](url, mode=mode, message_handler=on_message)
        async with names["http_client"], connection as client:
            if mode == "legacy":
                await a_day_passes()
                await client.call_tool("announce", {"legacy": True})
                await heard.wait()
                return
            async with client.listen(tools_list_changed=True) as subscription:
                await a_day_passes()
                await client.call_tool("announce", {"legacy": False})
                await anext(aiter(subscription))

    asyncio.run(asyncio.wait_for(main(), 30))
    eventually(lambda: not supervisor.thread.is_running)  # Before the clocks jump back.
