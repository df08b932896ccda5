"""Looks out for model calls that go round httpx, to warn of them. It changes no request."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from .._policy import ambient
from . import unguarded
from .imports import DSPY_CLIENTS
from .patch import Change, Method, Patch

_ADVICE = "Only calls through httpx can be guarded."
# By the package of the connection's class, since each of these has a subclass of its own.
_LIBRARIES = {"urllib3": "requests or urllib3", "botocore": "boto3"}


def _look(library: str, url: str, headers: Any, read_body: Callable[[], object]) -> None:
    """For a POST. Headers may be a mapping or pairs, with text or bytes."""
    if ambient.installed is None or unguarded.is_accounted_for(library):
        return
    # Late, so that it does not slow a program's start.
    from .._request.body import RequestBody
    from .._request.endpoints import find_endpoint

    def as_bytes(value: object) -> bytes | None:
        return value.encode() if isinstance(value, str) else value if type(value) is bytes else None

    parts = urlsplit(url)
    # Anything but a mapping or a list might be an iterator, which reading would use up.
    pairs = (
        headers.items() if hasattr(headers, "items") else headers if type(headers) is list else ()
    )
    fields = {(as_bytes(name) or b"").lower(): as_bytes(value) or b"" for name, value in pairs}
    if find_endpoint(
        "POST", parts.path, parts.query, fields, lambda: RequestBody(as_bytes(read_body()))
    ):
        unguarded.warn(parts.hostname or "a model", library, _ADVICE)


def watch_connections(module: ModuleType) -> list[Change]:
    """For http.client, and for urllib3, whose subclass does not call the method of that."""

    def look(
        connection: Any,
        method: str,
        url: str,
        body: object = None,
        headers: object = None,
        *_: object,
        **__: object,
    ) -> None:
        if method.upper() != "POST":
            return
        if url.startswith("/"):  # Otherwise it is whole, as a proxy wants it.
            host = connection._tunnel_host or connection.host
            url = f"//[{host}]{url}" if ":" in host and "[" not in host else f"//{host}{url}"
        package = type(connection).__module__.partition(".")[0]
        _look(_LIBRARIES.get(package, "http.client"), url, headers, lambda: body)

    def wrap(send: Method) -> Method:
        def request(*args: Any, **options: Any) -> object:
            with contextlib.suppress(Exception):  # Wrong arguments are for the method to refuse.
                look(*args, **options)
            return send(*args, **options)

        return request

    return Patch.if_present(module, "HTTPConnection", "request", wrap)


def watch_aiohttp(module: ModuleType) -> list[Change]:
    def look(session: Any, method: str, str_or_url: object, **options: Any) -> None:
        def read_body() -> object:
            document = options.get("json")
            return options.get("data") if document is None else json.dumps(document)

        if method.upper() == "POST":
            _look("aiohttp", str(session._build_url(str_or_url)), options.get("headers"), read_body)

    def wrap(send: Method) -> Method:
        async def _request(*args: Any, **options: Any) -> object:
            with contextlib.suppress(Exception):  # Wrong arguments are for the method to refuse.
                look(*args, **options)
            return await send(*args, **options)

        return _request

    return Patch.if_present(module, "ClientSession", "_request", wrap)


def watch_dspy(module: ModuleType) -> list[Change]:
    """dspy has a switch, but that also changes what is sent, and needs litellm installed."""

    def wrap(send: Method) -> Method:
        def stream(*args: object, **options: object) -> object:
            unguarded.warn("a model", "dspy's own HTTP client", 'Pass engine="litellm" to dspy.LM.')
            return send(*args, **options)

        return stream

    return Patch.if_present(module, DSPY_CLIENTS[module.__name__], "stream", wrap)
