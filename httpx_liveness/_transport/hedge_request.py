"""The request that a hedge sends, when `hedge=` has a say in it.

A key must not follow a hedge to another origin by accident. So the function gets a copy whose
headers list no credentials: copying them all copies none, and asking for one by name still works.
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

_CREDENTIAL = re.compile(
    rb"auth|key|token|secret|cookie|sig|credential|passw|jwt|assertion|session|bearer",
    re.IGNORECASE,
)
"""In the name of a header or of a query's parameter."""


@functools.cache
def _withholding(base: type[httpx.Headers]) -> Callable[[httpx.Headers], httpx.Headers]:
    class Headers(base):  # type: ignore[valid-type,misc]
        """What is deleted here is also deleted from `withheld`."""

        def __init__(self, withheld: httpx.Headers) -> None:
            super().__init__()
            self._withheld = withheld

        def __getitem__(self, name: str) -> str:
            return str(super().__getitem__(name)) if name in self else self._withheld[name]

        def __delitem__(self, name: str) -> None:
            if self._withheld.pop(name, None) is None or name in self:
                super().__delitem__(name)

    return Headers


def hedge_request(
    original: httpx.Request, library: Library, make: MakeHedge
) -> httpx.Request | None:
    """None if `make` declines."""
    shown = library.request(original, dict(original.extensions))
    kind, fields = type(original.headers), original.headers.raw
    withheld = kind([field for field in fields if _CREDENTIAL.search(field[0])])
    shown.headers = _withholding(kind)(withheld)
    shown.headers.update([field for field in fields if not _CREDENTIAL.search(field[0])])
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
        for name, value in original.url.params.multi_items():
            if _CREDENTIAL.search(name.encode()) and value in url.params.get_list(name):
                url = url.copy_remove_param(name)
        for name in ("sni_hostname", "target"):
            if extensions.get(name) == original.extensions.get(name):
                extensions.pop(name, None)
    if (body := library.body(made)) is not None and "content-length" in headers:
        headers["Content-Length"] = str(len(body))  # It may have come along with another body.
    return library.Request(
        made.method, str(url), headers=headers.raw, stream=made.stream, extensions=extensions
    )
