"""Healthy, hung, queued and killed calls under gevent or eventlet, patched in the way named."""

import faulthandler
import importlib
import logging
import os
import sys
import time

name, patching, healthy, pings, silence = sys.argv[1:]
green = importlib.import_module(name)
faulthandler.dump_traceback_later(60, exit=True)


def patch():
    left_out = {patching.removeprefix("no-"): False} if patching.startswith("no-") else {}
    if name == "gevent":
        importlib.import_module("gevent.monkey").patch_all(**left_out)
    else:
        green.monkey_patch(**left_out)


if patching != "after-use":
    patch()

import httpx  # noqa: E402

from httpx_liveness import CallAborted, LivenessTransport, StreamStalled  # noqa: E402
from httpx_liveness._watchdog.supervisor import supervisor  # noqa: E402

logging.disable()
events = []
transport = LivenessTransport(
    verify=False, limits=httpx.Limits(max_connections=2), on_event=events.append
)
client = httpx.Client(transport=transport, timeout=None)
if patching == "after-use":
    client.get(healthy, headers={"Connection": "close"})
    patch()


def outcome(url, **settings):
    try:
        return client.post(url, extensions={"liveness": settings}).status_code
    except (StreamStalled, CallAborted) as error:
        return error.outcome


def result(greenlet):
    return greenlet.get() if name == "gevent" else greenlet.wait()


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        green.sleep(0.002)


def on_a_native_thread(work):
    if name == "gevent":
        return green.get_hub().threadpool.apply(work)
    return importlib.import_module("eventlet.tpool").execute(work)


def the_first_call_comes_from_a_native_thread():
    assert on_a_native_thread(lambda: outcome(pings, stall_timeout=0.05)) == "stalled"


def hung_calls_end_and_the_queue_behind_them_moves():
    urls = [pings, silence, pings, healthy.replace("127.0.0.1", "localhost")]
    limits = [0.2, 0.2, 0.2, 10]
    calls = [green.spawn(outcome, u, stall_timeout=s) for u, s in zip(urls, limits, strict=True)]
    assert list(map(result, calls)) == ["stalled", "stalled", "stalled", 200]


def an_abort_from_a_native_thread_wakes_every_greenlet():
    calls = [green.spawn(outcome, silence) for _ in range(3)]
    until(lambda: [call.phase for call in transport.calls()].count("awaiting_headers") == 2)
    assert on_a_native_thread(transport.abort_all) == 3
    assert list(map(result, calls)) == ["aborted"] * 3


def a_kill_at_any_switch_loses_nothing():
    for switches in range(60):
        calls = [green.spawn(outcome, healthy) for _ in range(3)]
        for _ in range(switches):
            green.sleep(0 if switches < 30 else 0.0001)
        for call in calls:
            call.kill()
    until(lambda: not transport.calls())
    hung_calls_end_and_the_queue_behind_them_moves()


def probes_leak_no_descriptor():
    before = len(os.listdir("/dev/fd"))
    assert outcome(silence, stall_timeout=1, probe_interval=0.02) == "stalled"
    assert sum(event.type == "probe_finished" for event in events) > 5
    until(lambda: len(os.listdir("/dev/fd")) <= before + 2)


the_first_call_comes_from_a_native_thread()
for _ in ("supervised from that thread", "supervised from the main one"):
    hung_calls_end_and_the_queue_behind_them_moves()
    an_abort_from_a_native_thread_wakes_every_greenlet()
    probes_leak_no_descriptor()
    until(lambda: not supervisor.thread.is_running)
a_kill_at_any_switch_loses_nothing()
client.close()
kinds = [event.type for event in events]
assert kinds.count("call_started") == kinds.count("call_finished")
