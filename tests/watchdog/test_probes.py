import errno
import socket

import pytest
from support.bodies import DONE, PING, SSE, in_turn, repeats, sends, silent, token
from support.checks import ends_at
from support.clients import CHAT, eventually

from httpx_liveness import ProviderUnreachable, StreamStalled

PATIENT = {"probe_interval": 0.1, "probe_timeout": 5}


def with_probes(call, *probes):
    """Serves `call`, and answers the probes in turn. `.probes` lists them."""
    on_probe = in_turn(*probes)

    def handle(peer):
        (on_probe if peer.request.method == "HEAD" else call)(peer)

    handle.probes = on_probe.seen
    return handle


def answers(status):
    return lambda peer: peer.respond("text/plain", b"", status)


def hangs_up(peer):
    peer.hang_up()


def test_three_probes_without_a_response_end_the_call(serve, connect, tls):
    events, handle = [], with_probes(silent, hangs_up)
    client = connect(on_event=events.append, reconnects=1, **PATIENT)
    url = serve(handle, tls=tls).url.replace("//", "//user:key@") + CHAT + "?key=1"
    with ends_at(0.3, ProviderUnreachable, "probe_failures=3") as caught:
        client.fetch(url, headers={"X-Api-Key": "key", "Cookie": "key"})
    assert isinstance(caught.value, client.lib.ReadError)
    client.close()
    assert [event.type for event in events].count("probe_finished") == 3
    assert len({probe.connection for probe in handle.probes}) == 3
    probe = handle.probes[0]
    assert (probe.target, set(probe.headers)) == ("/", {"host", "user-agent"})


def test_a_probe_that_hangs_is_a_failure_and_shows_in_the_status(provide, connect):
    client = connect(probe_interval=0.1, probe_timeout=0.4, probe_failures=1)
    future = client.start(provide("unreachable").url)
    eventually(lambda: any(call.probe_active for call in client.transport.calls()))
    assert isinstance(future.exception(10), ProviderUnreachable)


def test_a_probe_never_delays_a_deadline_and_ends_with_its_transport(provide, connect):
    provider, client = provide("unreachable"), connect(probe_interval=0.1, stall_timeout=0.5)
    with ends_at(0.5, StreamStalled):
        client.fetch(provider.url)
    eventually(lambda: provider.probes)
    client.close()
    assert provider.probes[0].disconnected.wait(5)


def test_any_response_resets_the_count(serve, connect):
    def slow(peer):
        eventually(lambda: len(handle.probes) >= 7)
        sends(DONE)(peer)

    handle = with_probes(slow, *[hangs_up, hangs_up, answers(503)] * 9)
    assert connect(**PATIENT).fetch(serve(handle).url).body == DONE


def test_so_does_any_byte(serve, connect):
    def pings_after_two_probes(peer):
        peer.start(SSE)
        for count in (2, 4, 6):
            eventually(lambda: len(handle.probes) >= count)  # noqa: B023
            peer.send(PING)
        peer.finish()

    handle = with_probes(pings_after_two_probes, hangs_up)
    assert connect(probe_interval=0.25).fetch(serve(handle).url).body == PING * 3


@pytest.mark.parametrize("arguments", [{"probe_interval": 0.5}, {}], ids=["pinged", "local"])
def test_no_probe_while_bytes_come_or_by_default_on_a_local_host(arguments, serve, make_client):
    handle = with_probes(repeats(PING), hangs_up)
    client = make_client(stall_timeout=1.2, **arguments)
    with pytest.raises(StreamStalled) as caught:
        client.fetch(serve(handle).url)
    assert (handle.probes, caught.value.call.probe_active) == ([], False)


def test_no_probe_while_nobody_reads(serve, connect):
    handle = with_probes(sends(token(), token(), interval=0.3), hangs_up)
    client = connect(probe_interval=0.5, probe_failures=1)
    stream = client.open(serve(handle).url)
    eventually(lambda: client.transport.status().silent_seconds > 1)
    assert (stream.rest(), handle.probes) == (token() * 2, [])


def test_many_calls_share_a_probe(serve, make_client):
    handle = with_probes(silent, hangs_up)
    client, url = make_client("httpx2-asyncio", probe_interval=1.0), serve(handle).url
    futures = [client.start(url) for _ in range(100)]
    assert all(isinstance(future.exception(30), ProviderUnreachable) for future in futures)
    assert 3 <= len(handle.probes) <= 8  # One a second, for as long as the calls took to start.


def test_a_probe_of_ones_own(serve, connect):
    handle = in_turn(silent, answers(200))
    library = connect().lib

    def probe(request):
        return library.Request(
            "GET", request.url.join("/health"), headers={"K": request.headers["K"]}
        )

    connect(probe=probe, **PATIENT).start(serve(handle).url, headers={"K": "key"})
    eventually(lambda: len(handle.seen) > 1)
    assert (handle.seen[1].target, handle.seen[1].headers["k"]) == ("/health", "key")


def test_probes_take_the_same_route_and_a_refused_connect_is_no_response(serve, connect, authority):
    def first_tunnel(peer):
        peer.sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with authority.server().wrap_socket(peer.sock.dup(), server_side=True) as inner:
            while inner.recv(65536):
                pass

    proxy = in_turn(first_tunnel, answers(502))
    with pytest.raises(ProviderUnreachable):
        connect(proxy=serve(proxy).url, **PATIENT).fetch("https://127.0.0.1:9")
    assert [request.method for request in proxy.seen] == ["CONNECT"] * 4


@pytest.mark.parametrize("fault", ["no descriptors", "the hook raises"])
def test_a_probe_that_we_could_not_send_is_not_counted(fault, provide, make_client, monkeypatch):
    def no_descriptors(*args):
        raise OSError(errno.EMFILE, "Too many open files")

    events, hook = [], no_descriptors if fault == "the hook raises" else None
    client = make_client(probe=hook, probe_interval=0.3, probe_failures=1, on_event=events.append)
    client.start(provide("unreachable").url)
    client.wait_for_phase("awaiting_headers")
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", no_descriptors)
        eventually(lambda: sum("not sent" in (event.detail or "") for event in events) >= 2)
    assert client.transport.status().active
