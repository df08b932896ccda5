"""httpx and httpx2 have the same shapes but unrelated classes. This is the binding to one.

To a type checker, the rest of the package sees both as httpx.
"""

from __future__ import annotations

import functools
import ssl
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar, cast

from .._core.verdicts import Cause
from .._network import stock
from .._progress.provider_errors import is_transient_status

if TYPE_CHECKING:
    import httpx

_Stream = TypeVar("_Stream")
_TORN_HANDSHAKE = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_DEEPEST_CAUSE = 8

Timeouts = dict[str, float | None]


class Library:
    """One library's classes. Any thread may use it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.module = module = sys.modules[name]
        self.Request: type[httpx.Request] = module.Request
        self.Response: type[httpx.Response] = module.Response
        self.ByteStream: type[httpx.ByteStream] = module.ByteStream
        self.Limits: type[httpx.Limits] = module.Limits
        self.RequestError: type[httpx.RequestError] = module.RequestError
        self.ConnectTimeout: type[httpx.ConnectTimeout] = module.ConnectTimeout
        self.ReadTimeout: type[httpx.ReadTimeout] = module.ReadTimeout
        self._failures: list[tuple[tuple[type[Exception], ...], Cause]] = [
            ((module.ConnectError, module.ConnectTimeout), "connect"),
            ((module.ReadTimeout, module.WriteTimeout), "timeout"),
            # On asyncio, httpcore lets a TLS error in a read through as it is.
            (
                (module.ReadError, module.WriteError, module.RemoteProtocolError, ssl.SSLError),
                "drop",
            ),
        ]
        self._default_timeout = stock.default_timeout(module)
        self._stream_classes: dict[type, type] = {}

    def chosen_timeouts(self, timeouts: Mapping[str, float | None]) -> Timeouts:
        """A copy with only what somebody chose: the library's and the SDKs' own values are None."""
        chosen = dict(timeouts)
        is_sdk_default = chosen.get("connect") == 5 and chosen.get("read") == 600
        for name, sdk_value in (("connect", 5), ("read", 600), ("write", 600)):
            value = chosen.get(name)
            if value is self._default_timeout or (is_sdk_default and value == sdk_value):
                chosen[name] = None
        return chosen

    def cause_of(self, error: Exception) -> Cause:
        """What the stock transport has raised. "other" is for all that a resend cannot cure."""
        if isinstance(error, self.module.ProxyError):  # The message begins with its status.
            status = str(error)[:3]
            return "connect" if status.isdecimal() and is_transient_status(int(status)) else "other"
        kind = next((kind for classes, kind in self._failures if isinstance(error, classes)), None)
        return "other" if kind is None or (kind == "connect" and _is_forbidden(error)) else kind

    def stream_class(self, base: type[_Stream]) -> type[_Stream]:
        """`base`, as a class that this library takes for one of its own byte streams."""
        bound = self._stream_classes.get(base)
        if bound is None:
            kinds = {"__iter__": "SyncByteStream", "__aiter__": "AsyncByteStream"}
            bases = [getattr(self.module, kinds[name]) for name in kinds if hasattr(base, name)]
            bound = type(base.__name__, (base, *bases), {"__module__": base.__module__})
            self._stream_classes[base] = bound
        return bound

    def body(self, request: httpx.Request) -> bytes | None:
        """None if it is streamed, and so cannot be sent twice."""
        return b"".join(request.stream) if isinstance(request.stream, self.ByteStream) else None

    def request(self, original: httpx.Request, extensions: dict[str, object]) -> httpx.Request:
        """A private copy of either library's request."""
        if library_of(original) is self:
            copy = object.__new__(type(original))  # `copy.copy` would leave the stream out.
            vars(copy).update(vars(original), extensions=extensions)
            return copy
        return self.Request(
            original.method,
            str(original.url),
            headers=original.headers.raw,
            stream=cast("httpx.SyncByteStream", self.stream_class(_Foreign)(original.stream)),
            extensions=extensions,
        )

    def response(self, original: httpx.Response, source: Library, body: object) -> httpx.Response:
        """A response of `source`, as this library's, around another body."""
        response = original
        if source is not self:
            response = self.Response(
                original.status_code,
                headers=original.headers.raw,
                stream=original.stream,
                extensions=original.extensions,
            )
        response.stream = cast("httpx.SyncByteStream", body)
        return response

    def error(self, error: BaseException, source: Library) -> BaseException:
        """This library's copy of an error of `source`. Any other error stays as it is."""
        if source is not self and isinstance(error, source.RequestError):
            names = (kind.__name__ for kind in type(error).__mro__)
            kind = next(filter(None, (getattr(self.module, name, None) for name in names)))
            copy: BaseException = kind(str(error))
            copy.__cause__ = error
            return copy
        return error


def system_errors(error: BaseException | None) -> Iterator[OSError]:
    """The system's errors behind one that the stock transport has raised, outermost first."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        if isinstance(error, OSError):
            yield error
        # httpcore keeps the system's error as an argument, and may have dropped it as a cause.
        inner = next((one for one in error.args if isinstance(one, BaseException)), None)
        error = inner or error.__cause__


def _is_forbidden(error: Exception) -> bool:
    """Whether a certificate, a pin or a rule on addresses stood in the way of connecting."""
    for cause in system_errors(error):
        if isinstance(cause, ssl.SSLError | PermissionError):
            return not isinstance(cause, _TORN_HANDSHAKE)
    return False


class _Foreign:
    """The other library's request body."""

    def __init__(self, stream: object) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return iter(cast("Iterable[bytes]", self._stream))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(cast("AsyncIterable[bytes]", self._stream))


_named = functools.cache(Library)


def library_of(instance: object) -> Library:
    """The library that a request or a transport belongs to."""
    for kind in type(instance).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("httpx", "httpx2"):
            return _named(package)
    raise TypeError(f"{type(instance).__name__} is from neither httpx nor httpx2")


def header_fields(raw: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """By lower-case name, and several times quicker than looking each one up."""
    fields = {name.lower(): value for name, value in raw}
    if len(fields) < len(raw):
        for key in {b"accept", b"content-encoding"} & fields.keys():
            fields[key] = b",".join(value for name, value in raw if name.lower() == key)
    return fields
