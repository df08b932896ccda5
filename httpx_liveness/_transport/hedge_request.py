"""The request that a hedge sends, when `hedge=` has a say in it.

A key must not follow a hedge to another origin by accident, and no list of the names of keys is
ever complete. So the function gets a copy whose headers list only what is known to be harmless:
copying them all copies no more than that, and asking for any other by name still works.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from .library import Library

if TYPE_CHECKING:
    import httpx

    MakeHedge = Callable[[httpx.Request], httpx.Request | None]

_HARMLESS_HEADER = re.compile(
    rb"accept(-encoding|-language)?|content-(type|length|encoding)|transfer-encoding|connection"
    rb"|host|user-agent|cache-control|traceparent|anthropic-(version|beta)|openai-beta"
    rb"|x-goog-api-client|x-server-timeout|x-stainless-[\w-]+",
    re.IGNORECASE,
)
_HARMLESS_PARAMETERS = frozenset({"alt", "api-version", "beta", "stream"})


@functools.cache
def _withholding(base: type[httpx.Headers]) -> Callable[[httpx.Headers], httpx.Headers]:
    class Headers(base):  # type: ignore[valid-type,misc]
        """What is deleted here is also deleted from `withheld`."""

        def __init__(self, withheld: httpx.Headers) -> None:
            super().__init__()
            self._withheld = withheld

        def __contains__(self, name: str) -> bool:
            return super().__contains__(name) or name in self._withheld

        def __getitem__(self, name: str) -> str:
            is_listed = super().__contains__(name)
            return str(super().__getitem__(name)) if is_listed else self._withheld[name]

        def __delitem__(self, name: str) -> None:
            if self._withheld.pop(name, None) is None or name in self:
                super().__delitem__(name)

    return Headers


def _without_parameters_of(original: httpx.URL, url: httpx.URL) -> httpx.URL:
    """A parameter stays if it is harmless, or if the function has given it a value of its own."""
    inherited, given = set(original.params.multi_items()), url.params.multi_items()
    kept = [pair for pair in given if pair not in inherited or pair[0] in _HARMLESS_PARAMETERS]
    return url if kept == given else url.copy_with(params=kept or None)


def hedge_request(
    original: httpx.Request, library: Library, make: MakeHedge
) -> httpx.Request | None:
    """None if `make` declines."""
    shown = library.request(original, dict(original.extensions))
    kind, fields = type(original.headers), original.headers.raw
    withheld = kind([field for field in fields if not _HARMLESS_HEADER.fullmatch(field[0])])
    shown.headers = _withholding(kind)(withheld)
    shown.headers.update([field for field in fields if _HARMLESS_HEADER.fullmatch(field[0])])
    if (made := make(shown)) is None:
        return None

    url, headers, extensions = made.url, kind(made.headers.raw), dict(made.extensions)
    if (url.scheme, url.netloc) == (original.url.scheme, original.url.netloc):
        missing = [field for field in withheld.raw if field[0].decode() not in headers]
        headers = kind([*headers.raw, *missing])
        extensions = {**original.extensions, **extensions}
    else:  # What names the first origin, and came along with the rest, is of no use at this one.
        if headers.get("host") in (None, original.headers.get("host")):
            headers["Host"] = url.netloc.decode()
        url = _without_parameters_of(original.url, url)
        for name in ("sni_hostname", "target"):
            if extensions.get(name) == original.extensions.get(name):
                extensions.pop(name, None)
    if (body := library.body(made)) is not None and "content-length" in headers:
        headers["Content-Length"] = str(len(body))  # It may have come along with another body.
    return library.Request(
        made.method, str(url), headers=headers.raw, stream=made.stream, extensions=extensions
    )
