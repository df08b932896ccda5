"""Aborts every call from a signal handler, thousands of times, wherever the main thread is."""

import contextlib
import faulthandler
import logging
import signal
import sys
import time

from support.clients import Client, in_thread

from httpx_liveness import CallAborted


def make_calls():
    while time.monotonic() < deadline:
        with contextlib.suppress(CallAborted):
            client.fetch(sys.argv[1])


def on_signal(*_):
    client.transport.abort_all()
    signal.setitimer(signal.ITIMER_REAL, 0.0005 * (time.monotonic() < deadline))


faulthandler.dump_traceback_later(60, exit=True)
logging.disable()
sys.setswitchinterval(1e-5)
deadline = time.monotonic() + 3
with Client("httpx-sync", verify=False, on_event=lambda event: None) as client:
    others = [in_thread(make_calls) for _ in range(3)]
    signal.signal(signal.SIGALRM, on_signal)
    on_signal()
    make_calls()
    for other in others:
        other.result()
