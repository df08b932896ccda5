"""`install` moves async litellm and google-genai to httpx, and nothing else about a call changes.

Each case makes the same calls without `install` and with it, and compares where each request went,
whether its certificate was checked, and how the call ended.
"""

import asyncio
import dataclasses
import gc
import json
import threading

import aiohttp
import litellm
import pytest
from google import genai
from google.auth.transport import mtls
from google.oauth2.credentials import Credentials
from litellm.llms.custom_httpx import http_handler
from support import programs
from support.bodies import data, hangs_up, in_turn, repeats, sends, silent

from httpx_liveness import StreamStalled, find_error, guard, install, uninstall
from httpx_liveness._install import unguarded

HELLO = [{"role": "user", "content": "Hello"}]
JSON = "application/json"
ANSWER = {
    "choices": [{"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}],
    "candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}],
}
PART = data({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]})
answers = sends(json.dumps(ANSWER).encode(), content_type=JSON)
LIBRARIES = ["litellm", "genai"]


async def through_litellm(url, calls=1, route="hosted_vllm", **options):
    litellm.in_memory_llm_clients_cache.flush_cache()
    options |= {"api_base": url + "/v1", "api_key": "key", "max_retries": 0}
    asks = (litellm.acompletion(f"{route}/m", HELLO, **options) for _ in range(calls))
    try:
        return [answer.choices[0].message.content for answer in await asyncio.gather(*asks)]
    finally:
        await litellm.close_litellm_async_clients()


async def through_genai(url, calls=1, stream=False, **options):
    async with genai.Client(api_key="key", http_options={"base_url": url, **options}).aio as client:
        if stream:
            parts = await client.models.generate_content_stream(model="m", contents="Hello")
            return [part.text async for part in parts]
        asks = (client.models.generate_content(model="m", contents="Hello") for _ in range(calls))
        return [answer.text for answer in await asyncio.gather(*asks)]


ASK = {"litellm": through_litellm, "genai": through_genai}


@pytest.fixture(autouse=True)
def afresh(monkeypatch, tmp_path):
    monkeypatch.setattr(unguarded, "_warned", {})
    monkeypatch.setattr("google.genai._api_client.random.randint", lambda *_: -1)  # No back-off.
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    yield
    uninstall()


@dataclasses.dataclass
class Outcome:
    result: object
    requests: dict
    is_guarded: bool = dataclasses.field(compare=False)


@pytest.fixture
def compare(caplog):
    """`servers` are `in_turn` handlers, by name. Returns the outcome that both runs had."""

    def run(ask, servers, is_installed):
        events = []
        if is_installed:
            install(on_event=events.append)
        try:
            result = asyncio.run(ask())
        except Exception as error:
            assert isinstance(str(error), str)  # aiohttp's errors build their text from parts.
            result = type(error).__name__
        uninstall()
        fields = ("authorization", "x-goog-api-key", "proxy-authorization", "cookie")
        requests = {
            name: [(one.target, one.body, *map(one.headers.get, fields)) for one in server.seen]
            for name, server in servers.items()
        }
        for server in servers.values():
            server.seen.clear()
        return Outcome(result, requests, is_guarded=bool(events))

    def compare(ask, stays_because=None, **servers):
        stock, ours = run(ask, servers, False), run(ask, servers, True)
        assert ours == stock
        warnings = [message for message in caplog.messages if "not guarded" in message]
        assert [stays_because in message for message in warnings] == [True] * bool(stays_because)
        assert ours.is_guarded is (stays_because is None)
        return ours

    return compare


def where(outcome):
    return [name for name, seen in outcome.requests.items() for _ in seen]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("variables", "for_litellm", "for_genai"),
    [
        ({}, "origin", "origin"),
        ({"HTTP_PROXY": "http://{}"}, "proxy", "proxy"),
        ({"http_proxy": "http://me:p%40ss@{}"}, "proxy", "proxy"),
        ({"HTTPS_PROXY": "http://{}"}, "origin", "origin"),
        ({"ALL_PROXY": "http://{}"}, "proxy", "origin"),
        ({"HTTP_PROXY": "http://{}", "DISABLE_AIOHTTP_TRUST_ENV": "True"}, "origin", "proxy"),
        *(
            ({"HTTP_PROXY": "http://{}", "NO_PROXY": exempt}, route, route)
            for exempt, route in [
                (".localhost", "origin"),
                ("LOCALHOST", "origin"),
                ("*", "origin"),
                ("localhost,::1/128,fd00::/8", "origin"),
                ("a.test, localhost,[::1]", "origin"),
                ("127.0.0.0/8", "proxy"),
                ("http://localhost", "proxy"),
                ("a.test,*", "proxy"),
            ]
        ),
    ],
    ids=str,
)
def test_the_route(library, variables, for_litellm, for_genai, compare, serve, monkeypatch):
    origin, proxy = in_turn(answers), in_turn(answers)
    url, address = serve(origin).url.replace("127.0.0.1", "localhost"), serve(proxy).url[7:]
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(address))
    outcome = compare(lambda: ASK[library](url), origin=origin, proxy=proxy)
    assert where(outcome) == [for_litellm if library == "litellm" else for_genai]
    assert outcome.result == ["Hi"]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("login", "requests"), [("user:pass", 1), ("user:wrong", 0)])
