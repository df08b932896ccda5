"""`install` guards the model calls of stock transports, and leaves all else as it is."""

import gc
import gzip
import inspect
import json
import logging
import socket
import tempfile
import threading
import weakref
from unittest import mock

import anyio
import httpcore
import httpx
import httpx2
import pytest
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import programs
from support.bodies import DONE
from support.checks import ends_at, posix_only, python
from support.clients import CHAT, STREAM, eventually, in_thread

from httpx_liveness import (
    CallAborted,
    CircuitOpen,
    LivenessTransport,
    StreamStalled,
    abort_all,
    calls,
    install,
    scope,
    status_of,
    uninstall,
)
from httpx_liveness._install import shadow_transport, unguarded
from httpx_liveness._network.sync_wire import SyncWire

PATCHED = [
    (getattr(library, kind), name)
    for library in (httpx, httpx2)
    for kind, name in [
        ("HTTPTransport", "handle_request"),
        ("AsyncHTTPTransport", "handle_async_request"),
        ("Client", "_send_single_request"),
        ("AsyncClient", "_send_single_request"),
    ]
]


def methods():
    return [vars(kind)[name] for kind, name in PATCHED]


@pytest.fixture(autouse=True)
def nothing_is_left(monkeypatch):
    before = methods()
    monkeypatch.setattr(unguarded, "_warned", {})
    yield
    monkeypatch.undo()
    uninstall()
    assert all(now is then for now, then in zip(methods(), before, strict=True))


@pytest.fixture
def stock(connect):
    return lambda **arguments: connect(stock=True, **arguments)


@pytest.fixture
def plain(stack):
    def make(**arguments):
        return stack.enter_context(httpx.Client(**{"verify": False, **arguments}))

    return make


def is_guarded(send):
    """An aborted scope ends a guarded call before it is sent, and means nothing to any other."""
    with scope() as job:
        job.abort()
        try:
            send()
        except CallAborted:
            return True
    return False


def warnings_in(caplog):
    return [r.getMessage() for r in caplog.records if "is not guarded" in r.getMessage()]


@pytest.mark.parametrize("is_made_first", [True, False])
def test_a_hang_ends_and_a_healthy_call_is_left_alone(is_made_first, provide, stock, tls):
    provider = provide("comment_pings", "healthy", tls=tls)
    client = stock() if is_made_first else None
    install(stall_timeout=0.3)
    client = client or stock()
    with ends_at(0.3, StreamStalled) as caught:
        client.fetch(provider.url + CHAT)
    assert isinstance(caught.value, client.lib.ReadTimeout)
    assert provider.requests[0].disconnected.wait(5)
    assert client.fetch(provider.url + CHAT).body.endswith(DONE)


def test_guarded_calls_are_listed_reported_and_aborted(provide, stock, tmp_path, monkeypatch):
    url, client, events = provide("comment_pings").url, stock(), []
    monkeypatch.setenv("HTTPX_LIVENESS_LEDGER", str(tmp_path / "calls.jsonl"))
    install(label="installed", on_event=[events.append])
    guarded, other = client.open(url + CHAT), client.open(url + "/other")
    assert status_of(other.response) is None
    assert status_of(guarded.response).call_id in [call.call_id for call in calls()]
    assert abort_all() >= 1
    with pytest.raises(CallAborted):
        guarded.rest()
    other.close()
    uninstall()
    assert (events[-1].call.label, events[-1].call.state) == ("installed", "aborted")
    assert '"aborted"' in (tmp_path / "calls.jsonl").read_text()


def test_a_hedge_rescues_a_call(provide, stock):
    provider = provide("comment_pings", "healthy")
    install(hedge_after=0.1, hedge_budget=1)
    assert stock().fetch(provider.url + CHAT).body.endswith(DONE)
    assert provider.requests[0].disconnected.wait(5)


JSON = {"content-type": "application/json"}
PACKED = {
    "content": gzip.compress(b'{"model": "m"}'),
    "headers": JSON | {"content-encoding": "gzip"},
}


