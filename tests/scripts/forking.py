"""Forks in the middle of a stream. The child does its worst, and the parent's stream goes on."""

import asyncio
import gc
import os
import sys
import warnings

from support.bodies import DONE
from support.clients import Client, in_thread

from httpx_liveness import CallAborted, StreamStalled

warnings.simplefilter("ignore", DeprecationWarning)
kind, slow, healthy, pings = sys.argv[1:]


def child(client, inherited):
    client.client.cookies = {}  # Another thread may have held the old jar's lock at the fork.
    assert client.transport.calls() == []
    assert client.transport.abort_all() == 0
    limit = {"liveness": {"stall_timeout": 0.2}}

    async def as_async():
        assert (await client.client.get(healthy)).content.endswith(DONE)
        try:
            await client.client.get(pings, extensions=limit)
        except StreamStalled:
            await inherited.response.aclose()
            await client.client.aclose()
            return True

    if client.is_async:
        return in_thread(asyncio.run, as_async()).result(20)
    assert isinstance(in_thread(inherited.rest).exception(10), CallAborted)
    assert client.fetch(healthy).body.endswith(DONE)
    assert isinstance(client.start(pings, extensions=limit).exception(10), StreamStalled)
    inherited.close()
    client.close()
    return True


with Client(kind, verify=False, on_event=lambda event: None) as client:
    client.fetch(healthy)  # Leaves an idle connection to inherit.
    stream, blocked = client.open(slow), client.start(slow)
    first = stream.next()
    client.wait_for_phase("receiving", 2)
    if (pid := os.fork()) == 0:
        succeeded = False
        try:
            succeeded = child(client, stream)
            gc.collect()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0 if succeeded else 1)
    assert os.waitpid(pid, 0)[1] == 0
    client.fetch(healthy)
    assert (first + stream.rest()).endswith(DONE)
    assert blocked.result(20).body.endswith(DONE)
