"""Every route keeps every guard."""

import os
import select
import socket
import ssl
import tempfile
import time

import httpx
import pytest
import truststore
from support import programs
from support.bodies import DONE, in_turn, repeats, sends, token
from support.checks import ends_at, linux_only, posix_only
from support.clients import CHAT, eventually, read_and_close, spare

from httpx_liveness import (
    CallAborted,
    CallDeadlineExceeded,
    LivenessTransport,
    StreamStalled,
    TCPKeepalive,
)
from httpx_liveness._network.keepalive import SocketOptions
from httpx_liveness.testing import Fault, FaultyProvider

pytestmark = pytest.mark.usefixtures("known_to_keep")

FAULTS = (
    "healthy",
    "comment_pings",
    "endless_drip",
    "silence",
    "healthy",
    "empty_deltas",
    "healthy",
)


def check_guards(client, url, provider):
    """`provider` must serve FAULTS."""
    assert client.fetch(url).body.endswith(DONE)
    with ends_at(0.3, StreamStalled):
        client.fetch(url, extensions={"liveness": {"stall_timeout": 0.3}})
    with ends_at(0.6, CallDeadlineExceeded):
        client.fetch(url, extensions={"liveness": {"max_call_seconds": 0.6}})
    future = client.start(url)
    eventually(lambda: len(provider.requests) == 4)
    client.transport.abort_all()
    assert isinstance(future.exception(5), CallAborted)
    assert all(request.disconnected.wait(5) for request in provider.requests[1:3])
    assert client.fetch(url, content=iter([b"streamed ", b"upload"])).body.endswith(DONE)
    assert provider.requests[-1].body == b"streamed upload"
    hedge = {"liveness": {"hedge_after": 0.2, "hedge_budget": 1}}
    assert client.fetch(url + CHAT, extensions=hedge).body.endswith(DONE)
    assert client.transport.status().hedge_won and provider.requests[-2].disconnected.wait(5)
    read_and_close(client, url)
    eventually(lambda: spare(client)[0] == 0 < spare(client)[1])


def option(client, url, level, name):
    stream = client.open(url)
    value = (
        stream.response.extensions["network_stream"]
        .get_extra_info("socket")
        .getsockopt(level, name)
    )
    stream.close()
    return value


@pytest.fixture(scope="module", params=["tinyproxy", "microsocks"])
def proxy(request, tmp_path_factory):
    if request.param == "tinyproxy":
        with programs.tinyproxy(tmp_path_factory.mktemp("proxy")) as port:
            yield f"http://user:pass@127.0.0.1:{port}"
    else:
        with programs.microsocks() as port:
            yield f"socks5://127.0.0.1:{port}"


def test_a_rescue_goes_through_them_too(proxy, provide, connect, tls):
    provider = provide(Fault("drop", "text"), "healthy", tls=tls)
    client = connect(proxy=proxy, rescue_until="end")
    response = client.fetch(provider.url + CHAT)
    assert response.body.endswith(DONE) and response.headers["x-request-id"].endswith("2")