@pytest.mark.parametrize(
    ("expected", "method", "path", "arguments"),
    [
        (True, "POST", "/v1/messages", {"json": {"model": "m"}}),
        (True, "POST", "/v1/messages", PACKED),
        (True, "POST", "/v1/messages", {"content": iter([b"{}"]), "headers": JSON}),
        (True, "POST", "/v1/chat", {"json": {"stream": True}}),
        (True, "POST", "/v1/Chat/Completions/", {"json": {}}),
        (True, "POST", "/v1/responses", {"json": {"prompt": {"id": "p"}}}),
        (True, "POST", "/v1beta/models/m:generateContent", {"json": {}}),
        (True, "POST", "/model/m/converse", {"json": {}}),
        (True, "GET", "/v1/responses/r?stream=true", {}),
        (False, "POST", "/api/v10/channels/1/messages", {"json": {"content": "hi"}}),
        (False, "POST", "/v3/example.com/messages", {"files": {"attachment": b"x"}}),
        (False, "POST", "/surveys/1/responses", {"data": {"model": "T"}}),
        (False, "POST", "/cars", {"json": {"model": "T", "stream": True}}),
        (False, "GET", CHAT, {}),
    ],
)
def test_which_requests_are_guarded(expected, method, path, arguments, provide, plain):
    url = provide("healthy").url + path
    install()
    assert is_guarded(lambda: plain().request(method, url, **arguments)) is expected


@pytest.mark.parametrize(("pattern", "expected"), [("LOCAL*", True), ("other.test", False)])
def test_any_request_to_a_named_host_is_guarded(pattern, expected, provide, plain):
    url = provide("healthy").url.replace("127.0.0.1", "localhost")
    install(hosts={pattern: {}})
    assert is_guarded(lambda: plain().get(url + "/file")) is expected


def test_no_timeout_of_the_client_gets_longer(provide, stock):
    """A transport of ours would lift these, as the defaults of httpx and of the SDKs."""
    install()
    client, url, seen = stock(), provide("healthy").url + CHAT, []

    def trace(step, info):
        if step.endswith("send_request_headers.started"):
            seen.append(info["request"].extensions["timeout"])
        return anyio.sleep(0) if client.is_async else None

    sdk_default = client.lib.Timeout(600, connect=5)
    client.fetch(url, extensions={"trace": trace})
    client.fetch(url, extensions={"trace": trace}, timeout=sdk_default)
    assert seen == [client.lib.Timeout(5).as_dict(), sdk_default.as_dict()]


# Each transport's own way to connect.


def test_tls_is_verified_as_the_transport_asks(provide, stock, authority):
    provider = provide("healthy", tls=authority.server())
    install()
    client = stock(verify=type(authority)().client())
    with pytest.raises(client.lib.ConnectError):
        client.fetch(provider.url + CHAT)
    assert stock().fetch(provider.url + CHAT).status_code == 200


@pytest.mark.parametrize("way", ["proxy", "mounts", "environment"])
def test_a_clients_proxies_are_used_and_guarded(way, provide, plain, monkeypatch):
    proxy, origin = provide("comment_pings"), provide("healthy")
    install(stall_timeout=0.2)
    if way == "environment":
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
    mounts = {"http://": httpx.HTTPTransport(proxy=proxy.url, verify=False)}
    client = plain(**{"proxy": {"proxy": proxy.url}, "mounts": {"mounts": mounts}}.get(way, {}))
    with ends_at(0.2, StreamStalled):
        client.post(origin.url + CHAT, json=STREAM)
    assert [request.target for request in proxy.requests] == [origin.url + CHAT]


def test_a_transport_that_ignores_the_proxy_variables_still_does(provide, stock, monkeypatch):
    proxy, origin = provide("healthy"), provide("healthy")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "http://malformed:port")
    install()
    stock().fetch(origin.url + CHAT)
    assert (len(proxy.requests), len(origin.requests)) == (0, 1)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_probes_take_the_transports_route(scheme, provide, stock, authority, tmp_path):
    provider = provide("silence", tls=authority.server())
    spy = mock.patch.object(
        SyncWire, "connect_tcp", autospec=True, side_effect=SyncWire.connect_tcp
    )
    server = programs.tinyproxy(tmp_path) if scheme == "http" else programs.microsocks()
    with server as port, spy as connects:
        install(probe_interval=0.1, probe_failures=1000)
        login = "user:pass@" * (scheme == "http")
        client = stock(proxy=f"{scheme}://{login}127.0.0.1:{port}")
        client.start(provider.url + CHAT)
        eventually(lambda: provider.probes)
    assert {call.kwargs["port"] for call in connects.call_args_list} == {port}


