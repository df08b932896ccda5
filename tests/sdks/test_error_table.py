"""Every cell of the table in docs/errors.md, with the real SDK, sync and async.

A row's calls run side by side, since most of their time is spent waiting for a limit.
"""

import contextlib
import ctypes
import itertools
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

import pytest
from drivers import DRIVERS, ask
from support.clients import eventually, in_thread
from tables import names_in, table

from httpx_liveness import LivenessError, TCPKeepalive, find_error
from httpx_liveness.testing._dialects import for_request

# The first test imports every SDK. A timeout there would leave them half imported for the rest.
pytestmark = pytest.mark.timeout(300)

BEFORE, AFTER = "before", "after"
MODES = (False, True)
SO_ATTACH_FILTER, BPF_RETURN = 26, 6


class Provider:
    """Takes each call to just before or just after its headers, and leaves it hanging there."""

    def __init__(self, when, then):
        self._when, self._then = when, then
        self.all_arrived = threading.Event()

    def __call__(self, peer):
        if peer.request.method == "HEAD":
            peer.hang_up() if self.all_arrived.is_set() else peer.respond("text/plain", b"")
            return
        dialect, streams = for_request(peer.request.target, peer.read_body())
        if self._when == AFTER:
            peer.start(dialect.content_type if streams else "application/json")
            peer.send(dialect.opening() + dialect.token("Hi") if streams else b"{")
        self._then(peer)


def hangs(peer):
    peer.pause()


def vanishes(peer):
    """From here on the kernel drops each packet for this socket, as a dead route would."""
    peer.pause(0.3)  # For the acknowledgements under way.
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    peer.sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
    peer.pause()


class Scenario(NamedTuple):
    settings: dict
    then: Callable = hangs
    after: dict | None = None
    """Other settings for a stream, so that a busy machine does not end it before its headers."""


SCENARIOS = {
    "stalled": Scenario({"stall_timeout": 0.1}, after={"first_progress_timeout": 60}),
    "deadline_exceeded": Scenario({"max_call_seconds": 0.1}, after={"max_call_seconds": 4}),
    "connection_lost": Scenario({"tcp_keepalive": TCPKeepalive(1, 1, 1)}, vanishes),
    "provider_unreachable": Scenario({"probe_interval": 0.3, "probe_failures": 1}),
    "circuit_open": Scenario({"stall_timeout": 0.1, "breaker_threshold": 1}),
    "aborted": Scenario({}),
    "truncated": Scenario({}, lambda peer: peer.finish()),
}
DRIVER_OF = {"litellm": "litellm-openai", "openai": "openai-chat"}


ROWS = {
    (outcome, row["headers"]): {
        sdk: cell.strip("`") for title, cell in list(row.items())[2:] for sdk in names_in(title)
    }
    for row in table("docs/errors.md", "What the SDKs raise")
    for outcome in names_in(row["outcome"])
}


def test_the_table_has_every_outcome_before_and_after_the_headers():
    outcomes = [kind.outcome for kind in LivenessError.__subclasses__()]
    impossible = {("circuit_open", AFTER), ("truncated", BEFORE)}
    assert set(ROWS) == {(each, when) for each in outcomes for when in (BEFORE, AFTER)} - impossible


def failure(outcome, driver, names, is_async, stream):
    if outcome == "circuit_open":
        with contextlib.suppress(Exception):
            ask(driver, names, is_async, stream)
    with pytest.raises(Exception) as caught:
        ask(driver, names, is_async, stream)
    return caught.value


@pytest.fixture
def raised(recipe, serve):
    """What each SDK raises, in the table's words, by its name and whether it is async."""

    def run(outcome, when, stream=True):
        settings, then, after = SCENARIOS[outcome]
        if after and when == AFTER and stream:
            settings = settings | after
        provider = Provider(when, then)
        url = serve(provider, lifetime=100).url
        work, transports = {}, []
        for sdk, is_async in itertools.product(ROWS[outcome, when], MODES):
            driver = DRIVER_OF.get(sdk, sdk)
            if not (sdk == "litellm" and is_async):  # Its sessions are global, so set them once.
                names = recipe(DRIVERS[driver][0], url, **settings)
            work[sdk, is_async] = (outcome, driver, names, is_async, stream)
            transports.append(names["transports"][-1 if is_async else 0])
        calls = {key: in_thread(failure, *arguments) for key, arguments in work.items()}

        def has_arrived(transport):
            status = transport.status()
            return status and (when == BEFORE or status.bytes_received or not status.active)

        eventually(lambda: all(map(has_arrived, transports)), timeout=60)
        provider.all_arrived.set()
        if outcome == "aborted":
            for transport in transports:
                transport.abort_all()

        cells = {}
        for key, call in calls.items():
            error = call.result(60)
            ours = find_error(error)
            assert ours and ours.outcome == outcome, (key, error)
            assert not stream or ours.call.response_seen == (when == AFTER), key
            cells[key] = "ours" if error is ours else type(error).__name__
        return cells

    return run


def in_both_modes(row):
    return {(sdk, is_async): cell for sdk, cell in row.items() for is_async in MODES}


@pytest.mark.parametrize(("outcome", "when"), ROWS)
def test_a_row(outcome, when, raised):
    if outcome == "connection_lost" and sys.platform != "linux":
        pytest.skip("needs Linux's socket filters")
    assert raised(outcome, when) == in_both_modes(ROWS[outcome, when])


@pytest.mark.parametrize("outcome", ["stalled", "aborted"])
def test_a_body_that_is_not_streamed_fails_as_before_the_headers(outcome, raised):
    assert raised(outcome, AFTER, stream=False) == in_both_modes(ROWS[outcome, BEFORE])


def test_ollama_alone_wraps_an_open_circuit_only_if_not_streamed(raised):
    row = {**ROWS["circuit_open", BEFORE], "ollama": "ConnectionError"}
    assert raised("circuit_open", BEFORE, stream=False) == in_both_modes(row)