def test_a_tunnel(library, login, requests, compare, serve, authority, tmp_path, monkeypatch):
    origin = in_turn(answers)
    url = serve(origin, tls=authority.server()).url
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.write(tmp_path)[0]))
    with programs.tinyproxy(tmp_path) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{login}@127.0.0.1:{port}")
        assert len(where(compare(lambda: ASK[library](url), origin=origin))) == requests


@pytest.mark.parametrize(
    ("library", "value", "stays_because"),
    [
        *((library, "pasted ", None) for library in LIBRARIES),
        ("genai", "José", None),
        *((library, "pasted\n", "a header") for library in LIBRARIES),
    ],
)
def test_a_header_that_httpx_would_refuse(library, value, stays_because, compare, serve):
    origin = in_turn(answers)
    url, name = serve(origin).url, {"litellm": "extra_headers", "genai": "headers"}[library]
    headers = {name: {"Cookie": value}}
    outcome = compare(lambda: ASK[library](url, **headers), stays_because, origin=origin)
    assert (outcome.result == ["Hi"]) is (stays_because is None)


def test_a_litellm_client_that_was_given_to_guard_keeps_its_settings(serve):
    async def ask():
        handler = http_handler.AsyncHTTPHandler()
        guard(handler.client, stall_timeout=0.3)
        async with handler.client:
            await through_litellm(serve(pads).url, client=handler)

    install(max_call_seconds=5)
    with pytest.raises(litellm.Timeout) as caught:
        asyncio.run(ask())
    assert isinstance(find_error(caught.value), StreamStalled)


