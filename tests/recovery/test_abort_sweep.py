"""An abort at each step of a hedged call, through real sockets and the real threads.

The orders that can give a caller a hedge's tail are too rare for chance to find. So one thread is
stopped at each of its steps in turn, and the abort or the other threads run there.
"""

import asyncio
import contextlib
import ssl
import threading
import time
from typing import NamedTuple

import httpx
import pytest
from support.bodies import ROLE, SSE, data, delta, token
from support.clients import CHAT, STREAM, eventually
from support.interleaving import every_point

from httpx_liveness import AsyncLivenessTransport, CallAborted, LivenessTransport
from httpx_liveness._transport.sync import Body

pytestmark = pytest.mark.timeout(600)  # Each test makes up to a thousand calls.

FINISH = data({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
HEDGES_CHUNKS = [delta(role="assistant"), token("one"), token("two"), FINISH]
"""With no `[DONE]`, a hedge that is held to its end has ended cleanly before it is handed over."""
HEDGES_BODY = b"".join(HEDGES_CHUNKS)
RACE, EVERYWHERE = ("_core", "_transport"), ()
UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Spares each run loading certificates.
A_MOMENT = 0.005
"""How long a stopped thread lets the others run. They may be waiting for it, and never finish."""


class Story(NamedTuple):
    """The first attempt gives `first_body` and falls silent. Left alone, the hedge then wins."""

    settings: dict
    first_body: bytes
    chunks_to_win: int
    """The server sends the hedge's other chunks only once the caller has had one."""


STORIES = {
    "wins at its output": Story({}, ROLE, 2),
    "wins at its end": Story({"rescue_until": "end", "max_attempts": 3}, ROLE + token("1"), 4),
}


class Run:
    """One call, on a transport of its own."""

    def __init__(self, story, transport_class):
        self.story, self.body, self.error, self.was_aborted = story, b"", None, False
        self.transport = transport_class(
            UNUSED_TLS,
            trust_env=False,
            hedge=self.make_hedge,
            hedge_after=0.001,
            hedge_budget=1,
            **story.settings,
        )
        self.has_a_chunk, self.is_over = threading.Event(), threading.Event()
        self.helpers, self.chunks_since_abort = [], 0
        self.stop_at, self.has_stopped, self.go_on = None, threading.Event(), threading.Event()

    @property
    def call(self):
        return self.transport._state.newest

    def make_hedge(self, request):
        """Waits for the first attempt's output, which would cut a hedge if it came later."""
        if self.story.first_body != ROLE and isinstance(self.transport, LivenessTransport):
            while (running := self.call.race.running) and not running[0].has_output:
                time.sleep(0.0005)
        request.headers["x-hedge"] = "1"
        return request

    def answer(self, peer):
        peer.start(SSE)
        if "x-hedge" not in peer.request.headers:
            peer.send(self.story.first_body)
            peer.pause()
        for number, chunk in enumerate(HEDGES_CHUNKS):
            if number == self.story.chunks_to_win:
                self.has_a_chunk.wait(10)
            self.maybe_stop(number)
            peer.send(chunk)
        peer.finish()

    def maybe_stop(self, place):
        if place == self.stop_at:
            self.has_stopped.set()
            self.go_on.wait(10)

    def take(self, chunk):
        self.body += chunk
        self.chunks_since_abort += self.was_aborted
        self.has_a_chunk.set()
        self.maybe_stop("the caller's first chunk")

    @contextlib.contextmanager
    def calling(self):
        try:
            yield
        except Exception as error:
            self.error = error
        finally:
            self.has_a_chunk.set()
            self.is_over.set()

    def fetch(self, url):
        request = httpx.Request("POST", url, json=STREAM)
        with self.calling(), contextlib.closing(self.transport.handle_request(request)) as response:
            for chunk in response.iter_raw():
                self.take(chunk)

    async def fetch_async(self, url):
        with self.calling():
            request = httpx.Request("POST", url, json=STREAM)
            response = await self.transport.handle_async_request(request)
            async with contextlib.aclosing(response):
                async for chunk in response.aiter_raw():
                    self.take(chunk)

    def abort(self):
        self.was_aborted = self.transport.abort_all() == 1

    def wait_for_helpers(self, seconds):
        return all(is_done.wait(seconds) for is_done in self.helpers)

    def check(self, point):
        assert self.is_over.wait(10) and self.wait_for_helpers(10), point
        assert HEDGES_BODY.startswith(self.body) or self.story.first_body == self.body, point
        if self.was_aborted:
            assert isinstance(self.error, CallAborted), point
            assert self.chunks_since_abort <= 1, point  # One may have been on its way.
        else:  # The call had not begun, or was over.
            assert (self.error, self.body) == (None, HEDGES_BODY), point
        eventually(lambda: not self.transport._state.pool._holders)
        assert not self.transport.calls(), point


class Sweep:
    def __init__(self, story, serve):
        self.story, self.run, self.aborts = story, None, 0
        self._runs = {}
        self._url = serve(
            lambda peer: self._runs[peer.request.target].answer(peer), lifetime=600
        ).url

    def points(self, folders, transport_class=LivenessTransport):
        """Yields each point, with a new `run` and `url`. Afterwards it checks that run."""
        for point in every_point(folders):
            target = f"{CHAT}?{point.number}"  # An earlier run's request may arrive late.
            self.run = self._runs[target] = run = Run(self.story, transport_class)
            self.url = self._url + target
            yield point
            run.check(point)
            self.aborts += run.was_aborted
            if transport_class is LivenessTransport:
                run.transport.close()
        assert self.aborts > 20, "the aborts have missed the call"


@pytest.fixture(params=STORIES)
def sweep(request, serve, monkeypatch):
    sweep, help = Sweep(STORIES[request.param], serve), Body.help
    sweep.around_hedge = contextlib.nullcontext

    def watched_help(body):
        run = sweep.run
        if body._call is not run.call:  # An earlier run's helper, whose thread was slow to start.
            return help(body)
        run.helpers.append(is_done := threading.Event())
        try:
            with sweep.around_hedge():
                return help(body)
        finally:
            is_done.set()

    monkeypatch.setattr(Body, "help", watched_help)
    return sweep


folders = pytest.mark.parametrize(
    "folders", [RACE, pytest.param(EVERYWHERE, marks=pytest.mark.full)], ids=["race", "everywhere"]
)


@folders
def test_at_each_step_of_the_callers_thread(sweep, folders):
    def abort_and_let_the_hedge_run():
        sweep.run.abort()
        sweep.run.wait_for_helpers(A_MOMENT)

    for point in sweep.points(folders):
        with point.runs(abort_and_let_the_hedge_run):
            sweep.run.fetch(sweep.url)


@folders
def test_at_each_step_of_the_hedges_thread(sweep, folders):
    def abort_and_let_the_caller_run():
        sweep.run.abort()
        sweep.run.is_over.wait(A_MOMENT)

    for point in sweep.points(folders):
        sweep.around_hedge = lambda point=point: point.runs(abort_and_let_the_caller_run)
        sweep.run.fetch(sweep.url)


@folders
@pytest.mark.parametrize("stop_at", ["the winning chunk", "the caller's first chunk"])
def test_at_each_step_of_the_aborting_thread(sweep, folders, stop_at):
    def let_the_call_run():
        sweep.run.go_on.set()
        sweep.run.is_over.wait(2 * A_MOMENT)

    for point in sweep.points(folders):
        run = sweep.run
        run.stop_at = sweep.story.chunks_to_win - 1 if stop_at == "the winning chunk" else stop_at
        threading.Thread(target=run.fetch, args=[sweep.url], daemon=True).start()
        assert run.has_stopped.wait(10)
        if stop_at == "the winning chunk":
            eventually(lambda run=run: run.call.attempts[-1].held_bytes)
        with point.runs(let_the_call_run):
            run.abort()
        run.go_on.set()


@pytest.mark.full
@pytest.mark.parametrize("sweep", ["wins at its output"], indirect=True)
def test_at_each_step_of_an_event_loop(sweep):
    """Here the caller and the hedge are tasks, so one thread takes the steps of both."""

    async def sweep_all():
        for point in sweep.points(RACE, AsyncLivenessTransport):
            with point.runs(sweep.run.abort):
                await sweep.run.fetch_async(sweep.url)
            await sweep.run.transport.aclose()

    asyncio.run(sweep_all())