def test_real_proxies(proxy, provide, connect, tls):
    provider, client = provide(*FAULTS, tls=tls), connect(proxy=proxy)
    check_guards(client, provider.url, provider)
    assert option(client, provider.url, socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_behind_nginx_with_a_client_certificate(provide, connect, authority, tmp_path, stack):
    provider, (ca, pem) = provide(*FAULTS), authority.write(tmp_path)
    block = (
        f"listen PORT ssl; ssl_certificate {pem}; ssl_certificate_key {pem};"
        f"ssl_client_certificate {ca}; ssl_verify_client on;"
        f"location / {{ proxy_pass {provider.url}; proxy_buffering off; proxy_http_version 1.1; }}"
    )
    url = f"https://127.0.0.1:{stack.enter_context(programs.nginx(tmp_path, block))}"
    assert connect().fetch(url).status_code == 400
    context = authority.client()
    context.load_cert_chain(pem)
    check_guards(connect(verify=context), url, provider)


def tunnel(peer):
    host, _, port = peer.request.target.rpartition(":")
    assert host == "127.0.0.1"
    with socket.create_connection((host, int(port))) as upstream:
        peer.sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        ends = {peer.sock: upstream, upstream: peer.sock}
        while ready := select.select(list(ends), [], [], 20)[0]:
            ends[ready[0]].sendall(ready[0].recv(65536) or peer.hang_up())


def test_tls_inside_an_https_proxys_tls(provide, serve, connect, authority):
    if connect().is_async and connect().lib.__version__ == "0.27.0":
        pytest.skip("this httpx drops the proxy's ssl_context")
    provider = provide(*FAULTS, tls=authority.server())
    proxy = connect().lib.Proxy(
        serve(tunnel, tls=authority.server()).url, ssl_context=authority.client()
    )
    check_guards(connect(proxy=proxy), provider.url, provider)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_mute_proxy_is_a_connect_timeout(scheme, connect, mute_port):
    client = connect(proxy=f"{scheme}://127.0.0.1:{mute_port}", connect_timeout=0.2)
    with ends_at(0.2, client.lib.ConnectTimeout):
        client.fetch("https://127.0.0.1:9")


@pytest.mark.parametrize(
    "environment",
    [
        {"HTTP_PROXY": "{proxy}"},
        {"http_proxy": "{bare}"},
        {"HTTPS_PROXY": "{proxy}"},
        {"ALL_PROXY": "{proxy}"},
        {"ALL_PROXY": "{proxy}", "NO_PROXY": "other.test, provider.test"},
        {"ALL_PROXY": "{proxy}", "no_proxy": ".provider.test"},
        {"ALL_PROXY": "{proxy}", "NO_PROXY": "*"},
    ],
    ids=lambda environment: " ".join(f"{k}={v}" for k, v in environment.items()),
)
def test_proxy_variables_are_read_as_a_stock_client_reads_them(
    environment, serve, connect, names, monkeypatch
):
    proxy, url = serve(sends(b"proxy")).url, serve(sends(b"direct")).url
    url = url.replace("127.0.0.1", "provider.test")
    for name, value in environment.items():
        monkeypatch.setenv(name, value.format(proxy=proxy, bare=proxy.removeprefix("http://")))
    client = connect()
    with client.lib.Client(verify=False) as stock:
        assert client.fetch(url).body == stock.get(url).content


def test_a_proxy_from_the_environment_keeps_the_guards(
    provide, serve, connect, authority, monkeypatch
):
    provider, handle = provide(*FAULTS, tls=authority.server()), in_turn(tunnel)
    monkeypatch.setenv("HTTPS_PROXY", serve(handle).url)
    check_guards(connect(), provider.url, provider)
    assert {request.method for request in handle.seen} == {"CONNECT"}


def test_trust_env_and_proxy_overrule_the_environment(serve, connect, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", serve(sends(b"environment")).url)
    url = serve(sends(b"direct")).url
    assert connect().fetch(url).body == b"environment"
    assert connect(trust_env=False).fetch(url).body == b"direct"
    assert connect(proxy=serve(sends(b"given")).url).fetch(url).body == b"given"


def listening_on(listener, stack):
    provider = FaultyProvider(FAULTS)
    provider._listener = listener
    return stack.enter_context(provider)


@posix_only
def test_a_unix_socket(connect, stack, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:9")
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "socket")
    provider = listening_on(socket.create_server(path, family=socket.AF_UNIX), stack)
    client = connect(uds=path)
    check_guards(client, "http://api.example.com", provider)
    assert client.transport._state.newest.limits.stall == 1800


def test_ipv6(connect, stack):
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    provider = listening_on(listener, stack)
    check_guards(connect(), provider.url, provider)


@linux_only
def test_a_local_address(provide, connect):
    provider, client = provide(*FAULTS), connect(local_address="127.0.0.7")
    check_guards(client, provider.url, provider)
    stream = client.open(provider.url)
    wire = stream.response.extensions["network_stream"]
    assert wire.get_extra_info("client_addr")[0] == "127.0.0.7"


def test_a_redirect(provide, serve, connect):
    provider = provide(*FAULTS[:2])
    url = serve(sends(status=307, headers={"Location": provider.url + CHAT})).url
    client = connect(stall_timeout=0.5, client={"follow_redirects": True})
    assert client.fetch(url).body.endswith(DONE)
    with ends_at(0.5, StreamStalled) as caught:
        client.fetch(url)
    assert caught.value.call.model == "m"


@linux_only
def test_a_dead_first_address_does_not_use_up_the_connect_timeout(
    provide, make_client, monkeypatch, stack
):
    dead = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    stack.enter_context(socket.create_connection(dead.getsockname()))
    addresses = [dead.getsockname(), provide("healthy")._address]
    entries = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: entries)
    monkeypatch.setattr("httpx_liveness._network.lookup.FALLBACK_AFTER", 0.1)
    assert make_client(connect_timeout=5).fetch("http://two.test").body.endswith(DONE)


class Pinning(ssl.SSLContext):
    calls = 0

    def wrap_socket(self, *args, **kwargs):
        self.calls += 1
        return super().wrap_socket(*args, **kwargs)


def test_a_context_that_customises_only_sockets_is_still_used(
    provide, make_client, authority, mute_port
):
    provider, context = provide(*FAULTS, tls=authority.server()), authority.client(Pinning)
    client = make_client(verify=context)
    check_guards(client, provider.url, provider)
    assert context.calls == len({request.connection for request in provider.requests})
    with ends_at(0.2, client.lib.ConnectTimeout):
        limit = {"liveness": {"connect_timeout": 0.2}}
        client.fetch(f"https://127.0.0.1:{mute_port}", extensions=limit)


@linux_only
def test_under_truststore_a_mute_handshake_holds_no_other_up(
    provide, connect, authority, mute_port
):
    client = connect(verify=authority.client(truststore.SSLContext))
    client.start(f"https://127.0.0.1:{mute_port}")
    client.wait_for_phase("connecting")
    url = provide("healthy", tls=authority.server()).url
    assert client.start(url).result(10).body.endswith(DONE)


@linux_only
def test_keepalive_options_reach_the_socket_and_the_callers_win(serve, connect):
    url = serve(repeats(token())).url

    def values(**arguments):
        client, tcp = connect(**arguments), socket.IPPROTO_TCP
        names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        is_on = option(client, url, socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        return is_on and [option(client, url, tcp, name) for name in names]

    assert values() == [60, 15, 4]
    assert not values(tcp_keepalive=False)
    theirs = iter([(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 9)])
    assert values(tcp_keepalive=TCPKeepalive(7, 8, 2), socket_options=theirs) == [7, 8, 9]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("darwin", {0x10: 60, 0x101: 15, 0x102: 4, 0x80: 120}), ("win32", {3: 60, 17: 15, 16: 4})],
)
def test_the_constants_of_other_platforms(platform, expected):
    class Recorder(dict):
        def setsockopt(self, level, name, value):
            if level == socket.IPPROTO_TCP and name != socket.TCP_NODELAY:
                self[name] = value

    SocketOptions(TCPKeepalive(), (), platform).apply(recorder := Recorder(), tcp=True)
    assert recorder == expected


