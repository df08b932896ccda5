"""Interrupts or aborts one sync call at each of its points in turn, as a signal handler could.

The pool has no slot to spare.
"""

import collections
import contextlib
import contextvars
import gc
import logging
import socket
import sys

import httpx
from support.bodies import DONE, PING, sends, token
from support.clients import STREAM, Client, eventually, in_thread
from support.interleaving import every_point

import httpx_liveness
from httpx_liveness._watchdog import supervisor as supervision
from httpx_liveness.testing._server import Server

supervisor = supervision.supervisor
supervision._SCAN_INTERVAL, supervision._LINGER = 0.01, 0.0
logging.disable()
sys.unraisablehook = lambda _: None  # Where an interrupt lands in a finalizer.
look_up = socket.getaddrinfo  # Windows takes its time to refuse `localhost` on IPv6.
socket.getaddrinfo = lambda host, *rest: look_up("127.0.0.1", *rest)
how, situation = sys.argv[1:]
requests, events = set(), collections.defaultdict(list)


def handle(peer):
    path = peer.request.target
    is_repeat = path in requests
    requests.add(path)
    if path == "/silent":
        peer.pause()
    elif situation == "reconnect" and path != "/after" and not is_repeat:
        peer.read_body()
        peer.hang_up()
    elif situation == "hedge" and path != "/after" and not is_repeat:
        sends(PING, then="pause")(peer)
    elif situation == "rescue" and path != "/after" and not is_repeat:
        sends(token("half"), then="hang_up")(peer)
    sends(token(), DONE)(peer)


class Trial:
    def __init__(self, point):
        self.point, self.path = point, f"/{point.number}/completions"
        self.scope = httpx_liveness.scope()
        self.aborted, self.was_unsent, self.waiter, self.error = 0, False, None, None

    def interfere(self):
        calls = transport.calls()
        self.was_unsent = situation in ("cold", "warm") and all(
            c.phase == "connecting" for c in calls
        )
        if how == "interrupt":
            raise KeyboardInterrupt
        self.aborted = transport.abort_all() if how == "abort_all" else self.scope.abort()

    def queue_a_waiter(self, _=None):
        if situation == "waiter" and not self.waiter:
            profile = sys.getprofile()
            sys.setprofile(None)
            self.waiter = client.start(url + "/after")
            eventually(lambda: self.waiter.done() or len(transport.calls()) == 2)
            sys.setprofile(profile)

    def fetch(self):
        return client.fetch(url + self.path, scope=self.scope, on_chunk=self.queue_a_waiter).body

    def read_to_the_last_frame(self):
        with client.client.stream("POST", url + self.path, json=STREAM) as response:
            body, chunks = b"", response.iter_raw()
            while not body.endswith(DONE):
                body += next(chunks)
        return body

    def call(self):
        try:
            with self.point.runs(self.interfere):
                body = self.read_to_the_last_frame() if situation == "kept" else self.fetch()
            assert body == token() + DONE
        except (KeyboardInterrupt, httpx_liveness.CallAborted) as error:
            self.error = repr(error)

    def check(self):
        if self.waiter and self.waiter.exception(10):
            assert isinstance(self.waiter.exception(), httpx_liveness.CallAborted)
            self.aborted -= 1
        if self.aborted and situation == "kept" and not self.error:  # It had read all it wanted.
            assert transport.status().state == "aborted"
        elif self.aborted:
            assert self.error.startswith("CallAborted")
        if how == "scope" and self.point.where and not self.error:
            assert transport.status().state == "completed" and self.path in requests
        eventually(lambda: (gc.collect(), not supervisor.calls(transport._state))[1])
        eventually(lambda: not transport._state.pool._holders)
        assert client.fetch(url + "/after").body == token() + DONE
        assert not (self.aborted and self.was_unsent and self.path in requests)


def check_that_calls_are_supervised():
    limit = {"liveness": {"stall_timeout": 0.001, "reconnects": 0}}
    hung = in_thread(client.fetch, url + "/silent", extensions=limit)
    assert isinstance(hung.exception(10), httpx_liveness.StreamStalled)


with contextlib.ExitStack() as stack:
    url = stack.enter_context(Server(handle, lifetime=270)).url
    client = Client(
        "httpx-sync",
        verify=False,
        limits=httpx.Limits(max_connections=1 + (situation == "hedge")),
        hedge_after=0.005 * (situation == "hedge"),
        hedge_budget=1,
        reconnects=int(situation == "reconnect"),
        rescue_until="end" if situation == "rescue" else None,
        on_event=lambda event: events[event.call.call_id].append(event.type),
    )
    transport = stack.enter_context(client).transport
    client.fetch(url + "/after")
    gc.freeze()
    for point in every_point():
        if situation == "cold":  # No thread, no idle connection, and a name to look up.
            check_that_calls_are_supervised()
            eventually(lambda: not supervisor.thread.is_running)
            url = url.replace("127.0.0.1", "localhost")
        trial = Trial(point)
        try:
            # Like any `with`, a scope stays entered if the interrupt lands on entering `__exit__`.
            contextvars.copy_context().run(trial.call)
            trial.check()
        except BaseException:
            print("at", point)
            raise
    check_that_calls_are_supervised()
for kinds in events.values():
    assert kinds.count("call_finished") == 1 and kinds[-1] == "call_finished", kinds
print(point.number)
