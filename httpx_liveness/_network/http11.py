"""Reads an HTTP/1.1 body from h11, without httpcore's layers in between.

For each token, those cost two context managers and two generators, which is more than it takes to
guard it. httpcore still sends the request, reads the head and closes the response. It also keeps
the body if anybody is to hear of that step, from `trace` or in its debug log.

httpcore closes the connection after a failed read. Here the end of the call does.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, cast

from .stock import Route, parser_of

if TYPE_CHECKING:
    import h11
    import httpx
    from httpcore import Request, Response

_READ_SIZE = 64 * 1024


def read_directly(route: Route, request: Request, response: Response) -> None:
    """Give the response a `DirectBody`, if it can have one."""
    if (parser := parser_of(response)) and not route.http11_logger.isEnabledFor(logging.DEBUG):
        response.stream = DirectBody(parser, route, request, response)


class DirectBody:
    """Yields the same chunks as the stream that it replaces, and raises the same errors."""

    def __init__(
        self, parser: h11.Connection, route: Route, request: Request, response: Response
    ) -> None:
        self._parser = parser
        self._malformed: type[Exception] = route.httpcore.RemoteProtocolError
        self._timeouts = request.extensions["timeout"]
        self._network = response.extensions["network_stream"]
        self._stock = response.stream

    def __iter__(self) -> Iterator[bytes]:
        import h11  # Late, as httpx imports httpcore.

        parser, timeout = self._parser, self._timeouts.get("read")
        try:
            while True:
                event = parser.next_event()
                if type(event) is h11.Data:
                    yield bytes(event.data)
                elif event is h11.NEED_DATA:
                    parser.receive_data(self._network.read(_READ_SIZE, timeout))
                else:
                    return
        except h11.RemoteProtocolError as error:
            raise self._malformed(error) from error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        import h11

        parser, timeout = self._parser, self._timeouts.get("read")
        try:
            while True:
                event = parser.next_event()
                if type(event) is h11.Data:
                    yield bytes(event.data)
                elif event is h11.NEED_DATA:
                    parser.receive_data(await self._network.read(_READ_SIZE, timeout))
                else:
                    return
        except h11.RemoteProtocolError as error:
            raise self._malformed(error) from error

    def close(self) -> None:
        cast("httpx.SyncByteStream", self._stock).close()

    async def aclose(self) -> None:
        await cast("httpx.AsyncByteStream", self._stock).aclose()
