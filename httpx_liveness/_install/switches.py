"""What `install` changes in libraries other than httpx, as each is imported.

Each function returns the changes that it made, for `uninstall` to remove. A library that lacks the
part in question is left alone, and its calls are then reported as unguarded.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import detours, imports
from .patch import Assignment, Change, Method, Patch

Switch = Callable[[ModuleType], list[Change]]


def _litellm(module: ModuleType) -> list[Change]:
    def wrap(send: Method) -> Method:
        async def handle_async_request(transport: object, request: Any) -> object:
            from .aiohttp_users import send_for_litellm  # Late, like the transports.

            return await send_for_litellm(send, transport, request)

        return handle_async_request

    return Patch.if_present(module, "LiteLLMAiohttpTransport", "handle_async_request", wrap)


def _genai(module: ModuleType) -> list[Change]:
    def wrap(get_session: Method) -> Method:
        async def _get_aiohttp_session(client: object) -> object:
            from .aiohttp_users import GenaiSession  # Late, like the transports.

            return GenaiSession(await get_session(client), client)

        return _get_aiohttp_session

    return Patch.if_present(module, "BaseApiClient", "_get_aiohttp_session", wrap)


def _langchain_openai(module: ModuleType) -> list[Change]:
    if (read := vars(module).get("_float_env")) is None:
        return []

    def _float_env(name: str, default: float, **options: object) -> object:
        is_timer = name == "LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S"
        return read(name, 0.0 if is_timer else default, **options)

    return [Assignment(module, "_float_env", _float_env)]


def _langchain_anthropic(module: ModuleType) -> list[Change]:
    name = "DEFAULT_STREAM_CHUNK_TIMEOUT_S"
    return [Assignment(module, name, 0.0)] if name in vars(module) else []


CHUNK_TIMERS: dict[str, Switch] = {
    imports.LANGCHAIN_OPENAI: _langchain_openai,
    imports.LANGCHAIN_ANTHROPIC: _langchain_anthropic,
}
"""These switch off the default of a timer that would end a held call. Setting langchain's variables
would do the same, but also in the child processes that are not guarded."""

SWITCHES: dict[str, Switch] = {
    imports.LITELLM: _litellm,
    imports.GENAI: _genai,
    imports.AIOHTTP: detours.watch_aiohttp,
    **dict.fromkeys(imports.CONNECTIONS, detours.watch_connections),
    **dict.fromkeys(imports.DSPY_CLIENTS, detours.watch_dspy),
    **CHUNK_TIMERS,
}
"""By the name of the module that has just been imported."""
