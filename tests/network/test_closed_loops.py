"""A wire outlives its event loop: `asyncio.run()` has returned, or the loop was closed under it."""

import asyncio
import gc
import os
import socket
import warnings

import httpcore
import pytest
from support.checks import posix_only
from support.clients import in_thread
from support.wires import LOOPS, connected, run

from httpx_liveness._runtime.loops import running_loop

pytestmark = posix_only


def check_that_a_cut_releases(wires, descriptor, listener):
    """`wires` holds the last reference, so that the finalizers can run."""
    gc.collect()
    with listener.accept()[0] as peer, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if is_open := _is_connected_to(descriptor, peer):
            assert wires[0].loop.is_closed
        in_thread(wires[0].cut).result(5)
        assert not _is_connected_to(descriptor, peer)
        peer.settimeout(5)
        assert peer.recv(1) == b""
        if is_open:
            os.dup2(listener.fileno(), descriptor)  # The number's next owner.
        wires.pop().cut()
        gc.collect()
        if is_open:
            os.close(descriptor)
    assert [str(warning.message) for warning in caught] == []


def _is_connected_to(descriptor, peer):
    try:
        with socket.socket(fileno=os.dup(descriptor)) as sock:
            return sock.getsockname() == peer.getpeername()
    except OSError:
        return False


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_closed_once_its_run_has_ended(loop):
    async def main():
        assert not in_thread(lambda here: here.is_closed, running_loop()).result(5)
        return running_loop()

    assert run(loop, main).is_closed


@pytest.mark.filterwarnings("ignore:unclosed resource")  # uvloop's, as it closes.
@pytest.mark.parametrize("loop", LOOPS)
def test_a_cut_releases_an_idle_connection(loop, listener):
    async def main():
        wire = await connected(listener.getsockname()[1])
        with pytest.raises(httpcore.ReadTimeout):
            await wire.read(1, 0.001)
        return [wire], wire.get_extra_info("socket").fileno()

    check_that_a_cut_releases(*run(loop, main), listener)


@pytest.mark.filterwarnings("ignore:unclosed resource")
@pytest.mark.parametrize("turns_after_a_cut", [None, 0, 1, 2])
@pytest.mark.parametrize("module", ["asyncio", "uvloop"])
def test_a_cut_releases_a_connection_in_use(module, turns_after_a_cut, listener):
    loop = pytest.importorskip(module).new_event_loop()
    wires = [loop.run_until_complete(connected(listener.getsockname()[1]))]
    descriptor = wires[0].get_extra_info("socket").fileno()
    loop.set_exception_handler(lambda *_: None)  # The reader is never awaited.
    reader = loop.create_task(wires[0].read(1))
    loop.run_until_complete(asyncio.sleep(0))
    if turns_after_a_cut is not None:
        wires[0].cut()
    for _ in range(turns_after_a_cut or 0):
        loop.call_soon(loop.stop)
        loop.run_forever()
    loop.close()
    del reader
    check_that_a_cut_releases(wires, descriptor, listener)