def test_small_reads_from_such_a_socket_after_an_upgrade(serve, make_client, authority):
    def upgrade(peer):
        peer.sock.sendall(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n")
        peer.sock.recv(1)
        peer.sock.sendall(b"abcd")
        peer.pause()

    client = make_client(verify=authority.client(Pinning))
    url, headers = (
        serve(upgrade, tls=authority.server()).url,
        {"Connection": "upgrade", "Upgrade": "x"},
    )
    stream = client.open(url, "GET", headers=headers)
    wire = stream.response.extensions["network_stream"]
    wire.write(b"?")
    assert (wire.read(2, 5), wire.read(2, 5)) == (b"ab", b"cd")


def test_a_patched_connect_that_is_slow_gets_through_without_a_timeout(provide, monkeypatch):
    connect = socket.create_connection

    def through_a_slow_tunnel(address, timeout, **options):
        time.sleep(min(timeout, 0.12))
        if timeout < 0.12:
            raise TimeoutError("timed out")
        return connect(address, **options)

    monkeypatch.setattr(socket, "create_connection", through_a_slow_tunnel)
    monkeypatch.setattr("httpx_liveness._network.lookup.FALLBACK_AFTER", 0.05)
    with httpx.Client(transport=LivenessTransport(connect_timeout=3), timeout=None) as client:
        response = client.post(provide("healthy").url + CHAT, json={"model": "m", "stream": True})
    assert response.content.endswith(DONE)
