"""The same traffic through the stock transport and ours gives the same results."""

import gzip
import logging
import socket
import ssl
import zlib

import brotli
import pytest
from support.bodies import DONE, PING, in_turn, sends, token
from support.clients import eventually

LARGE = bytes(range(256)) * 12_000
JSON = "application/json"


def raw(*parts, then=None):
    def handle(peer):
        peer.read_body()
        for part in parts:
            peer.sock.sendall(part)
        if then:
            getattr(peer, then)()

    return handle


def encoded(name, compress):
    return sends(compress(token() * 500 + DONE), headers={"Content-Encoding": name})


def echo(peer):
    peer.respond("application/octet-stream", peer.read_body())


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
SHAPES = {
    "sse": (sends(PING, token(), token()[:5], token()[5:], DONE), {}),
    "head": (lambda peer: peer.respond(JSON, b"{}"), {"method": "HEAD"}),
    "204": (raw(b"HTTP/1.1 204 No Content\r\n\r\n"), {"method": "DELETE"}),
    "304": (raw(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"), {"method": "GET"}),
    "429": (lambda peer: peer.respond(JSON, b'{"error": 1}', 429), {}),
    "500 stream": (sends(b"oops", status=500, content_type=None), {}),
    "100 first": (raw(b"HTTP/1.1 100 Continue\r\n\r\n", CHUNKED, b"\r\n0\r\n\r\n"), {}),
    "trailers": (raw(CHUNKED, b"Trailer: X\r\n\r\n2\r\nhi\r\n0\r\nX: 1\r\n\r\n"), {}),
    "odd headers": (raw(CHUNKED, b"X: \xe9\r\nx: 2\r\nContent-Type: \xff\r\n\r\n0\r\n\r\n"), {}),
    "http/1.0": (raw(b"HTTP/1.0 200 Fine\r\n\r\nto the end", then="hang_up"), {}),
    "gzip": (encoded("gzip", gzip.compress), {}),
    "deflate": (encoded("deflate", zlib.compress), {}),
    "br": (encoded("br", brotli.compress), {}),
    "corrupt gzip": (encoded("gzip", bytes), {}),
    "large download": (lambda peer: peer.respond("image/png", LARGE), {"method": "GET"}),
    "large upload": (echo, {"content": LARGE}),
    "form": (echo, {"json": None, "data": {"a": "b"}}),
    "multipart": (
        echo,
        {
            "json": None,
            "files": {"f": LARGE},
            "headers": {"Content-Type": "multipart/form-data; boundary=x"},
        },
    ),
    "cut body": (sends(token(), then="hang_up"), {}),
    "short body": (sends(b"abc", headers={"Content-Length": "9"}, then="hang_up"), {}),
    "bad chunk": (raw(CHUNKED, b"\r\n2\r\nhi\r\nzz\r\n", then="pause"), {}),
    "read timeout": (sends(token(), then="pause"), {"timeout": (9, 0.2, 9, 9)}),
    "no response": (raw(then="hang_up"), {}),
    "not http": (raw(b"SSH-2.0\r\n\r\n", then="hang_up"), {}),
    "bad request header": (echo, {"headers": {"X": "a\nb"}}),
}


def observe(client, url, is_traced=True, **arguments):
    steps = []

    async def trace_async(step, info):
        steps.append(step)

    trace = trace_async if client.is_async else lambda step, info: steps.append(step)
    try:
        response = client.fetch(url, extensions={"trace": trace} if is_traced else {}, **arguments)
    except client.lib.HTTPError as error:
        return type(error), str(error), type(error.__cause__), error.request.method
    wire = response.extensions.pop("network_stream")
    return (
        *(response.status_code, response.headers.raw, response.body, response.extensions, steps),
        *(response.num_bytes_downloaded, response.elapsed is not None, wire is not None),
    )


def as_served(handle):
    def without_host(request):
        return [item for item in request.headers.items() if item[0] != "host"]

    return [(r.method, r.target, without_host(r), r.body, r.connection) for r in handle.seen]


@pytest.mark.parametrize("is_traced", [True, False], ids=["traced", "read directly"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_of_traffic_twice_over(shape, is_traced, serve, connect, tls):
    respond, arguments = SHAPES[shape]
    seen = []
    for is_stock in (True, False):
        client, handle = connect(stock=is_stock), in_turn(respond)
        url = serve(handle, tls=tls).url + "/v1/a%20b?c=d"
        results = [observe(client, url, is_traced, **arguments) for _ in range(2)]
        seen.append((results, as_served(handle)))
    assert seen[1] == seen[0]


def test_chunks_that_arrive_together_stay_apart(serve, connect, tls):
    url = serve(raw(CHUNKED + b"\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"), tls=tls).url
    assert connect().fetch(url, raw=True).chunks == [b"a", b"bc"]


def test_httpcores_debug_log_still_tells_of_the_body(serve, connect, caplog):
    caplog.set_level(logging.DEBUG)
    connect().fetch(serve(echo).url)
    assert "receive_response_body.complete" in caplog.messages


def test_otherwise_the_body_is_read_directly(serve, connect, monkeypatch):
    """Fails when httpcore has moved its parser, which users would notice only as lost speed."""
    client = connect()
    core = client.transport._state.routes.for_url(None).httpcore
    for kind in (core.HTTP11Connection, core.AsyncHTTP11Connection):
        monkeypatch.delattr(kind, "_receive_response_body")
    assert client.fetch(serve(echo).url, content=b"hi").body == b"hi"


def test_a_small_request_on_a_kept_connection_is_one_tls_record(serve, connect, authority):
    def tells_what_came_with_the_head(peer):
        first = peer._parser.trailing_data[0]
        peer.respond("text/plain", first)

    client, url = connect(), serve(tells_what_came_with_the_head, tls=authority.server()).url
    assert [client.fetch(url, content=b"hi").body for _ in range(3)][1:] == [b"hi", b"hi"]


def test_the_head_does_not_wait_for_a_streamed_upload(serve, connect):
    def upload():
        eventually(lambda: len(handle.seen) == 2)
        yield b"late"

    client, handle = connect(), in_turn(echo)
    url = serve(handle).url
    client.fetch(url)
    assert client.fetch(url, content=upload()).body == b"late"
    assert handle.seen[0].connection == handle.seen[1].connection


def test_reuse_after_an_early_close_a_server_close_and_an_expiry(serve, connect):
    def connections(is_stock, expiry):
        whole = sends(token())
        handle = in_turn(
            whole, sends(token(), then="pause"), whole, lambda p: (whole(p), p.hang_up()), whole
        )
        client = connect(stock=is_stock, limits=connect().lib.Limits(keepalive_expiry=expiry))
        url = serve(handle).url
        client.fetch(url)
        client.open(url).close()
        client.fetch(url), client.fetch(url)
        assert handle.seen[-1].disconnected.wait(5)
        client.fetch(url), client.fetch(url)
        return [request.connection for request in handle.seen]

    assert connections(False, 60) == connections(True, 60) == [1, 1, 2, 2, 3, 3]
    assert connections(False, 0) == [1, 2, 3, 4, 5, 6]


def test_an_idle_connection_makes_room_for_another_origin(serve, connect):
    client = connect(limits=connect().lib.Limits(max_connections=1))
    first = in_turn(sends(b"a"))
    assert client.fetch(serve(first).url).body + client.fetch(serve(sends(b"b")).url).body == b"ab"
    assert first.seen[0].disconnected.wait(5)


def test_failures_to_connect(serve, connect, authority):
    untrusted = serve(echo, tls=authority.server()).url
    refusing_proxy = serve(lambda peer: peer.respond("text/plain", b"", 403)).url
    distrust = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for url, arguments in [
            (refused, {}),
            (refused, {"retries": 1}),
            (untrusted, distrust),
            (untrusted, {"proxy": refusing_proxy}),
            ("ftp://127.0.0.1/", {}),
            ("/relative", {}),
        ]:
            ours = connect(**arguments)
            assert observe(ours, url) == observe(connect(stock=True, **arguments), url)
            assert ours.transport.status().state == "failed"
