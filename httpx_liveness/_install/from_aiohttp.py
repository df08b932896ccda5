"""Sends through httpx, where it can be guarded, a request that a library meant for aiohttp.

The library has by then chosen the request's TLS, proxy and timeouts, and has made the session that
holds its limits. All of those are kept, and failures become aiohttp's, so that the library's own
retries and its users' `except` clauses still apply. Where something cannot be kept, `Unmovable`
says what, and the request goes to aiohttp after all.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import re
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import anyio

from .._errors import LivenessError
from .._network import stock
from .._transport.library import Library, library_of, system_errors
from .hooks import GUARD_ARGUMENTS, STANDS_IN

if TYPE_CHECKING:
    import httpx

    ProxyFor = Callable[[httpx.URL], object]

Result = TypeVar("Result")

aiohttp: Any = sys.modules["aiohttp"]  # Only a library that uses it leads here.

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class Unmovable(Exception):
    """Its text completes "The call stays on aiohttp, because"."""


class _ProxyRule(NamedTuple):
    """A key of a client's mounts, which matches the URLs that aiohttp would send by `proxy`.

    httpx's own patterns cannot express that, since it reads `NO_PROXY` differently. Mounts are how
    a redirect, a probe or a spare finds the route to another origin.
    """

    proxy: str | None
    proxy_of: Callable[[httpx.URL], str | None]

    def matches(self, url: httpx.URL) -> bool:
        return self.proxy_of(url) == self.proxy


class Twin:
    """The httpx clients that stand in for one aiohttp session. It belongs to that one's loop."""

    def __init__(
        self, session: Any, library: Library, proxy_for: ProxyFor, local_address: str | None
    ) -> None:
        self._library = library
        self._proxy_for = proxy_for
        self._local_address = local_address
        self._trusts_environment: bool = session.trust_env
        self._tls: object = None
        self._clients: dict[object, httpx.AsyncClient] = {}
        self._proxies: dict[tuple[str, bytes], str | None] = {}

        # A pool has one limit. If the limit for a host is the lower one, each host gets a pool.
        connector = session.connector
        in_all, per_host = connector.limit or math.inf, connector.limit_per_host or math.inf
        self._has_pool_per_host = per_host < in_all
        most = connector.limit_per_host if self._has_pool_per_host else connector.limit
        self._limits = library.Limits(
            max_connections=most or None,
            max_keepalive_connections=None,
            keepalive_expiry=getattr(connector, "_keepalive_timeout", 15.0),
        )

    @classmethod
    def of(
        cls, session: Any, library: Library, proxy_for: ProxyFor, local_address: str | None = None
    ) -> Twin:
        """The session's twin, which is made if there is none, and is closed with the session.

        `proxy_for` gives the proxy that the library names for a URL, or None.
        """

        def make() -> Twin:
            twin = cls(session, library, proxy_for, local_address)

            async def close() -> None:
                await type(session).close(session)
                for client in list(twin._clients.values()):
                    await client.aclose()

            vars(session)["close"] = close
            return twin

        return stock.kept_on(session, make)

    async def client_for(self, request: httpx.Request, tls: object) -> httpx.AsyncClient:
        """`tls` is aiohttp's argument `ssl`. Raises `Unmovable`."""
        url = request.url
        # Both libraries refuse these, but httpx's error would quote the value, which may be a key.
        if any(_CONTROL_CHARACTER.search(value) for _, value in request.headers.raw):
            raise Unmovable("a header has a control character")
        if tls is not False and not isinstance(tls, ssl.SSLContext):
            raise Unmovable("its ssl argument is neither an SSLContext nor False")
        if self._trusts_environment:  # That reads files, which aiohttp also does on a thread.
            proxy = await asyncio.to_thread(self._look_up, url)
        else:
            proxy = self._look_up(url)
        self._proxies[url.scheme, url.netloc] = proxy
        if not self._is_usable(proxy):
            raise Unmovable("its proxy is not an http:// one")

        if tls is not self._tls:  # google-genai makes a new context after each failure.
            self._tls, self._clients = tls, {}
        key = (url.scheme, url.netloc) if self._has_pool_per_host else None
        if key not in self._clients:
            self._clients[key] = self._new_client()
        self._mount(self._clients[key], proxy)
        return self._clients[key]

    def _look_up(self, url: httpx.URL) -> str | None:
        """The URL of the proxy that aiohttp would use."""
        netrc = aiohttp.helpers.netrc_from_env() if self._trusts_environment else None
        if netrc and netrc.authenticators(url.host):
            raise Unmovable("aiohttp adds a login from .netrc to it")
        if proxy := self._proxy_for(url):
            return str(proxy)
        if not self._trusts_environment:
            return None
        try:
            found, login = aiohttp.helpers.get_env_proxy_for_url(aiohttp.helpers.URL(str(url)))
        except LookupError:
            return None
        except ValueError:
            raise Unmovable("its proxy's URL is malformed") from None
        return str(found.with_user(login.login).with_password(login.password) if login else found)

    def _proxy_of(self, url: httpx.URL) -> str | None:
        """As it was last looked up. For an origin that we cannot serve, a name that no rule has."""
        origin = (url.scheme, url.netloc)
        if origin not in self._proxies:
            try:
                self._proxies[origin] = self._look_up(url)
            except Unmovable:
                return "unmovable"
        return self._proxies[origin]

    def _new_client(self) -> httpx.AsyncClient:
        module = self._library.module

        def refuse(request: httpx.Request) -> None:
            raise module.ProxyError(f"httpx cannot reach {request.url.host} as aiohttp would")

        client: httpx.AsyncClient = module.AsyncClient(
            transport=module.MockTransport(refuse), trust_env=False, max_redirects=10
        )
        setattr(client, GUARD_ARGUMENTS, STANDS_IN)
        # Another origin is either exempt from the proxies, or goes the way of any unknown host.
        unknown = (module.URL(f"{scheme}://host.invalid") for scheme in ("http", "https"))
        for proxy in filter(self._is_usable, [None, *map(self._proxy_of, unknown)]):
            self._mount(client, proxy)
        return client

    def _is_usable(self, proxy: str | None) -> bool:
        """aiohttp speaks no SOCKS, and checks an HTTPS proxy's certificate by other rules."""
        module = self._library.module
        try:
            return proxy is None or module.URL(proxy).scheme == "http"
        except module.InvalidURL:
            return False

    def _mount(self, client: httpx.AsyncClient, proxy: str | None) -> None:
        rule, mounts = _ProxyRule(proxy, self._proxy_of), stock.mounts_of(client)
        if rule not in mounts:
            mounts[rule] = self._library.module.AsyncHTTPTransport(
                verify=self._tls,
                trust_env=False,
                limits=self._limits,
                proxy=proxy,
                local_address=self._local_address,
            )

    async def send(
        self,
        client: httpx.AsyncClient,
        request: httpx.Request,
        *,
        total: float | None = None,
        follow_redirects: bool = False,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> httpx.Response:
        """Returns once the headers have come.

        Args:
            total: aiohttp's timeout of that name, for the headers and the body together.
            around: The library's own treatment of aiohttp's errors.
        """
        # h11 refuses white space around a value, as after a pasted key. Servers ignore it.
        stripped = [(name, value.strip(b" \t")) for name, value in request.headers.raw]
        request.headers = type(request.headers)(stripped)
        waits = _Waits(request, total, around, is_proxied=bool(self._proxy_of(request.url)))
        response = await waits.run(
            client.send(request, stream=True, follow_redirects=follow_redirects)
        )
        waits.has_headers = True
        body: Any = self._library.stream_class(_Body)(response.stream, waits)
        response.stream = body
        return response


class _Waits:
    """One request's waits for the server, each of which ends as it would in aiohttp."""

    has_headers = False

    def __init__(
        self,
        request: httpx.Request,
        total: float | None,
        around: Callable[[], AbstractContextManager[object]],
        *,
        is_proxied: bool,
    ) -> None:
        self._request = request
        self._seconds_left = total or math.inf
        self._around = around
        self._is_proxied = is_proxied

    async def run(self, wait: Awaitable[Result]) -> Result:
        # Only the waits use up the timeout. aiohttp reads ahead, so its timeout does not end an
        # answer that has all arrived while the program was busy with the first part.
        began = anyio.current_time()
        try:
            with self._around(), self._as_aiohttp():
                if self._seconds_left == math.inf:
                    return await wait
                with anyio.move_on_after(self._seconds_left):
                    return await wait
                raise asyncio.TimeoutError
        finally:
            self._seconds_left -= anyio.current_time() - began

    @contextlib.contextmanager
    def _as_aiohttp(self) -> Iterator[None]:
        try:
            yield
        except LivenessError:
            raise
        except (library_of(self._request).RequestError, ssl.SSLError) as error:
            raise self._translated(error) from error

    def _translated(self, error: Exception) -> Any:
        module, url, text = library_of(self._request).module, self._request.url, str(error)
        if isinstance(error, module.ConnectTimeout | module.PoolTimeout):
            return aiohttp.ConnectionTimeoutError(text)
        if isinstance(error, module.TimeoutException):
            return aiohttp.SocketTimeoutError(text)
        if isinstance(error, module.ConnectError):
            return self._connect_error(_system_error(error))
        if isinstance(error, module.ProxyError) and text[:3].isdecimal():  # That is its status.
            tunnel = SimpleNamespace(method="CONNECT", real_url=url.netloc.decode())
            return aiohttp.ClientHttpProxyError(tunnel, (), status=int(text[:3]), message=text[4:])
        if not isinstance(error, module.NetworkError | module.RemoteProtocolError | ssl.SSLError):
            return aiohttp.ClientError(text)
        if self.has_headers:
            return aiohttp.ClientPayloadError(text)
        return aiohttp.ServerDisconnectedError(text)

    def _connect_error(self, cause: OSError) -> Any:
        url = self._request.url
        is_ssl = url.scheme == "https"
        port = url.port or (443 if is_ssl else 80)
        target = SimpleNamespace(host=url.host, port=port, ssl=True, is_ssl=is_ssl)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return aiohttp.ClientConnectorCertificateError(target, cause)
        if isinstance(cause, ssl.SSLError):
            return aiohttp.ClientConnectorSSLError(target, cause)
        if self._is_proxied:
            return aiohttp.ClientProxyConnectionError(target, cause)
        return aiohttp.ClientConnectorError(target, cause)


def _system_error(outer: Exception) -> OSError:
    error = next(system_errors(outer), None)
    return error if error and error.strerror else OSError(None, str(outer))


class _Body:
    def __init__(self, stream: Any, waits: _Waits) -> None:
        self._stream = stream
        self._chunks: AsyncIterator[bytes] = aiter(stream)
        self._waits = waits

    def __aiter__(self) -> _Body:
        return self

    async def __anext__(self) -> bytes:
        if (chunk := await self._waits.run(anext(self._chunks, None))) is None:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@functools.cache
def with_text_method(library: Library) -> type[httpx.Response]:
    """A response whose `text` is a coroutine function, as aiohttp's is."""

    class Response(library.Response):  # type: ignore[name-defined,misc]
        async def text(self) -> str:
            await self.aread()
            return str(super().text)

    return Response
