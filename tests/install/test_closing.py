"""A close that the program did not ask of us never waits for a listener, and loses no event."""

import gc
import sys
import threading
import weakref

import httpx
import pytest
from support.checks import python
from support.clients import CHAT, STREAM, eventually

from httpx_liveness import LivenessTransport, install, uninstall
from httpx_liveness._reporting import reporter


@pytest.fixture
def stuck_hook(monkeypatch):
    """It stays stuck until the test ends, and so would any close that waited for it."""
    released, entered = threading.Event(), []
    monkeypatch.setattr(reporter, "_FLUSH_SECONDS", 60)

    def hook(event):
        entered.append(event)
        hook.has_timed_out |= not released.wait(5)

    hook.has_timed_out, hook.entered = False, entered
    yield hook
    released.set()
    uninstall()


def test_closing_a_stock_client(stuck_hook, provide, connect):
    install(on_event=stuck_hook)
    client = connect(stock=True)
    client.fetch(provide("healthy").url + CHAT)
    eventually(lambda: stuck_hook.entered)
    client.close()
    assert not stuck_hook.has_timed_out


@pytest.mark.parametrize("how", ["__del__", "alias", "finalize", "generator"])
def test_a_close_by_the_collector(how, stuck_hook, provide):
    client = httpx.Client(transport=LivenessTransport(verify=False, on_event=stuck_hook))
    client.post(provide("healthy").url + CHAT, json=STREAM)

    def generator():
        try:
            yield
        finally:
            client.close()

    class Owner:
        def __del__(self):
            client.close()

    class Alias:
        def close(self):
            client.close()

        __del__ = close

    if how == "generator":
        next(owner := generator())
    elif how == "finalize":
        weakref.finalize(owner := threading.Event(), client.close)
    else:
        owner = Owner() if how == "__del__" else Alias()
    del owner
    gc.collect()
    assert client.is_closed and not stuck_hook.has_timed_out


def test_a_slow_hook_hears_everything_before_the_exit(provide):
    program = """
import sys, time, httpx, httpx_liveness
httpx_liveness.install(on_event=lambda event: (time.sleep(0.1), print(event.type)))
sys.modules["httpx_liveness._reporting.reporter"]._FLUSH_SECONDS = 1
for _ in range(10):
    httpx.post(sys.argv[1], verify=False)
"""
    output = python("-c", program, provide("healthy", interval=0).url + CHAT).stdout
    assert output.count("call_finished") == 10


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="no thread can start so late")
def test_a_call_in_an_exit_handler_that_runs_after_ours_is_heard(provide):
    program = """
import atexit, sys, time, httpx
atexit.register(httpx.post, sys.argv[1], verify=False)
import httpx_liveness
httpx_liveness.install(on_event=lambda event: (time.sleep(0.1), print(event.type)))
httpx.post(sys.argv[1], verify=False)
"""
    output = python("-c", program, provide("healthy", interval=0).url + CHAT).stdout
    assert output.count("call_finished") == 2