def test_socket_options_and_pool_limits_are_the_transports(provide, stock, kind):
    url = provide("comment_pings").url + CHAT
    install()
    limits = (httpx2 if "httpx2" in kind else httpx).Limits(max_connections=1)
    client = stock(limits=limits, socket_options=[(socket.IPPROTO_IP, socket.IP_TTL, 33)])
    stream = client.open(url)
    sock = stream.response.extensions["network_stream"].get_extra_info("socket")
    assert sock.getsockopt(socket.IPPROTO_IP, socket.IP_TTL) == 33
    install(label="again")
    with pytest.raises(client.lib.PoolTimeout):
        client.open(url, timeout=client.lib.Timeout(5, pool=0.1))
    stream.close()


def test_calls_that_http2_would_put_on_one_connection_do_not_wait(plain, authority, tmp_path):
    install()
    client = plain(http2=True, limits=httpx.Limits(max_connections=1), verify=authority.client())
    with programs.hypercorn(authority.write(tmp_path)[1]) as port:
        url = f"https://127.0.0.1:{port}/pings{CHAT}"
        with (
            client.stream("POST", url, json=STREAM),
            client.stream("POST", url, json=STREAM) as second,
        ):
            assert (second.http_version, len(calls())) == ("HTTP/2", 2)


def test_but_the_limit_holds_for_a_server_that_has_no_http2(provide, plain):
    url = provide("comment_pings").url + CHAT
    install()
    client = plain(http2=True, limits=httpx.Limits(max_connections=1))
    with client.stream("POST", url, json=STREAM), pytest.raises(httpx.PoolTimeout):
        client.post(url, json=STREAM, timeout=httpx.Timeout(5, pool=0.1))


@posix_only
def test_a_unix_socket(stack, stock):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    stack.enter_context(socket.create_server(f"{folder}/s", family=socket.AF_UNIX))
    install(stall_timeout=0.2)
    with ends_at(0.2, StreamStalled):
        stock(uds=f"{folder}/s").fetch("http://localhost" + CHAT)


def test_wrapped_and_subclassed_transports_are_guarded(provide, plain, caplog):
    class Signing(httpx.HTTPTransport):
        __hash__ = None

        def handle_request(self, request):
            request.headers["signature"] = request.headers.get("signature", "") + "x"
            return super().handle_request(request)

    class Wrapper(httpx.BaseTransport):
        inner = Signing(verify=False)
        handle_request, close = inner.handle_request, inner.close

    provider, client = provide("healthy", "comment_pings"), plain(transport=Wrapper())
    install(stall_timeout=0.3)
    client.post(provider.url + CHAT, json=STREAM)
    with ends_at(0.3, StreamStalled):
        client.post(provider.url + CHAT, json=STREAM)
    assert [request.headers["signature"] for request in provider.requests] == ["x", "x"]
    assert warnings_in(caplog) == []


# What cannot be guarded.


def refuse(*args, **kwargs):
    raise PermissionError("not on the list")


class Backend(httpcore.SyncBackend):
    connect_tcp = refuse


class OwnPool(httpcore.ConnectionPool):
    handle_request = refuse


@pytest.mark.parametrize(
    ("restrict", "cause"),
    [
        (lambda t: setattr(t, "_pool", OwnPool()), "OwnPool"),
        (lambda t: setattr(t._pool, "_network_backend", Backend()), "Backend"),
        (lambda t: setattr(t._pool, "handle_request", refuse), "handle_request"),
        (lambda t: setattr(t._pool._network_backend, "connect_tcp", refuse), "connect_tcp"),
    ],
)
def test_an_allow_list_is_never_bypassed(restrict, cause, provide, plain, caplog):
    url, transport = provide("healthy").url + CHAT, httpx.HTTPTransport(verify=False)
    client, original = plain(transport=transport), transport._pool
    install()
    client.post(url, json=STREAM)
    restrict(transport)
    for _ in range(2):
        with pytest.raises(PermissionError):
            client.post(url, json=STREAM)
    original.close()
    [warning] = warnings_in(caplog)
    assert cause in warning


def test_nor_is_one_inside_the_async_backend(provide, make_client):
    class Inner(httpcore.AnyIOBackend):
        connect_tcp = refuse

    client = make_client("httpx-asyncio", stock=True)
    client.transport._pool._network_backend._backend = Inner()
    install()
    with pytest.raises(PermissionError):
        client.fetch(provide("healthy").url + CHAT)


