import ctypes
import time
import types

import pytest
from support.checks import linux_only
from support.clients import eventually

from httpx_liveness import CallDeadlineExceeded
from httpx_liveness._runtime import clock
from httpx_liveness._watchdog.supervisor import supervisor


@pytest.fixture
def sleep(monkeypatch):
    eventually(lambda: not supervisor.thread.is_running)  # It remembers the last test's clock.
    slept, real = [], clock.with_sleep
    monkeypatch.setattr(clock, "with_sleep", lambda: real() + sum(slept))
    return slept.append


def waiting_call(client, provider):
    future = client.start(provider.url)
    client.wait_for_phase("awaiting_headers")
    return future


def test_sleep_counts_toward_the_ceiling(sleep, provide, connect):
    future = waiting_call(connect(max_call_seconds=1000), provide("silence"))
    sleep(1001)
    error = future.exception(5)
    assert isinstance(error, CallDeadlineExceeded) and error.call.elapsed_seconds > 1001


def test_sleep_is_no_stall_and_makes_a_probe_due(sleep, provide, connect):
    client, provider = connect(stall_timeout=100, probe_interval=300), provide("silence")
    waiting_call(client, provider)
    sleep(1000)
    eventually(lambda: provider.probes)
    status = client.transport.status()
    assert status.active and status.idle_seconds < 100 and status.elapsed_seconds > 1000


@linux_only
@pytest.mark.parametrize(("platform", "name"), [("linux", "BOOTTIME"), ("darwin", "MONOTONIC")])
def test_the_clock_that_counts_sleep(platform, name, monkeypatch):
    monkeypatch.setattr(clock._time, "clock_gettime", lambda clock_id: clock_id)
    awake, with_sleep = clock.clocks_for(platform)
    assert (awake, with_sleep()) == (clock._time.monotonic, getattr(time, f"CLOCK_{name}"))


def test_on_windows_it_is_the_other_way_round(monkeypatch):
    def query(ticks):
        ticks._obj.value = 25_000_000

    kernel32 = types.SimpleNamespace(QueryUnbiasedInterruptTime=query)
    monkeypatch.setattr(ctypes, "WinDLL", lambda name: kernel32, raising=False)
    awake, with_sleep = clock.clocks_for("win32")
    assert (awake(), with_sleep) == (2.5, clock._time.monotonic)
