"""Users' mocking and checking tools. `.ci/run` runs the vcrpy tests with 8.1 as well."""

import asyncio

import httpx
import pytest
import respx
import vcr
from blockbuster import blockbuster_ctx
from support.bodies import DONE
from support.clients import CHAT, STREAM
from support.programs import free_port

from httpx_liveness import AsyncLivenessTransport, StreamStalled

httpx_only = pytest.mark.parametrize("kind", ["httpx-sync", "httpx-asyncio"])


@httpx_only
def test_vcrpy_records_a_long_stream_and_replays_it(provide, connect, tmp_path):
    provider, client = provide("slow", interval=0.1), connect(stall_timeout=0.6)
    bodies = []
    for mode in ("all", "none"):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml"), record_mode=mode):
            bodies.append(client.fetch(provider.url + CHAT).body)
        status = client.transport.status()
        assert (status.state, status.bytes_received) == ("completed", len(bodies[0]))
    assert bodies[0] == bodies[1] and bodies[0].endswith(DONE) and len(provider.requests) == 1


@httpx_only
def test_vcrpy_does_not_keep_a_hung_call_alive(provide, connect, tmp_path):
    with vcr.use_cassette(str(tmp_path / "cassette.yaml")), pytest.raises(StreamStalled):
        connect(stall_timeout=0.2).fetch(provide("comment_pings").url + CHAT)


@httpx_only
@pytest.mark.parametrize("proxy", [None, "http", "socks5"])
def test_respx_mocks_a_call_behind_any_proxy(proxy, connect):
    url = f"https://127.0.0.1:{free_port()}{CHAT}"
    client = connect(proxy=proxy and f"{proxy}://127.0.0.1:{free_port()}")
    with respx.mock as router:
        route = router.post(url).respond(json={"mock": True})
        assert client.fetch(url).body == b'{"mock":true}'
        assert route.call_count == 1


@httpx_only
def test_respx_passes_a_call_through_with_its_guard(provide, connect):
    url = provide("comment_pings").url + CHAT
    with respx.mock as router, pytest.raises(StreamStalled):
        router.post(url).pass_through()
        connect(stall_timeout=0.2).fetch(url)


@pytest.mark.parametrize("ledger", ["absolute", "relative"])
def test_blockbuster_finds_no_blocking_call(ledger, provide, tmp_path, monkeypatch, authority):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "ledger" if ledger == "absolute" else "ledger"
    url = provide("silence", "healthy", "comment_pings", tls=authority.server()).url + CHAT
    context, events = authority.client(), []

    async def main():
        transport = AsyncLivenessTransport(
            verify=context, ledger=path, on_event=events.append, hedge_after=0.1, hedge_budget=1
        )
        async with httpx.AsyncClient(transport=transport) as client:
            assert (await client.post(url, json=STREAM)).content.endswith(DONE)
            with pytest.raises(StreamStalled):
                await client.get(url, extensions={"liveness": {"stall_timeout": 0.1}})

    with blockbuster_ctx():
        asyncio.run(main())
    assert (tmp_path / "ledger").read_text().count("call_finished") == 2
