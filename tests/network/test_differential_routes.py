"""Beside the stock transport: the same bytes by the same route, and through the same checks."""

import contextlib
import functools
import importlib
import socket
import ssl
import sys

import anyio
import httpcore
import httpx
import pytest
import truststore
from support.bodies import DONE, sends, token
from support.checks import ends_at
from support.clients import CHAT, Client, eventually, read_and_close, spare, transport_class

from httpx_liveness import (
    CallAborted,
    LivenessTransport,
    StreamStalled,
    install,
    status_of,
    uninstall,
)


@pytest.fixture(autouse=True)
def uninstalled():
    yield
    uninstall()


@pytest.fixture
def library(kind):
    return importlib.import_module(kind.partition("-")[0])


@pytest.fixture
def client_of(kind, library, stack):
    """Makes a client with exactly these arguments."""

    def make(**arguments):
        client = stack.enter_context(Client(kind, stock=True, verify=False))
        client.client = type(client.client)(**arguments)
        return client

    return make


def says(name):
    return sends(token(), DONE, headers={"via": name})


def wrapped(inner):
    class Wrapper:
        def __getattr__(self, name):
            return getattr(inner, name)

    return Wrapper()


# Each way is the client's arguments. `default` gives those that put a transport in the place of the
# client's own, which without us are none. `new` makes a transport, and `given` is another proxy.
PROXY_WAYS = {
    "the variables": lambda default, new, given: default(),
    "a client that does not trust them": lambda default, new, given: default(trust_env=False),
    "a proxy on the client": lambda default, new, given: default(proxy=given),
    "a proxy on the transport": lambda default, new, given: {"transport": new(proxy=given)},
    "a transport that does not trust them": lambda d, new, g: {"transport": new(trust_env=False)},
    "a mount": lambda default, new, given: {"mounts": {"all://127.0.0.1": new()}},
    "a mount with a proxy": lambda default, new, given: {"mounts": {"http://": new(proxy=given)}},
    "a mount for another host": lambda default, new, g: default(mounts={"all://a.test": new()}),
    "a specific mount of None": lambda default, n, g: default(mounts={"all://127.0.0.1": None}),
    "an equal mount of None": lambda default, new, given: default(mounts={"http://": None}),
    "a general mount of None": lambda default, new, given: default(mounts={"all://": None}),
    "a wrapper": lambda default, new, given: {"transport": wrapped(new())},
    "a mounted wrapper": lambda d, new, given: {"mounts": {"all://127.0.0.1": wrapped(new())}},
}


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_every_way_to_configure_a_proxy(no_proxy, kind, library, client_of, serve, monkeypatch):
    url, given = serve(says("direct")).url + CHAT, serve(says("given")).url
    monkeypatch.setenv("HTTP_PROXY", serve(says("variable")).url)
    monkeypatch.setenv("NO_PROXY", no_proxy)

    def routes(stock):
        new = transport_class(library.__name__, "sync" not in kind.split("-"), stock)
        new = functools.partial(new, verify=False)
        default = dict if stock else lambda **more: {"transport": new(), **more}
        return {
            name: client_of(verify=False, **way(default, new, given)).fetch(url).headers["via"]
            for name, way in PROXY_WAYS.items()
        }

    expected = routes(stock=True)
    assert set(expected.values()) == {"direct", "given"} | (set() if no_proxy else {"variable"})
    assert routes(stock=False) == expected
    install()
    assert routes(stock=True) == expected


def test_one_transport_keeps_two_clients_connections_apart(connect, client_of, serve, monkeypatch):
    url = serve(says("direct")).url
    monkeypatch.setenv("HTTP_PROXY", serve(says("variable")).url)
    trusting = connect()
    wary = type(trusting.client)(transport=trusting.transport, trust_env=False)
    assert trusting.fetch(url).headers["via"] == "variable"
    trusting.client = wary
    assert trusting.fetch(url).headers["via"] == "direct"
    insisting = connect(trust_env=True, client={"trust_env": False})
    assert insisting.fetch(url).headers["via"] == "variable"


