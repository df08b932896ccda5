"""Inflates a copy of a compressed body, in pieces of bounded size.

Every inflater raises whatever its library raises on bad input.
"""

from __future__ import annotations

import functools
import importlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

PIECE = 64 * 1024
Inflate = Callable[[bytes], Iterator[bytes]]


@functools.cache
def _installed(*names: str) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


class _Zlib:
    """gzip and deflate."""

    def __init__(self) -> None:
        self._state: Any = None
        self._start = b""

    def __call__(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._state is None:
                data, self._start = self._start + data, b""
                if len(data) < 2:
                    self._start = data
                    return
                # Some servers send "deflate" bare, without the zlib header.
                is_zlib = data[0] & 15 == 8 and int.from_bytes(data[:2], "big") % 31 == 0
                self._state = zlib.decompressobj(47 if is_zlib or data[0] == 0x1F else -15)
            piece = self._state.decompress(data, PIECE)
            yield piece
            if self._state.eof:  # Another gzip member may follow.
                data, self._state = self._state.unused_data, None
            else:
                data = self._state.unconsumed_tail
                if not data and len(piece) < PIECE:
                    return


class _Brotli:
    """br, by either of its two packages."""

    def __init__(self, module: Any) -> None:
        self._state = module.Decompressor()

    def __call__(self, data: bytes) -> Iterator[bytes]:
        while piece := self._state.process(data, output_buffer_limit=PIECE):
            yield piece
            data = b""


class _Zstd:
    """zstd, by the standard library's module or its backport."""

    def __init__(self, module: Any) -> None:
        self._new = module.ZstdDecompressor
        self._state = self._new()

    def __call__(self, data: bytes) -> Iterator[bytes]:
        while data or not self._state.needs_input:
            yield self._state.decompress(data, PIECE)
            data = b""
            if self._state.eof:
                data, self._state = self._state.unused_data, self._new()


class _Zstandard:
    """This package cannot bound its output, so it gets little input at a time."""

    _STEP = 64  # Four bytes can stand for a block of 128 KiB, so this yields at most 2 MiB.

    def __init__(self, module: Any) -> None:
        self._new = module.ZstdDecompressor().decompressobj
        self._state = self._new()

    def __call__(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), self._STEP):
            step = data[start : start + self._STEP]
            while step:
                output, step = self._state.decompress(step), b""
                yield from (output[at : at + PIECE] for at in range(0, len(output), PIECE))
                if self._state.eof:
                    step, self._state = self._state.unused_data, self._new()


def _inflater(coding: str) -> Inflate | None:
    if coding in ("gzip", "x-gzip", "deflate"):
        return _Zlib()
    if coding == "br" and (module := _installed("brotli", "brotlicffi")):
        # Releases before 1.2 cannot bound their output.
        return _Brotli(module) if hasattr(module.Decompressor, "can_accept_more_data") else None
    if coding == "zstd" and (module := _installed("compression.zstd", "backports.zstd")):
        return _Zstd(module)
    if coding == "zstd" and (module := _installed("zstandard")):
        return _Zstandard(module)
    return None


def codings(content_encoding: str) -> list[str]:
    names = (name.strip().lower() for name in content_encoding.split(","))
    return [name for name in names if name not in ("", "identity")]


def inflater(applied: list[str]) -> Inflate | None:
    """What undoes the codings. None for one that is unknown or not installed, or for a stack."""
    return _inflater(applied[0]) if len(applied) == 1 else None