def test_a_malformed_proxy_that_the_call_does_not_use(compare, serve, monkeypatch):
    origin = in_turn(answers)
    url = serve(origin).url
    monkeypatch.setenv("HTTP_PROXY", "http://me:pa#ss@127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert compare(lambda: through_litellm(url), origin=origin).result == ["Hi"]


def test_a_malformed_proxy_that_the_call_would_use(compare, serve, monkeypatch):
    origin = in_turn(answers)
    url = serve(origin).url
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:99999")  # Only aiohttp checks the port.
    assert where(compare(lambda: through_genai(url), "is malformed", origin=origin)) == []


def test_genais_own_proxy_argument_wins(compare, serve, monkeypatch):
    origin, proxy = in_turn(answers), in_turn(answers)
    url, arguments = serve(origin).url, {"proxy": serve(proxy).url}
    monkeypatch.setenv("NO_PROXY", "*")
    outcome = compare(
        lambda: through_genai(url, async_client_args=arguments), origin=origin, proxy=proxy
    )
    assert where(outcome) == ["proxy"]


def test_a_redirect_takes_its_own_route(compare, serve, monkeypatch):
    proxy = in_turn(answers)
    elsewhere = {"Location": "http://localhost:1/v1beta/models/m:generateContent"}
    origin = in_turn(sends(status=307, headers=elsewhere))
    url = serve(origin).url
    monkeypatch.setenv("HTTP_PROXY", serve(proxy).url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    outcome = compare(lambda: through_genai(url), origin=origin, proxy=proxy)
    assert (where(outcome), outcome.result) == (["origin", "proxy"], ["Hi"])


@pytest.mark.parametrize(
    ("library", "options", "is_trusted"),
    [
        ("litellm", {}, False),
        ("litellm", {"route": "openai"}, False),
        ("litellm", {"ssl_verify": False}, True),
        ("litellm", "SSL_CERT_FILE", True),
        ("genai", {}, False),
        ("genai", {"client_args": {"verify": False}}, False),
        ("genai", {"async_client_args": {"verify": False}}, False),
        ("genai", {"async_client_args": {"ssl": False}}, True),
        ("genai", "a context", True),
        ("genai", "SSL_CERT_FILE", True),
    ],
    ids=str,
)
def test_the_trust(library, options, is_trusted, compare, serve, authority, tmp_path, monkeypatch):
    origin = in_turn(answers)
    url = serve(origin, tls=authority.server()).url
    if options == "SSL_CERT_FILE":
        options = monkeypatch.setenv(options, str(authority.write(tmp_path)[0])) or {}
    elif options == "a context":
        options = {"async_client_args": {"ssl": authority.client()}}
    outcome = compare(lambda: ASK[library](url, **options), origin=origin)
    assert (outcome.result == ["Hi"]) is bool(where(outcome)) is is_trusted


pads = repeats(b"\n", content_type=JSON)
breaks_off = sends(b'{"choices"', content_type=JSON, then="hang_up")
refuses = sends(b"<html>", status=502, content_type="text/html")
RETRIES = {"retry_options": {"attempts": 3, "initial_delay": 0.01, "jitter": 0.01}}


@pytest.mark.parametrize(
    ("library", "handlers", "options", "result", "requests"),
    [
        ("genai", [hangs_up, answers], {}, ["Hi"], 2),
        ("genai", [hangs_up], {}, "ServerDisconnectedError", 2),
        ("genai", [hangs_up], RETRIES, "ServerDisconnectedError", 3),
        ("genai", [breaks_off], {}, "ClientPayloadError", 1),
        ("genai", [refuses], {}, "ServerError", 1),
        ("genai", [pads], {"timeout": 700}, "TimeoutError", 1),
        ("genai", [silent], {"timeout": 700}, "TimeoutError", 1),
        ("genai", [repeats(PART)], {"timeout": 700, "stream": True}, "TimeoutError", 1),
        ("genai", [hangs_up, sends(PART, data(ANSWER))], {"stream": True}, ["Hi", "Hi"], 2),
        ("litellm", [hangs_up, answers], {}, None, 1),
        ("litellm", [hangs_up, answers], {"route": "openai"}, None, 1),
        ("litellm", [breaks_off], {}, None, 1),
        ("litellm", [refuses], {}, "BadGatewayError", 1),
        ("litellm", [silent], {"timeout": 0.7}, "Timeout", 1),
    ],
)
def test_the_ending(library, handlers, options, result, requests, compare, serve):
    origin = in_turn(*handlers)
    url = serve(origin).url
    outcome = compare(lambda: ASK[library](url, **options), origin=origin)
    assert len(where(outcome)) == requests
    assert outcome.result == result if result else outcome.result.endswith("Error")


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("closed", ["origin", "proxy"])
def test_a_closed_port(library, closed, compare, monkeypatch):
    url = f"http://127.0.0.1:{programs.free_port()}"
    if closed == "proxy":
        monkeypatch.setenv("HTTP_PROXY", url)
    assert compare(lambda: ASK[library](url)).result.endswith("Error")


@pytest.mark.parametrize(
    ("library", "in_all", "per_host", "most"),
    [
        ("litellm", 1000, 2, 2),
        ("litellm", 3, 500, 3),
        ("litellm", 3, 0, 3),
        pytest.param("genai", 0, 0, 102, marks=pytest.mark.full),
    ],
)
def test_the_limits_on_connections(library, in_all, per_host, most, compare, serve, monkeypatch):
    monkeypatch.setattr(http_handler, "AIOHTTP_CONNECTOR_LIMIT", in_all)
    monkeypatch.setattr(http_handler, "AIOHTTP_CONNECTOR_LIMIT_PER_HOST", per_host)
    full = threading.Barrier(most, timeout=20)
    origin = in_turn(lambda peer: (full.wait(), answers(peer)))
    url = serve(origin, lifetime=100).url

    async def ask():
        await ASK[library](url, calls=2 * most if in_all else most)
        return len({request.connection for request in origin.seen})

    assert compare(ask, origin=origin).result == most


@pytest.mark.parametrize(
    ("library", "options", "variables", "reason"),
    [
        ("genai", {"async_client_args": {"cookies": {"a": "b"}}}, {}, "has cookies"),
        ("genai", {"async_client_args": {"ssl": True}}, {}, "its ssl argument"),
        ("litellm", {}, {"DISABLE_AIOHTTP_TRANSPORT": "False"}, "asks for that"),
        ("litellm", {}, {"ALL_PROXY": "socks5://{}"}, "not an http:// one"),
    ],
)
def test_what_cannot_be_kept_stays_with_one_warning(
    library, options, variables, reason, compare, serve, monkeypatch
):
    origin = in_turn(answers)
    url = serve(origin).url
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(url[7:]))
    compare(lambda: ASK[library](url, calls=2, **options), reason, origin=origin)


def test_so_does_a_login_from_netrc(compare, serve, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    origin = in_turn(answers)
    url = serve(origin).url
    outcome = compare(lambda: through_genai(url), ".netrc", origin=origin)
    assert outcome.requests["origin"][0][2].startswith("Basic ")


@pytest.mark.parametrize("library", LIBRARIES)
def test_and_a_session_of_the_users(library, compare, serve):
    origin = in_turn(answers)
    url, name = serve(origin).url, {"litellm": "shared_session", "genai": "aiohttp_client"}[library]

    async def ask():
        async with aiohttp.ClientSession(headers={"Cookie": "mine"}) as session:
            return await ASK[library](url, **{name: session})

    assert compare(ask, "made elsewhere", origin=origin).requests["origin"][0][-1] == "mine"


def test_and_vertexs_mutual_tls(compare, serve, authority, monkeypatch):
    origin, leaf = in_turn(answers), authority.certificate
    options = {"base_url": serve(origin).url}
    pair = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "true")
    monkeypatch.setattr(mtls, "has_default_client_cert_source", lambda *_, **__: True)
    monkeypatch.setattr(mtls, "default_client_cert_source", lambda: lambda: pair)
    account = {"project": "p", "location": "l", "credentials": Credentials("token")}

    async def ask():
        async with genai.Client(vertexai=True, http_options=options, **account).aio as client:
            return (await client.models.generate_content(model="m", contents="Hello")).text

    assert compare(ask, "mutual TLS", origin=origin).result == "Hi"


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_hang_ends_with_our_error(library, serve):
    install(stall_timeout=0.3)
    with pytest.raises(Exception, match=r"stall_timeout|imed out") as caught:
        asyncio.run(ASK[library](serve(pads).url))
    assert isinstance(find_error(caught.value), StreamStalled)


def test_a_client_follows_install_and_uninstall_and_closes_its_connections(serve):
    origin, events = in_turn(answers), []
    client = genai.Client(api_key="key", http_options={"base_url": serve(origin).url}).aio

    async def main():
        for step in (uninstall, lambda: install(on_event=events.append), gc.collect, uninstall):
            step()
            await client.models.generate_content(model="m", contents="Hello")
        await client.aclose()

    asyncio.run(main())
    assert [event.type for event in events].count("call_finished") == 2
    assert [request.connection for request in origin.seen] == [1, 2, 2, 1]
    assert origin.seen[1].disconnected.wait(5)


def test_a_stream_outlives_its_litellm_client(serve):
    url = serve(sends(PART, PART, data(ANSWER), interval=0.05)).url
    install()

    async def main():
        client = http_handler.AsyncHTTPHandler().client
        request = client.build_request("POST", url + "/v1beta/models/m:streamGenerateContent")
        response = await client.send(request, stream=True)
        del client
        gc.collect()
        return await response.aread()

    assert asyncio.run(main()).endswith(data(ANSWER))