@pytest.mark.parametrize("name", ["ALL_PROXY", "NO_PROXY"])
def test_a_malformed_variable_troubles_no_client_that_ignores_it(name, connect, serve, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv(name, "gopher://malformed:port")
    assert connect(client={"trust_env": False}).fetch(serve(says("ok")).url).headers["via"] == "ok"


@pytest.mark.parametrize("trust_env", [True, False])
def test_the_certificate_variable(
    trust_env, connect, client_of, serve, authority, tmp_path, monkeypatch
):
    url = serve(says("ok"), tls=authority.server()).url
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.write(tmp_path)[0]))

    def is_trusted(client):
        with contextlib.suppress(client.lib.ConnectError):
            return client.fetch(url).headers["via"] == "ok"
        return False

    stock, ours = (
        client_of(trust_env=trust_env),
        connect(verify=True, client={"trust_env": trust_env}),
    )
    assert is_trusted(ours) == is_trusted(stock)
    if stock.lib.__name__ == "httpx":  # An older httpx2 leaves it to OpenSSL, which always looks.
        assert is_trusted(stock) == trust_env


def test_a_transport_is_not_taken_for_verify(kind, library):
    is_async = "sync" not in kind.split("-")
    theirs = transport_class(library.__name__, is_async, stock=True)(verify=False)
    with pytest.raises(TypeError, match="guard"):
        transport_class(library.__name__, is_async)(theirs)


# Pins.


def refuse_certificate(*_):
    raise ssl.SSLError("not the pinned certificate")


def in_a_subclass(base, authority, monkeypatch):
    class Pinned(base):
        def wrap_socket(self, *args, **kwargs):
            refuse_certificate(super().wrap_socket(*args, **kwargs).close())

        def wrap_bio(self, *args, **kwargs):
            return super().wrap_bio(*args, **kwargs)

    return authority.client(Pinned)


def by_a_patch(owner, name, authority, monkeypatch):
    context = authority.client()
    owner = owner or context
    original = getattr(owner, name)

    @functools.wraps(original)
    def pinned(*args, **kwargs):
        if owner is not context and (
            kwargs.get("server_side") or getattr(args[0], "server_side", 0)
        ):
            return original(*args, **kwargs)
        return refuse_certificate()

    monkeypatch.setattr(owner, name, pinned)
    return context


def in_a_class(name, base, authority, monkeypatch):
    context = authority.client()
    setattr(context, name, type("Pinned", (base,), {"do_handshake": refuse_certificate}))
    return context


PINS = {
    "subclass": functools.partial(in_a_subclass, ssl.SSLContext),
    "truststore subclass": functools.partial(in_a_subclass, truststore.SSLContext),
    "wrap_socket of the context": functools.partial(by_a_patch, None, "wrap_socket"),
    "wrap_bio of the context": functools.partial(by_a_patch, None, "wrap_bio"),
    "wrap_socket of the class": functools.partial(by_a_patch, ssl.SSLContext, "wrap_socket"),
    "do_handshake of the class": functools.partial(by_a_patch, ssl.SSLSocket, "do_handshake"),
    "sslsocket_class": functools.partial(in_a_class, "sslsocket_class", ssl.SSLSocket),
    "sslobject_class": functools.partial(in_a_class, "sslobject_class", ssl.SSLObject),
}


def is_refused(client, url, why):
    try:
        client.fetch(url)
    except Exception as error:
        while why not in str(error):  # On trio, only the first error has words.
            error = error.__cause__ or error.__context__ or pytest.fail(f"it failed with {error!r}")
        return True
    return False


def test_what_a_pin_refuses_on_stock_is_refused(connect, provide, authority, monkeypatch):
    provider, refused = provide("healthy", tls=authority.server()), 0
    url = provider.url + CHAT
    for name, pin in PINS.items():
        if "truststore" in name and sys.platform == "win32":
            continue  # Under Wine it refuses the test's certificate before it comes to the pin.
        with monkeypatch.context() as patch:
            context = pin(authority, patch)
            if is_refused(connect(stock=True, verify=context), url, "pinned"):
                refused, sent = refused + 1, len(provider.requests)
                assert is_refused(connect(verify=context), url, "pinned"), name
                install()
                assert is_refused(connect(stock=True, verify=context), url, "pinned"), name
                uninstall()
                assert len(provider.requests) == sent
    assert refused >= 2


# Patched connects.


def patch_points(kind):
    """What the stock transport of this kind calls to make a TLS connection and to use it."""
    library, mode = kind.split("-")
    core = library.replace("httpx", "httpcore")
    name, prefix = {
        "sync": ("sync", "Sync"),
        "asyncio": ("anyio", "AnyIO"),
        "trio": ("trio", "Trio"),
    }[mode]
    module = importlib.import_module(f"{core}._backends.{name}")
    stream = getattr(module, f"{prefix}Stream")
    points = [
        (getattr(module, f"{prefix}Backend"), "connect_tcp"),
        (stream, "start_tls"),
        (stream, "write"),
    ]
    if mode == "sync":
        return [*points, (socket, "create_connection"), (socket, "getaddrinfo")]
    points.append((importlib.import_module(f"{core}._backends.auto").AutoBackend, "connect_tcp"))
    return [
        *points,
        (anyio, "connect_tcp") if mode == "asyncio" else (module.trio, "open_tcp_stream"),
    ]