def test_httpcores_mock_backend_is_not_bypassed(provide, plain):
    provider, transport = provide("healthy"), httpx.HTTPTransport(verify=False)
    transport._pool._network_backend = httpcore.MockBackend([b"HTTP/1.1 204 Mock\r\n\r\n"])
    install()
    assert plain(transport=transport).post(provider.url + CHAT).status_code == 204


def test_another_kind_of_transport_is_reported_once(plain, caplog):
    class Curl(httpx.BaseTransport):
        def handle_request(self, request):
            return httpx.Response(200)

    install()
    plain(transport=httpx.MockTransport(Curl().handle_request)).post("http://localhost" + CHAT)
    plain(transport=Curl()).get("http://localhost/file")
    assert warnings_in(caplog) == []
    for _ in range(2):
        plain(transport=Curl()).post("http://localhost" + CHAT)
    [warning] = warnings_in(caplog)
    assert "Curl" in warning
    assert caplog.records[0].levelno == logging.WARNING


# Installing again, and uninstalling.


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"stall_timeout": -1}, ValueError),
        ({"stal_timeout": 1}, TypeError),
        ({"verify": False}, TypeError),
        ({"hosts": ["a"]}, TypeError),
        ({"models": {"m": {"stall_timeout": "1"}}}, TypeError),
        ({"on_event": 1}, TypeError),
        ({"tcp_keepalive": 1}, TypeError),
        ({"ledger": 1}, TypeError),
    ],
)
def test_a_bad_argument_raises_at_once_and_changes_nothing(arguments, error):
    before = methods()
    with pytest.raises(error, match=next(iter(arguments))):
        install(**arguments)
    assert methods() == before


def test_it_takes_every_argument_of_a_transport_that_is_not_about_connecting():
    def names(function):
        parameters = inspect.signature(function).parameters.values()
        return {one.name for one in parameters if one.kind >= one.KEYWORD_ONLY}

    assert names(install) == names(LivenessTransport)


