"""Turns the switches of other libraries, so that their calls go where we can guard them.

A choice that the user has made stays, and so does any that only the library's other client can
honour. Everything here returns the changes that it made, for `uninstall` to remove.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

from . import unguarded
from .imports import DSPY_CLIENTS, GENAI, LITELLM
from .patch import Method, Patch

_LITELLM_VARIABLE = "DISABLE_AIOHTTP_TRANSPORT"
_CHUNK_TIMERS = (
    "LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S",
    "LANGCHAIN_ANTHROPIC_STREAM_CHUNK_TIMEOUT_S",
)
# google-genai gives `async_client_args` to either client, and each takes what it knows.
_HTTPX_ARGUMENTS = frozenset(
    {"cert", "event_hooks", "follow_redirects", "headers", "http2", "limits", "mounts", "proxy"}
    | {"trust_env", "verify"}
)
# Its aiohttp session has no limit, where httpx's default would make the 101st call wait.
_NO_POOL_LIMIT = SimpleNamespace(
    max_connections=None, max_keepalive_connections=100, keepalive_expiry=5.0
)


class Change(Protocol):
    def remove(self) -> None: ...


class _Assignment:
    """A new value for an attribute. One that somebody else has given it since is left alone."""

    def __init__(self, owner: object, name: str, value: object) -> None:
        self._owner, self._name, self._value = owner, name, value
        self._previous = vars(owner)[name]
        setattr(owner, name, value)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self._value:
            setattr(self._owner, self._name, self._previous)


class _ChunkTimer:
    """One of langchain's variables, switched off."""

    def __init__(self, name: str) -> None:
        self._name = name
        os.environ[name] = "0"

    def remove(self) -> None:
        if os.environ.get(self._name) == "0":
            del os.environ[self._name]


def lift_chunk_timers() -> list[Change]:
    """They would end a call whose answer is held. langchain reads them as it makes a model."""
    return [_ChunkTimer(name) for name in _CHUNK_TIMERS if name not in os.environ]


def _litellm(litellm: ModuleType) -> list[Change]:
    switch = "disable_aiohttp_transport"
    if switch not in vars(litellm):
        unguarded.warn_of_moved_switch("litellm", f"litellm.{switch}")
        return []
    if os.environ.get(_LITELLM_VARIABLE) or getattr(litellm, switch):
        return []
    changes: list[Change] = [_Assignment(litellm, switch, True)]
    # The rest keeps what litellm's users get from aiohttp, in the versions that give it.
    module: Any = sys.modules.get("litellm.llms.custom_httpx.http_handler")
    if hasattr(module, "DEFAULT_LIMITS") and hasattr(module, "_AIOHTTP_EQUIVALENT_LIMITS"):
        changes.append(_Assignment(module, "DEFAULT_LIMITS", module._AIOHTTP_EQUIVALENT_LIMITS))
    handler: Any = getattr(module, "AsyncHTTPHandler", None)
    if hasattr(handler, "create_async_transport") and hasattr(handler, "create_aiohttp_transport"):
        create = staticmethod(_keeping_aiohttp(litellm, handler))
        changes.append(_Assignment(handler, "create_async_transport", create))
    return changes


def _keeping_aiohttp(litellm: ModuleType, handler: Any) -> Method:
    """A session of the user's, or a ban on the proxy variables, is a choice of aiohttp."""
    create = handler.create_async_transport

    def create_async_transport(*args: object, **options: object) -> object:
        bans_proxies = getattr(litellm, "disable_aiohttp_trust_env", False)
        bans_proxies |= os.environ.get("DISABLE_AIOHTTP_TRUST_ENV", "").strip().lower() == "true"
        needs_aiohttp = bans_proxies or options.get("shared_session") is not None
        if not needs_aiohttp or options.get("http2") or os.environ.get(_LITELLM_VARIABLE):
            return create(*args, **options)
        names = ("ssl_context", "ssl_verify", "shared_session", "keepalive_timeout")
        return handler.create_aiohttp_transport(**{n: options[n] for n in names if n in options})

    return create_async_transport


def _genai(module: ModuleType) -> list[Change]:
    client: Any = getattr(module, "BaseApiClient", object)
    if "_use_aiohttp" not in vars(client):
        unguarded.warn_of_moved_switch("google-genai", "BaseApiClient._use_aiohttp")
        return []
    changes: list[Change] = [Patch(client, "_use_aiohttp", _preferring_httpx)]
    if "_ensure_httpx_ssl_ctx" in vars(client):
        arguments = staticmethod(_without_pool_limit(client._ensure_httpx_ssl_ctx))
        changes.append(_Assignment(client, "_ensure_httpx_ssl_ctx", arguments))
    return changes


def _preferring_httpx(use_aiohttp: Method) -> Method:
    def _use_aiohttp(client: Any) -> bool:
        if not use_aiohttp(client):
            return False
        options = client._http_options
        has_session = getattr(options, "aiohttp_client", None) is not None
        has_its_arguments = not _HTTPX_ARGUMENTS.issuperset(options.async_client_args or ())
        if has_session or has_its_arguments or client._async_httpx_client is None:
            advice = "Give genai.Client an httpx_async_client in its http_options."
            unguarded.warn("Gemini, if it is async,", "aiohttp, under google-genai", advice)
            return True
        # A client that was made on httpx must stay on it after `uninstall`. `bool()` is False.
        client._use_aiohttp = bool
        return False

    return _use_aiohttp


def _without_pool_limit(make_arguments: Method) -> Method:
    def _ensure_httpx_ssl_ctx(*args: object, **options: object) -> object:
        for_sync, for_async = make_arguments(*args, **options)
        if "aiohttp" in sys.modules:
            for_async = {"limits": _NO_POOL_LIMIT, **for_async}
        return for_sync, for_async

    return _ensure_httpx_ssl_ctx


def _dspy(module: ModuleType) -> list[Change]:
    """This only warns. dspy's switch also changes what is sent, and needs litellm installed."""

    def report(send: Method) -> Method:
        def stream(*args: object, **options: object) -> object:
            unguarded.warn("a model", "dspy's own HTTP client", 'Pass engine="litellm" to dspy.LM.')
            return send(*args, **options)

        return stream

    client = getattr(module, DSPY_CLIENTS[module.__name__], object)
    return [Patch(client, "stream", report)] if "stream" in vars(client) else []


SWITCHES: dict[str, Callable[[ModuleType], list[Change]]] = {
    LITELLM: _litellm,
    GENAI: _genai,
    **dict.fromkeys(DSPY_CLIENTS, _dspy),
}
"""By the name of the module that has just been imported."""
