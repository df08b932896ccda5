"""The transports for httpx. The package imports this on first use."""

import httpx

from ._transport.async_ import AsyncTransport
from ._transport.sync import SyncTransport


class LivenessTransport(SyncTransport[httpx.Request, httpx.Response], httpx.HTTPTransport):
    """An `httpx.HTTPTransport` that ends hung calls and leaves healthy ones alone."""

    __module__ = "httpx_liveness"


class AsyncLivenessTransport(
    AsyncTransport[httpx.Request, httpx.Response], httpx.AsyncHTTPTransport
):
    """An `httpx.AsyncHTTPTransport` that ends hung calls and leaves healthy ones alone."""

    __module__ = "httpx_liveness"