def test_what_a_patch_refuses_on_stock_is_refused(kind, connect, provide, authority, monkeypatch):
    provider = provide("healthy", tls=authority.server())
    for owner, name in patch_points(kind):

        @functools.wraps(getattr(owner, name))
        def refuse(*args, **kwargs):
            raise LookupError("not on the list")

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, refuse)
            assert is_refused(connect(stock=True), provider.url + CHAT, "the list"), name
            assert is_refused(connect(), provider.url + CHAT, "the list"), name
            install()
            assert is_refused(connect(stock=True), provider.url + CHAT, "the list"), name
            uninstall()
    assert provider.requests == []


@pytest.mark.parametrize("is_subclass", [False, True])
def test_a_check_after_a_sockets_connect_is_not_skipped(is_subclass, provide, monkeypatch):
    provider, connect = provide("healthy"), socket.socket.connect

    def checking_connect(sock, address):
        connect(sock, address)
        raise PermissionError(f"{sock.getpeername()[0]} is not on the list")

    if is_subclass:
        checking = type("Checking", (socket.socket,), {"connect": checking_connect})
        monkeypatch.setattr(socket, "socket", checking)
    else:
        monkeypatch.setattr(socket.socket, "connect", checking_connect)
    for transport in (httpx.HTTPTransport(), LivenessTransport()):
        with (
            httpx.Client(transport=transport) as client,
            pytest.raises(httpx.ConnectError, match="the list"),
        ):
            client.post(provider.url + CHAT, json={"model": "m"})
    assert provider.requests == []


@pytest.fixture
def connects(kind, monkeypatch):
    """A patch that lets everything through, as a tracer's does. It lists the ports."""
    (backend, name), seen = patch_points(kind)[0], []
    original = getattr(backend, name)

    def connect_tcp(self, host, port, **options):
        seen.append(port)
        return original(self, host, port, **options)

    monkeypatch.setattr(backend, name, connect_tcp)
    return seen


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_call_through_a_patch_keeps_its_guards(is_installed, connects, connect, provide, tls):
    provider = provide("healthy", "comment_pings", "silence", "healthy", tls=tls)
    url = provider.url + CHAT
    if is_installed:
        install()
    client = connect(stock=is_installed)
    response = client.fetch(url)
    assert response.body.endswith(DONE) and status_of(response).state == "completed"
    for hung in (1, 2):
        with ends_at(0.3, StreamStalled):
            client.fetch(url, extensions={"liveness": {"stall_timeout": 0.3}})
        assert provider.requests[hung].disconnected.wait(5)
    assert client.fetch(url, content=iter([b"a", b"b"])).body
    assert len(connects) == len({request.connection for request in provider.requests}) == 3


def test_a_handshake_through_a_patch_can_be_aborted(connects, connect, listener):
    client = connect()
    if sys.platform == "win32" and not client.is_async:
        pytest.skip("a shutdown does not wake a blocking handshake there")
    future = client.start(f"https://127.0.0.1:{listener.getsockname()[1]}")
    with listener.accept()[0] as peer:
        assert peer.recv(1)
        client.transport.abort_all()
        assert isinstance(future.exception(5), CallAborted) and connects


def test_a_connection_through_a_patch_is_kept(known_to_keep, connects, connect, provide):
    client, url = connect(), provide("healthy").url
    for _ in range(2):
        read_and_close(client, url)
        eventually(lambda: spare(client) == (0, 1))
    assert len(connects) == 1


def test_a_probe_never_passes_a_patch_by(connects, connect, provide):
    provider = provide("silence")
    client = connect(probe_interval=0.05, probe_failures=1, stall_timeout=0.5)
    with pytest.raises(StreamStalled):
        client.fetch(provider.url + CHAT)
    assert bool(provider.probes) is not client.is_async
    assert len(connects) >= 1 + len(provider.probes)


def test_a_stream_that_a_patch_returns_does_the_io(make_client, monkeypatch):
    answer = [b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nmock"]
    monkeypatch.setattr(
        httpcore.SyncBackend, "connect_tcp", lambda *_, **__: httpcore.MockStream(answer)
    )
    assert make_client().fetch("https://127.0.0.1:9").body == b"mock"
