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

_CREDENTIAL = re.compile(rb"auth|key|token|secret|cookie|signature|credential|passw", re.IGNORECASE)


@functools.cache
def _withholding(base: type[httpx.Headers]) -> Callable[[httpx.Headers], httpx.Headers]:
    class Headers(base):  # type: ignore[valid-type,misc]
        def __init__(self, whole: httpx.Headers) -> None:
            super().__init__([field for field in whole.raw if not _CREDENTIAL.search(field[0])])
            self._whole = whole

        def __getitem__(self, name: str) -> str:
            is_withheld = name not in self and _CREDENTIAL.search(name.encode())
            return self._whole[name] if is_withheld else str(super().__getitem__(name))

    return Headers


def hedge_request(
    original: httpx.Request, library: Library, make: MakeHedge
) -> httpx.Request | None:
    """None if `make` declines."""
    shown = library.request(original, dict(original.extensions))
    shown.headers = _withholding(type(original.headers))(original.headers)
    if (made := make(shown)) is None:
        return None

    headers, extensions = type(original.headers)(made.headers.raw), dict(made.extensions)
    if (made.url.scheme, made.url.netloc) == (original.url.scheme, original.url.netloc):
        withheld = [
            (name, value)
            for name, value in original.headers.raw
            if _CREDENTIAL.search(name) and name.decode() not in headers
        ]
        headers = type(headers)([*headers.raw, *withheld])
        extensions = {**original.extensions, **extensions}
    else:  # What names the first origin, and came along with the rest, is of no use at this one.
        if headers.get("host") in (None, original.headers.get("host")):
            headers["Host"] = made.url.netloc.decode()
        for name in ("sni_hostname", "target"):
            if extensions.get(name) == original.extensions.get(name):
                extensions.pop(name, None)
    if (body := library.body(made)) is not None and "content-length" in headers:
        headers["Content-Length"] = str(len(body))  # It may have come along with another body.
    return library.Request(
        made.method, str(made.url), headers=headers.raw, stream=made.stream, extensions=extensions
    )
