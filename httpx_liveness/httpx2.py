"""The transports for httpx2, which current openai and anthropic run on."""

import httpx2

from ._transport.async_ import AsyncTransport
from ._transport.sync import SyncTransport

__all__ = ["AsyncLivenessTransport", "LivenessTransport"]


class LivenessTransport(SyncTransport[httpx2.Request, httpx2.Response], httpx2.HTTPTransport):
    """An `httpx2.HTTPTransport` that ends hung calls and leaves healthy ones alone."""


class AsyncLivenessTransport(
    AsyncTransport[httpx2.Request, httpx2.Response], httpx2.AsyncHTTPTransport
):
    """An `httpx2.AsyncHTTPTransport` that ends hung calls and leaves healthy ones alone."""
