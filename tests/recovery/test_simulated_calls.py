"""The real loop, with random attempts and settings, in simulated time and with no socket."""

import types
from math import inf
from typing import NamedTuple
from unittest import mock

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bodies import DONE, SSE, data
from support.clients import CHAT, STREAM, eventually
from support.core import FakeWire

from httpx_liveness import LivenessTransport
from httpx_liveness._core import verdicts
from httpx_liveness._core.call import Call
from httpx_liveness._policy import memory
from httpx_liveness._runtime import clock
from httpx_liveness._transport import exchange as exchange_module
from httpx_liveness._transport import history, requests
from httpx_liveness._transport.exchange import Exchange
from httpx_liveness._transport.requests import Reply
from httpx_liveness._transport.sync import Body
from httpx_liveness._watchdog.supervisor import supervisor


class Fate(NamedTuple):
    """What the provider does with one request. Before each part, it pauses."""

    status: int | None
    parts: list
    then: str
    pause: float = 1.0


def frame(part, number):
    """Each bears its attempt's number."""
    if part in ("ping", "done"):
        return b": %d\n\n" % number if part == "ping" else DONE
    if part == "error":
        return data({"id": number, "error": {"type": "server_error"}})
    name, _, text = part.partition(" ")
    return data({"id": number, "choices": [{"index": 0, "delta": {name: text}}]})


ANSWER = ["role assistant", "ping", "reasoning_content Hm", "content A", "content B", "done"]
HEALTHY = Fate(200, ANSWER, "end")
PAUSES = st.sampled_from([0.1, 1.0, 4.0, 12.0])
FATES = st.one_of(
    st.builds(Fate, st.just(200), st.just(ANSWER), st.just("end"), PAUSES),
    st.builds(Fate, st.none(), st.just([]), st.sampled_from(["drop", "hang"]), PAUSES),
    st.builds(
        Fate, st.sampled_from([400, 401, 500, 503]), st.just(["ping"]), st.just("end"), PAUSES
    ),
    st.builds(
        lambda cut, error, then, pause: Fate(200, ANSWER[:cut] + ["error"] * error, then, pause),
        *(st.integers(0, 5), st.booleans(), st.sampled_from(["end", "drop", "hang"]), PAUSES),
    ),
)
SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "rescue_until": st.sampled_from(["output", "text", "end"]),
        "reconnects": st.integers(0, 2),
        "hedge_after": st.sampled_from([0, 2, 9, "auto"]),
        "max_attempts": st.integers(3, 6),
        "hold_seconds": st.just(10),
    },
)


