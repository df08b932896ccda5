"""Notices when a module that `install` patches is imported.

Every Python that `run` starts imports this, so it imports nothing that costs time.
"""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

LIBRARIES = ("httpx", "httpx2")
DSPY_CLIENTS = {
    "dspy._vendor.lm15.transports._sync": "StdlibTransport",
    "dspy._vendor.lm15.transports._async": "StdlibAsyncTransport",
}
CONNECTIONS = ("http.client", "urllib3.connection")
AIOHTTP = "aiohttp.client"
LITELLM = "litellm.llms.custom_httpx.aiohttp_transport"
GENAI = "google.genai._api_client"
LANGCHAIN_OPENAI = "langchain_openai.chat_models.base"
LANGCHAIN_ANTHROPIC = "langchain_anthropic._stream_timeout"
WATCHED = (
    *(*LIBRARIES, *CONNECTIONS, *DSPY_CLIENTS),
    *(AIOHTTP, LITELLM, GENAI, LANGCHAIN_OPENAI, LANGCHAIN_ANTHROPIC),
)

from_run: list[str] = []
"""The arguments that `run` has for `install`, as JSON, until the first `install` takes them."""


class _Watcher:
    """A finder that finds what the others do. Each thread touches only its own `_searches`."""

    def __init__(self) -> None:
        self._on_import: Callable[[ModuleType], object] | None = None
        self._searches: set[tuple[int, str]] = set()
        self._loading: set[str] = set()

    def start(self, on_import: Callable[[ModuleType], object]) -> None:
        """`on_import` takes the place of any earlier one."""
        self._on_import = on_import
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        """It stays in the list, since an import that is walking that would skip a finder."""
        self._on_import = None

    def is_loading(self, name: str) -> bool:
        return name in self._loading

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        search = (get_ident(), name)
        if name not in WATCHED or self._on_import is None or search in self._searches:
            return None
        self._searches.add(search)  # The finders of tracers ask all the others in turn, as we do.
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    loader: Any = spec.loader and _Loader(spec.loader, self._run)
                    spec.loader = loader
                    return spec
            return None
        finally:
            self._searches.discard(search)

    def _run(self, loader: Any, module: ModuleType) -> None:
        name = module.__name__
        self._loading.add(name)
        try:
            loader.exec_module(module)
        finally:
            self._loading.discard(name)
        try:
            if on_import := self._on_import:
                on_import(module)
        except Exception:  # The program's own import must not fail because of us.
            import logging

            logging.getLogger("httpx_liveness").exception("cannot guard this program's calls")


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, run: Callable[[Any, ModuleType], None]) -> None:
        self._loader = loader
        self._run = run

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._run(self._loader, module)


watcher = _Watcher()
