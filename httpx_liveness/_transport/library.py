"""httpx and httpx2 have the same shapes but unrelated classes. This is the binding to one."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

from .._network import stock


class Library:
    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = sys.modules[name]
        self.default_timeout = stock.default_timeout(self.module)
        self._stream_classes: dict[type, Any] = {}

    def stream_class(self, base: type) -> Any:
        """`base`, as a class that this library takes for one of its own byte streams."""
        bound = self._stream_classes.get(base)
        if bound is None:
            kinds = {"__iter__": "SyncByteStream", "__aiter__": "AsyncByteStream"}
            bases = [getattr(self.module, kinds[name]) for name in kinds if hasattr(base, name)]
            bound = type(base.__name__, (base, *bases), {"__module__": base.__module__})
            self._stream_classes[base] = bound
        return bound

    def request(self, original: Any, extensions: dict[str, Any]) -> Any:
        """A private copy of either library's request."""
        if isinstance(original, self.module.Request):
            twin = object.__new__(type(original))  # `copy.copy` would leave the stream out.
            vars(twin).update(vars(original), extensions=extensions)
            return twin
        return self.module.Request(
            original.method,
            str(original.url),
            headers=original.headers.raw,
            stream=self.stream_class(_Foreign)(original.stream),
            extensions=extensions,
        )

    def error(self, error: BaseException, source: Library) -> BaseException:
        """This library's twin of an error of `source`. Any other error stays as it is."""
        if source is not self and isinstance(error, source.module.RequestError):
            names = (kind.__name__ for kind in type(error).__mro__)
            kind = next(filter(None, (getattr(self.module, name, None) for name in names)))
            twin: BaseException = kind(str(error))
            twin.__cause__ = error
            return twin
        return error


class _Foreign:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return cast("Iterator[bytes]", iter(self._stream))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return cast("AsyncIterator[bytes]", aiter(self._stream))


_named = functools.cache(Library)


def library_of(instance: object) -> Library:
    """The library that a request or a transport belongs to."""
    for kind in type(instance).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("httpx", "httpx2"):
            return _named(package)
    raise TypeError(f"{type(instance).__name__} is from neither httpx nor httpx2")


def header_fields(headers: Any) -> dict[bytes, bytes]:
    """By lower-case name, and several times quicker than looking each one up."""
    raw = headers.raw
    fields = {name.lower(): value for name, value in raw}
    if len(fields) < len(raw):
        for key in {b"accept", b"content-encoding"} & fields.keys():
            fields[key] = b",".join(value for name, value in raw if name.lower() == key)
    return fields