class World:
    """The provider, the supervisor and the shell in one. Each reader is a generator of pauses."""

    def __init__(self, fates, abort_at=inf, **settings):
        self.fates, self.abort_at = fates, abort_at
        self.settings = {"stall_timeout": 30, "outage_seconds": 0, "hedge_budget": 1, **settings}
        self.now, self.sent, self.events, self.most_at_once = 0.0, 0, [], 0
        self.readers, self.is_woken = {}, False
        self.body, self.status, self.error = b"", None, None

    def run(self):
        listed = types.SimpleNamespace(add=self.list_call, ring=lambda *_: None, remove=id)
        with (
            mock.patch.multiple(clock, awake=lambda: self.now, with_sleep=lambda: self.now),
            mock.patch.multiple(memory, pace=type(memory.pace)(), outages=memory.Outages()),
            mock.patch.object(exchange_module, "supervisor", listed),
            mock.patch.object(requests, "Lease", lambda *_, **__: FakeWire()),
            mock.patch.object(history._random, "random", lambda: 0.5),
        ):
            TRANSPORT._state.reporter.report = lambda kind, *_: self.events.append(kind)
            extensions = {"liveness": self.settings}
            request = httpx.Request("POST", URL, json=STREAM, extensions=extensions)
            self.exchange = Exchange(TRANSPORT._state, request, self)
            self.call = self.exchange.call
            self.own()
        return self

    def list_call(self, monitor, *_):
        self.monitor = monitor
        monitor.attempt_began()
        return True

    def own(self):
        self.exchange.start()
        for step in self.exchange.steps(self):
            if isinstance(step, Reply):
                self.readers[step] = [self.now, self.read_ahead(step)]
                self.advance(lambda step=step: step not in self.readers)
            else:
                self.is_woken = False
                self.advance(lambda: self.is_woken, self.now + step + 1e-9)
        try:
            response = self.exchange.respond(Body)
            self.status = response.status_code
            for chunk in response.stream:
                self.body += chunk
        except httpx.RequestError as error:
            self.error = type(error).__name__
        self.advance(lambda: not self.readers)

    def advance(self, is_done, until=inf):
        while not is_done() and self.now < until:
            self.most_at_once = max(self.most_at_once, len(self.call.live_attempts))
            due = {
                reply: -inf if reply.attempt.verdict else at
                for reply, (at, _) in self.readers.items()
            }
            look = inf if self.call.verdict else self.monitor.due
            self.now = max(self.now, min(*due.values(), look, until, self.abort_at))
            assert self.now < 5000, "the call never ends"
            if self.abort_at <= self.now:
                self.abort_at = inf
                self.call.abort(None)
            elif reply := next((reply for reply, at in due.items() if at <= self.now), None):
                if (pause := next(self.readers[reply][1], None)) is None:
                    del self.readers[reply]
                else:
                    self.readers[reply][0] = self.now + pause
            elif look <= self.now:
                first = self.monitor.look(self.now, self.now)
                self.monitor.look_by(max(first, self.now + 1e-6))

    def wake_owner(self):
        self.is_woken = True

    def launch(self, context, start):
        if reply := start():
            self.readers[reply] = [self.now, self.read_ahead(reply)]
        return True

    def play(self, attempt, fate, number):
        """Pauses and chunks, as a socket would give them."""
        for part in fate.parts:
            yield fate.pause
            if attempt.verdict:
                raise httpx.ReadError("cut")
            yield frame(part, number)
        yield inf if fate.then == "hang" else fate.pause
        if attempt.verdict or fate.then != "end":
            raise httpx.ReadError("dropped")

    def read_ahead(self, reply):
        exchange, attempt, number = self.exchange, reply.attempt, self.sent
        fate = self.fates[number] if number < len(self.fates) else HEALTHY
        script = self.play(attempt, fate, number)
        try:
            exchange.outgoing(reply, None)
            self.sent += 1
            attempt.send_started(), attempt.request_sent()
            if fate.status is None:
                yield from script
            reply.stream, reply.chunks = httpx.ByteStream(b""), self.in_the_body(attempt, script)
            head = {"headers": {"content-type": SSE}, "stream": reply.stream}
            exchange.accept(reply, httpx.Response(fate.status, **head))
            while exchange.must_hold(reply):
                if (pause := next(script, None)) is not None:
                    yield pause
                if (chunk := next(script, None)) is None:
                    exchange.end(reply)
                else:
                    reply.hold(chunk)
        except Exception as error:
            exchange.end(reply, error)
        exchange.report(reply)

    def in_the_body(self, attempt, script):
        for step in script:
            if isinstance(step, bytes):
                yield step
            else:
                self.advance(lambda: attempt.verdict, self.now + step)

    @property
    def result(self):
        return self.sent, self.status, self.body, self.error, self.call.verdict.outcome


URL = "https://provider.test" + CHAT
TRANSPORT = LivenessTransport(verify=False, trust_env=False, probe_interval=0)


@pytest.fixture(autouse=True)
def no_real_supervisor():
    """The clocks are the whole process's, so the real supervisor must not be reading them."""
    eventually(lambda: not supervisor.thread.is_running)


@settings(max_examples=400)
@given(st.lists(FATES, max_size=6), SETTINGS, st.sampled_from([inf, inf, inf, 3, 14, 33]))
def test_the_caller_gets_one_attempt_and_the_call_ends_once(fates, chosen, abort_at):
    world = World(fates, abort_at, **chosen).run()
    sent = [*fates, *[HEALTHY] * world.sent][: world.sent]
    bodies = [b"".join(frame(part, n) for part in fate.parts) for n, fate in enumerate(sent)]
    assert any(body.startswith(world.body) for body in bodies)
    if world.error is None:
        assert (world.status, world.body) in zip(
            (fate.status for fate in sent), bodies, strict=True
        )
        assert world.status != 200 or world.body.endswith(DONE) or b"error" in world.body

    is_rescue = "rescue_until" in chosen
    allowance = (
        5 if is_rescue else 1 + chosen.get("reconnects", 0) + bool(chosen.get("hedge_after"))
    )
    assert world.sent <= (chosen.get("max_attempts", 5) if is_rescue else allowance)
    assert world.most_at_once <= (1 if chosen.get("hedge_after") == 0 else 2)
    assert world.events.count("call_finished") == 1
    assert all(attempt.lease.releases for attempt in world.call.attempts)


@given(st.lists(FATES, max_size=4), SETTINGS)
def test_a_hedge_that_never_falls_due_changes_nothing(fates, chosen):
    def result(hedge_after):
        return World(fates, **{**chosen, "hedge_after": hedge_after}).run().result

    assert result(1000) == result(0)


