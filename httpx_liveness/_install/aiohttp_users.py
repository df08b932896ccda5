"""Where litellm and google-genai hand a request to aiohttp, and what each passes along with it.

This is imported at the first such request. Each function takes the method that it stands in for.
"""

from __future__ import annotations

import os
import sys
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from .._policy import ambient
from .._transport.library import Library, library_of
from . import unguarded
from .from_aiohttp import Twin, Unmovable, with_text_method
from .imports import LITELLM
from .patch import Method
from .selection import is_selected

if TYPE_CHECKING:
    import httpx

_OTHER_VERSION = "this version of the library differs from those that we know"
_GENAI_ARGUMENTS = frozenset({"headers", "data", "timeout", "ssl", "proxy"})
_AIOHTTP_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip, deflate"}


def _warn(host: str, library: str, error: Exception, advice: str) -> None:
    reason = error if isinstance(error, Unmovable) else _OTHER_VERSION
    unguarded.warn(host, f"aiohttp, under {library}", f"It stays there because {reason}. {advice}")


async def send_for_litellm(send: Method, transport: Any, request: httpx.Request) -> object:
    """For its httpx transport that is built on aiohttp."""
    if ambient.installed is None or not is_selected(request, ambient.in_force()):
        return await send(transport, request)
    try:
        twin = _litellm_twin(transport, library_of(request))
        client = await twin.client_for(request, transport._ssl_verify)
        map_errors = sys.modules[LITELLM].map_aiohttp_exceptions
    except (Unmovable, AttributeError) as error:
        advice = "To put it on httpx, set DISABLE_AIOHTTP_TRANSPORT=True."
        _warn(request.url.host, "litellm", error, advice)
        unguarded.note_arrival()  # It has been accounted for.
        return await send(transport, request)

    # aiohttp has no timeout for writing, and takes 0 for none.
    asked = request.extensions.get("timeout", {})
    timeouts = {name: asked.get(name) or None for name in ("connect", "read", "pool")}
    copy = library_of(request).request(request, {**request.extensions, "timeout": timeouts})
    response = await twin.send(client, copy, around=map_errors)
    # The transport closes its session when it is collected, so the body must keep it alive.
    vars(response.stream)["transport"] = transport
    return response


def _litellm_twin(transport: Any, library: Library) -> Twin:
    if os.environ.get("DISABLE_AIOHTTP_TRANSPORT"):
        raise Unmovable("DISABLE_AIOHTTP_TRANSPORT asks for that")
    session = transport._get_valid_client_session()
    maker = getattr(transport._client_factory, "__module__", "")
    if not (transport._owns_session and maker.startswith("litellm.")):
        raise Unmovable("it has a session that was made elsewhere")
    litellm = sys.modules["litellm"]
    # The session keeps its twin, and litellm keeps the session until the transport is collected.
    weak = weakref.proxy(transport)

    def proxy_for(url: httpx.URL) -> object:
        variable = os.environ.get("DISABLE_AIOHTTP_TRUST_ENV", "").strip().lower()
        is_banned = litellm.disable_aiohttp_trust_env or variable == "true"
        return None if is_banned else weak._proxy_from_env(url)

    return Twin.of(session, library, proxy_for, "0.0.0.0" if litellm.force_ipv4 else None)


class GenaiSession:
    """What google-genai gets in the place of its session. It accepts httpx's responses too."""

    def __init__(self, session: Any, client: Any) -> None:
        self._session = session
        self._client = client

    def __getattr__(self, name: str) -> object:
        return getattr(self._session, name)

    def request(self, method: str, url: str, **arguments: Any) -> Any:
        on_aiohttp = partial(self._session.request, method=method, url=url, **arguments)
        # The library of its sync client is one whose responses it can read.
        sync_client, body = getattr(self._client, "_httpx_client", None), arguments.get("data")
        if ambient.installed is None or sync_client is None or not isinstance(body, bytes):
            return on_aiohttp()
        library = library_of(sync_client)
        headers = library.module.Headers(_AIOHTTP_HEADERS)
        headers.update(library.module.Headers(arguments.get("headers"), encoding="utf-8"))
        request = library.Request(method, url, headers=headers.raw, content=body)
        if not is_selected(request, ()):  # Its code for files reads only aiohttp's responses.
            return on_aiohttp()
        return self._send(request, arguments, on_aiohttp)

    async def _send(
        self, request: httpx.Request, arguments: dict[str, Any], on_aiohttp: Method
    ) -> object:
        try:
            if self._session is self._client._http_options.aiohttp_client:
                raise Unmovable("it has a session that was made elsewhere")
            if self._client._use_google_auth_async():
                raise Unmovable("it uses Vertex's mutual TLS")
            if unknown := arguments.keys() - _GENAI_ARGUMENTS:
                raise Unmovable(f"async_client_args has {min(unknown)}")
            proxy, total = arguments.get("proxy"), arguments["timeout"].total
            twin = Twin.of(self._session, library_of(request), lambda url: proxy)
            client = await twin.client_for(request, arguments.get("ssl"))
        except (Unmovable, AttributeError, KeyError) as error:
            advice = "To put it on httpx, give genai.Client an httpx_async_client in http_options."
            _warn(request.url.host, "google-genai", error, advice)
            with unguarded.accounted_for():
                return await on_aiohttp()

        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"))
        client.cookies.set_cookie_header(request)
        response = await twin.send(client, request, total=total, follow_redirects=True)
        if response.status_code == 200:  # It reads any other as the httpx response that it is.
            response.__class__ = with_text_method(library_of(request))
        return response
