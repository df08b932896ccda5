"""One blocking interface to all six clients, so that a test is written once."""

import asyncio
import contextlib
import importlib
import os
import socket
import sys
import threading
import time
from concurrent.futures import Future

import anyio.from_thread
import pytest

KINDS = [f"{lib}-{mode}" for lib in ("httpx", "httpx2") for mode in ("sync", "asyncio", "trio")]
STREAM = {"model": "m", "stream": True}
CHAT = "/v1/chat/completions"
ALWAYS_UVLOOP = bool(os.environ.get("LIVENESS_TESTS_UVLOOP"))  # For the asyncio kinds.


def in_thread(work, *args, **kwargs):
    future = Future()

    def run():
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def read_and_close(client, url, last=b"[DONE]\n\n"):
    """As an SDK does."""
    stream, body = client.open(url + CHAT), b""
    while last not in body:
        body += stream.next()
    stream.close()
    return body


def spare(client):
    """How many connections are being drained, and how many are idle."""
    pool = client.transport._state.pool
    return len(pool._draining), len(pool._idle)


def transport_class(library, is_async, stock=False):
    if stock:
        module = importlib.import_module(library)
        return module.AsyncHTTPTransport if is_async else module.HTTPTransport
    module = importlib.import_module("httpx_liveness" + ".httpx2" * (library == "httpx2"))
    return module.AsyncLivenessTransport if is_async else module.LivenessTransport


def require_trio():
    try:
        anyio.run(anyio.sleep, 0, backend="trio")
    except OSError as error:
        pytest.skip(f"trio does not start here, as under Wine: {error}")


def new_uvloop():
    class Loop(importlib.import_module("uvloop").Loop):
        async def getaddrinfo(self, *arguments, **named):
            """libuv's own would go past the `names` fixture, to the real resolver."""
            return await asyncio.to_thread(socket.getaddrinfo, *arguments, **named)

    loop = Loop()
    # libuv opens a spare descriptor along with its first socket, which would pass for a leak.
    loop.run_until_complete(loop.create_server(asyncio.Protocol, "127.0.0.1", 0)).close()
    return loop


class Client:
    """An async client runs on a loop in a thread of its own."""

    def __init__(self, kind, *, stock=False, transport_library=None, client=None, **arguments):
        library, self.mode = kind.split("-")
        self.lib = importlib.import_module(library)
        self.is_async = self.mode != "sync"
        make = transport_class(transport_library or library, self.is_async, stock)
        self.transport = make(**arguments)
        client_class = self.lib.AsyncClient if self.is_async else self.lib.Client
        self.client = client_class(transport=self.transport, **(client or {}))
        self._stack = contextlib.ExitStack()
        if self.is_async:
            backend = "trio" if self.mode == "trio" else "asyncio"
            if backend == "trio" and sys.platform == "win32":
                require_trio()
            use_uvloop = self.mode == "uvloop" or (self.mode == "asyncio" and ALWAYS_UVLOOP)
            options = {"loop_factory": new_uvloop} if use_uvloop else {}
            portal = anyio.from_thread.start_blocking_portal(backend, options)
            self.portal = self._stack.enter_context(portal)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._stack:
            self.close()

    def close(self):
        self.portal.call(self.client.aclose) if self.is_async else self.client.close()

    def _request(self, url, method, arguments):
        if method == "POST" and "content" not in arguments:
            arguments.setdefault("json", STREAM)
        content = arguments.get("content")
        if self.is_async and hasattr(content, "__next__"):
            arguments["content"] = _produce_in_threads(content)
        return self.client.build_request(method, url, **arguments)

    def fetch(self, url, method="POST", *, scope=None, on_chunk=None, raw=False, **arguments):
        """The response, with its body in `.chunks`. It all happens in one thread or task."""
        request, chunks = self._request(url, method, arguments), []
        scope = scope or contextlib.nullcontext()

        def take(chunk):
            chunks.append(chunk)
            if on_chunk:
                on_chunk(chunk)

        async def fetch_async():
            with scope:
                response = await self.client.send(request, stream=True)
            async with contextlib.aclosing(response):
                async for chunk in response.aiter_raw() if raw else response.aiter_bytes():
                    take(chunk)
            return response

        if self.is_async:
            self.last_task = task = self.portal.start_task_soon(fetch_async)
            response = task.result()
        else:
            with scope:
                response = self.client.send(request, stream=True)
            with contextlib.closing(response):
                for chunk in response.iter_raw() if raw else response.iter_bytes():
                    take(chunk)
        response.chunks, response.body = chunks, b"".join(chunks)
        return response

    def open(self, url, method="POST", **arguments):
        request = self._request(url, method, arguments)
        if self.is_async:
            return Stream(self, self.portal.call(lambda: self.client.send(request, stream=True)))
        return Stream(self, self.client.send(request, stream=True))

    def start(self, *args, **kwargs):
        return in_thread(self.fetch, *args, **kwargs)

    def wait_for_phase(self, phase, count=1):
        def found():
            calls = [call for call in self.transport.calls() if call.phase == phase]
            return calls[-1] if len(calls) >= count else None

        return eventually(found)


class Stream:
    """A response whose headers have arrived."""

    def __init__(self, client, response):
        self._client, self.response = client, response
        self._chunks = response.aiter_raw() if client.is_async else response.iter_raw()

    def next(self):
        async def next_async():
            return await anext(self._chunks, None)

        if self._client.is_async:
            return self._client.portal.call(next_async)
        return next(self._chunks, None)

    def rest(self):
        return b"".join(iter(self.next, None))

    def close(self):
        if self._client.is_async:
            self._client.portal.call(self.response.aclose)
        else:
            self.response.close()


async def _produce_in_threads(iterator):
    while (part := await anyio.to_thread.run_sync(next, iterator, None)) is not None:
        yield part