def test_a_long_pause_costs_one_request_and_the_first_attempt_still_answers():
    class Pausing(World):
        def play(self, attempt, fate, number):
            for step in super().play(attempt, fate, number):
                is_after_a = getattr(attempt, "is_after_a", False)
                attempt.is_after_a = step == frame("content A", number)
                yield 150 if is_after_a else step

    world = Pausing([], rescue_until="end", hedge_after=5, stall_timeout=600).run()
    assert world.result == (2, 200, b"".join(frame(p, 0) for p in ANSWER), None, "completed")
    assert world.call.status().rescued_from is None


def test_a_hedge_in_mid_answer_wins_only_by_reaching_the_release_point():
    world = World([Fate(200, ANSWER[:4], "hang")], rescue_until="end", hedge_after=5).run()
    status = world.call.status()
    assert world.body == b"".join(frame(part, 1) for part in ANSWER)
    assert (status.rescued_from, status.hedge_won, status.requests_sent) == ("slow", True, 2)
    assert status.elapsed_seconds == pytest.approx(4 + 5 + 7, abs=0.1)


def test_new_output_from_the_older_cuts_a_younger_that_would_finish_first():
    fates = [Fate(200, ANSWER, "end", pause=4), Fate(200, ANSWER, "end", pause=0.5)]

    class Late(World):
        def launch(self, context, start):
            has_output = self.call.attempt.progress.first_output
            return super().launch(context, start) if has_output else False

    world = Late(fates, rescue_until="end", hedge_after=2, max_attempts=3).run()
    assert (world.sent, world.body) == (2, b"".join(frame(part, 0) for part in ANSWER))


def test_silent_hedges_replace_each_other_ever_more_slowly_and_leave_one_resend():
    world = World([Fate(None, [], "hang")] * 4, rescue_until="end", hedge_after=2).run()
    began = [attempt.began for attempt in world.call.attempts]
    assert began == pytest.approx([0, 2, 2 + 6, 8 + 18, 26 + 30], abs=0.1)
    assert world.call.status().rescued_from == "stalled"


def test_a_gateway_that_always_cuts_at_the_same_time_gets_two_requests(caplog):
    cut = Fate(200, ANSWER[:4], "drop", pause=20)
    world = World([cut] * 9, rescue_until="end", hedge_after=0, stall_timeout=600).run()
    assert (world.sent, world.error) == (2, "ReadError")
    assert "cut after 100 s, which looks like a fixed limit" in caplog.text


def test_an_outage_is_waited_out_with_few_requests():
    down = Fate(503, [], "end", pause=0.1)
    assert World([down] * 11, rescue_until="end", outage_seconds=120).run().status == 200
    world = World([down] * 99, rescue_until="end", outage_seconds=120).run()
    assert world.status == 503 and 120 < world.now < 200 and world.sent < 22


def test_an_error_whose_body_is_still_open_is_not_hedged():
    world = World([Fate(503, [], "hang")], rescue_until="end", hedge_after=5).run()
    assert [attempt.is_hedge for attempt in world.call.attempts] == [False, False]
    assert world.call.status().rescued_from == "http_503"


def test_a_whole_response_does_not_wait_for_a_hedge_that_is_still_connecting():
    class Unreachable(World):
        def read_ahead(self, reply):
            attempt = reply.attempt
            if attempt.is_hedge:
                attempt.connect_started()
            else:
                attempt.send_started(), attempt.request_sent()
            yield inf if attempt.is_hedge else 3
            yield from super().read_ahead(reply)

    world = Unreachable([Fate(503, [], "end")], hedge_after=2).run()
    assert (world.status, len(world.call.attempts)) == (503, 2) and world.now < 7


def test_without_require_complete_an_answer_with_no_ending_can_win():
    fates = [Fate(200, ANSWER[:4], "hang"), Fate(200, ANSWER[:5], "end")]
    world = World(fates, rescue_until="end", hedge_after=5, require_complete=False).run()
    assert world.body == b"".join(frame(part, 1) for part in ANSWER[:5]) and world.now < 20


def test_a_clean_end_that_comes_just_before_the_commit_is_kept():
    def drained_first(call, attempt, *arguments):
        call.end_attempt(attempt, verdicts.DRAINED)
        return commit(call, attempt, *arguments)

    commit = Call.commit
    with mock.patch.object(Call, "commit", drained_first):
        world = World([], rescue_until="end").run()
    assert world.result == (1, 200, b"".join(frame(p, 0) for p in ANSWER), None, "completed")
