"""The other library's client, imports, private attributes and instrumentation."""

import asyncio
import inspect

import anthropic
import httpx
import pytest
from opentelemetry.instrumentation import httpx as instrumentation
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.bodies import DONE
from support.checks import python
from support.clients import transport_class

import httpx_liveness as hl


def test_a_transport_in_the_other_librarys_client(kind, provide, connect):
    other = "httpx" if kind.startswith("httpx2") else "httpx2"
    provider = provide("healthy", "comment_pings", "disconnect")
    client = connect(transport_library=other, stall_timeout=0.5)
    response = client.fetch(provider.url, content=iter([b"a", b"b"]))
    assert isinstance(response, client.lib.Response)
    assert (response.body[-len(DONE) :], provider.requests[0].body) == (DONE, b"ab")
    with pytest.raises(client.lib.ReadTimeout) as caught:
        client.fetch(provider.url)
    assert isinstance(caught.value, hl.StreamStalled)
    assert client.transport._state.newest.limits.connect == 30  # It knew this client's default.
    with pytest.raises(client.lib.RemoteProtocolError):
        client.fetch(provider.url)


def test_anthropic_refuses_the_httpx_transport():
    with pytest.raises(TypeError, match="httpx2"):
        anthropic.DefaultHttpxClient(transport=hl.LivenessTransport(verify=False))


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
@pytest.mark.parametrize("is_async", [False, True])
def test_they_are_the_stock_transports_with_the_same_arguments(library, is_async):
    ours, stock = (transport_class(library, is_async, stock) for stock in (False, True))
    assert issubclass(ours, stock)
    assert set(inspect.signature(stock).parameters) <= set(inspect.signature(ours).parameters)


def test_the_httpx2_module_does_not_import_httpx():
    program = "import sys, httpx_liveness.httpx2 as m; m.LivenessTransport()"
    program += "; print('httpx' in sys.modules)"
    assert python("-c", program).stdout == "False\n"


def test_alias_httpx_breaks_nothing(provide):
    program = """
import sys, httpx_liveness, httpx2
httpx2.alias_httpx()
import httpx
try:
    httpx.Client(transport=httpx_liveness.LivenessTransport(stall_timeout=0.2)).get(sys.argv[1])
except httpx.ReadTimeout as error:
    print(type(error).__name__)
"""
    assert python("-c", program, provide("comment_pings").url).stdout == "StreamStalled\n"


def test_a_call_from_an_exit_handler_works_and_no_thread_holds_the_exit(provide):
    program = """
import atexit, sys, httpx, httpx_liveness
client = httpx.Client(transport=httpx_liveness.LivenessTransport())
url = sys.argv[1].replace("127.0.0.1", "localhost")
atexit.register(lambda: print(client.get(url).status_code))
kept = client.send(client.build_request("GET", sys.argv[2]), stream=True)
"""
    urls = provide("healthy").url, provide("comment_pings", lifetime=100).url
    assert python("-c", program, *urls, timeout=30).stdout == "200\n"


@pytest.mark.parametrize("run", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_an_idle_client_that_outlives_the_modules_at_exit_is_silent(run, provide):
    program = f"""
import asyncio, os, sys, httpx, httpx_liveness
client = httpx.AsyncClient(transport=httpx_liveness.AsyncLivenessTransport())
print({run}(client.get(sys.argv[1])).status_code)
# Modules that are still held have their globals cleared, the last to be imported first.
os.client, sys.held = client, list(sys.modules.values())
"""
    result = python("-c", program, provide("healthy").url)
    assert (result.stdout, result.stderr) == ("200\n", "")


@pytest.mark.parametrize(
    "moved", ["_utils.get_environment_proxies", "_utils.URLPattern", "_pool", "_network_backend"]
)
def test_a_moved_private_attribute_fails_at_construction(moved, monkeypatch):
    original = httpx.HTTPTransport.__init__

    def renaming(self, **arguments):
        original(self, **arguments)
        delattr(self if moved == "_pool" else self._pool, moved)

    if "." in moved:
        monkeypatch.delattr(f"httpx.{moved}")
    else:
        monkeypatch.setattr(httpx.HTTPTransport, "__init__", renaming)
    with pytest.raises(RuntimeError, match=f"relies on .*{moved}"):
        hl.LivenessTransport(verify=False)


def test_an_async_client_can_move_from_one_loop_to_the_next(provide):
    url, client = provide("healthy").url, httpx.AsyncClient(transport=hl.AsyncLivenessTransport())
    assert [asyncio.run(client.get(url)).status_code for _ in range(2)] == [200, 200]
    asyncio.run(client.aclose())


def test_a_mocked_stock_transport(monkeypatch):
    reply = lambda self, request: httpx.Response(200, json={"mock": True})  # noqa: E731
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", reply)
    transport = hl.LivenessTransport(verify=False)
    assert httpx.Client(transport=transport).get("http://127.0.0.1:9").json() == {"mock": True}
    assert transport.status().state == "completed"


def test_opentelemetry_sees_each_attempt_once_and_no_probe(kind, provide, connect, stack):
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    name = "HTTPX2ClientInstrumentor" if kind.startswith("httpx2") else "HTTPXClientInstrumentor"
    instrumentor = getattr(instrumentation, name)()
    instrumentor.instrument(tracer_provider=tracers, skip_dep_check=True)
    stack.callback(instrumentor.uninstrument)
    provider = provide("silence", "healthy")
    connect(reconnects=1, stall_timeout=0.5, probe_interval=0.1).fetch(provider.url)
    assert provider.probes
    span_ids = [f"{span.context.span_id:016x}" for span in exporter.get_finished_spans()]
    assert span_ids == [
        request.headers["traceparent"].split("-")[2] for request in provider.requests
    ]
    assert len(span_ids) == 2
    stalled = exporter.get_finished_spans()[0]
    assert stalled.status.description.startswith("StreamStalled: no progress from")


def test_the_pool_lists_its_connections(provide, connect):
    client = connect()
    assert client.transport._pool.connections == []
    stream = client.open(provide("healthy").url)
    assert [connection.is_idle() for connection in client.transport._pool.connections] == [False]
    stream.rest()
    assert [connection.is_idle() for connection in client.transport._pool.connections] == [True]