def test_the_arguments_are_taken_as_they_were(provide, plain, tmp_path, monkeypatch):
    hosts = {"127.0.0.1": {"label": "first"}}
    monkeypatch.chdir(tmp_path)
    install(ledger="calls.jsonl", hosts=hosts)
    hosts["127.0.0.1"]["label"] = "changed"
    monkeypatch.chdir(tmp_path.parent)
    with httpx.Client(verify=False) as client:
        client.post(provide("healthy").url + CHAT)
    uninstall()
    last = (tmp_path / "calls.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["call"]["label"] == "first"


def test_installing_again_changes_the_settings_of_later_calls(provide, stock):
    provider, client = provide("healthy", "comment_pings"), stock()
    install(stall_timeout=30)
    patches = methods()
    client.fetch(provider.url + CHAT)
    install(stall_timeout=20)
    earlier = client.open(provider.url + CHAT)
    install(stall_timeout=0.2)
    with ends_at(0.2, StreamStalled):
        client.fetch(provider.url + CHAT)
    assert provider.requests[0].connection == provider.requests[1].connection
    assert not provider.requests[1].disconnected.is_set()
    assert methods() == patches
    client.close()
    with pytest.raises(CallAborted):
        earlier.rest()


def test_after_uninstall_a_call_in_flight_stays_guarded(provide, plain):
    url, client = provide("comment_pings", "healthy").url + CHAT, plain()
    install(stall_timeout=0.3)
    with client.stream("POST", url, json=STREAM) as response:
        uninstall()
        uninstall()
        assert not is_guarded(lambda: client.post(url))
        with pytest.raises(StreamStalled):
            response.read()


@pytest.mark.parametrize("is_uninstalled", [False, True])
def test_closing_a_client_closes_the_guarded_connections(is_uninstalled, provide, stock):
    provider, client = provide("comment_pings"), stock()
    install()
    stream = client.open(provider.url + CHAT)
    if is_uninstalled:
        uninstall()
    client.close()
    assert provider.requests[0].disconnected.wait(5)
    stream.close()


def test_a_closed_transport_is_not_kept_alive(provide):
    install()
    with httpx.Client(transport=(transport := httpx.HTTPTransport(verify=False))) as client:
        client.post(provide("healthy").url + CHAT)
    pool = weakref.ref(transport._pool)
    del client, transport
    eventually(lambda: gc.collect() >= 0 and pool() is None)


def test_clients_share_one_breaker(provide, plain):
    url = provide("silence").url + CHAT
    install(stall_timeout=0.1, breaker_threshold=1)
    for error in (StreamStalled, CircuitOpen):
        with pytest.raises(error):
            plain().post(url, json=STREAM)


def test_threads_that_race_for_the_first_call_share_one_pool(provide, plain, monkeypatch):
    url, both = provide("silence").url + CHAT, threading.Barrier(2, timeout=10)
    client = plain(limits=httpx.Limits(max_connections=1), timeout=httpx.Timeout(1, pool=0.01))
    install()
    read = shadow_transport.stock.pool_arguments
    monkeypatch.setattr(
        shadow_transport.stock, "pool_arguments", lambda *a: (both.wait(), read(*a))[1]
    )
    futures = [in_thread(client.post, url) for _ in range(2)]
    assert {type(one.exception(20)) for one in futures} == {httpx.PoolTimeout, httpx.ReadTimeout}


@posix_only
def test_a_forked_child_is_guarded_on_connections_of_its_own(provide):
    program = """
import os, sys, httpx, httpx_liveness
httpx_liveness.install(stall_timeout=1)
client = httpx.Client(verify=False)
client.post(sys.argv[1])
if os.fork() == 0:
    try:
        client.post(sys.argv[1])
    except httpx_liveness.StreamStalled:
        os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]), client.post(sys.argv[1]).status_code)
"""
    provider = provide("healthy", "silence", "healthy")
    assert python("-c", program, provider.url + CHAT).stdout == "7 200\n"
    assert [request.connection for request in provider.requests] == [1, 2, 1]


# Other people's patches.


@pytest.mark.parametrize("first_out", ["ours", "theirs"])
@pytest.mark.parametrize("first_in", ["ours", "theirs"])
def test_beside_opentelemetry(first_in, first_out, provide, make_client, stack):
    exporter, tracers, theirs = InMemorySpanExporter(), TracerProvider(), HTTPXClientInstrumentor()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    url = provide("healthy").url + CHAT
    clients = [make_client(kind, stock=True) for kind in ("httpx-sync", "httpx-asyncio")]

    def spans_and_guard():
        exporter.clear()
        for client in clients:
            client.fetch(url)
        guarded = is_guarded(lambda: clients[0].fetch(url))
        return len(exporter.get_finished_spans()), guarded

    steps = {"ours": install, "theirs": lambda: theirs.instrument(tracer_provider=tracers)}
    stack.callback(theirs.uninstrument)
    steps.pop(first_in)()
    steps.popitem()[1]()
    assert spans_and_guard() == (3, True)
    uninstall() if first_out == "ours" else theirs.uninstrument()
    assert spans_and_guard() == ((3, False) if first_out == "ours" else (0, True))


@pytest.mark.parametrize("is_ours_first", [True, False])
def test_beside_a_plain_patch(is_ours_first, provide, plain, monkeypatch):
    url, client, seen = provide("healthy").url + CHAT, plain(), []
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", methods()[0])
    if is_ours_first:
        install()
    below = httpx.HTTPTransport.handle_request

    def handle_request(self, request):
        seen.append(request)
        return below(self, request)

    httpx.HTTPTransport.handle_request = handle_request
    for step, expected in [
        (install, True),
        (uninstall, False),
        (install, True),
        (uninstall, False),
    ]:
        step()
        seen.clear()
        client.post(url)
        assert len(seen) == 1
        assert is_guarded(lambda: client.post(url)) is expected
    assert httpx.HTTPTransport.handle_request is handle_request


def test_a_mock_that_was_there_first_still_answers(plain, monkeypatch):
    answer = mock.Mock(side_effect=lambda request: httpx.Response(204))
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    install()
    assert [plain().post("http://localhost" + path).status_code for path in ("/", CHAT)] == [
        204
    ] * 2


@pytest.mark.parametrize("prelude", ["", "import httpx2; httpx2.alias_httpx()"])
def test_it_imports_no_library_and_guards_those_that_come_later(prelude, provide):
    program = f"""
import importlib.resources, sys, httpx_liveness
httpx_liveness.install(stall_timeout=0.1)
assert not {{"httpx", "httpx2"}} & set(sys.modules)
{prelude}
import httpx, httpx2
for library in (httpx, httpx2):
    assert type(library.__loader__).__name__ == "SourceFileLoader"
    assert importlib.resources.files(library).joinpath("py.typed").is_file()
    try:
        library.post(sys.argv[1], verify=False)
    except httpx_liveness.StreamStalled:
        print("ended")
"""
    assert python("-c", program, provide("silence").url + CHAT).stdout.split() == ["ended"] * 2
