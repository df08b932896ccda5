"""The call's core without sockets, threads or real time."""

from math import inf

from httpx_liveness._core import events, verdicts
from httpx_liveness._core.attempt import Attempt
from httpx_liveness._core.call import Call
from httpx_liveness._core.head import Head
from httpx_liveness._core.limits import Limits
from httpx_liveness._core.policy import hedge_or_reconnect, rescue
from httpx_liveness._core.race import new_race
from httpx_liveness._progress.bodies import SSE
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._progress.dialects import CHAT
from httpx_liveness._request.info import RequestInfo
from httpx_liveness._runtime import clock
from httpx_liveness._settings import check

# Failures, as `causes.explain` leaves them.
DROP = verdicts.FAILED._replace(cause="drop", outlook="transient")
NO_CONNECTION = DROP._replace(cause="connect", is_refusal=True)
TIMEOUT = DROP._replace(cause="timeout", timed_out_unanswered=True)
STALL = verdicts.stalled("host", "silence", "stall_timeout", 1)
TRUNCATION = verdicts.truncated("host", is_error=True)
OPEN_CIRCUIT = verdicts.circuit_open("host", 1, 1)
SERVER_ERROR = verdicts.provider_error("host", None)._replace(is_whole=True)
UNKNOWN_ERROR = SERVER_ERROR._replace(outlook="unknown")


def status(code, hint=None):
    outlook = "transient" if code == 429 or code >= 500 else "final"
    return verdicts.COMPLETED._replace(
        cause="status", outlook=outlook, status=code, hint=hint, is_refusal=code in (429, 503)
    )


NO_CREDIT = status(402)._replace(outlook="out_of_credit")


def make_policy(settings, **facts):
    """For a repeatable call to a remote model. `facts` are those that `policy.rescue` takes."""
    if "rescue_until" not in settings:
        return hedge_or_reconnect(check(settings), may_hedge=True)
    usual = {"is_local": False, "has_spare_setting": False, "has_somewhere_better": False}
    return rescue(check(settings), **{**usual, **facts})


def make_info(origin="https://a.example", model="m", **facts):
    facts = {"dialect": CHAT, "is_model_call": True, "wants_stream": True, **facts}
    return RequestInfo("POST", origin, origin[8:], "/v1/chat/completions", model, **facts)


def make_attempt(origin="https://a.example", model="m", probes=None, is_hedge=False):
    return Attempt(make_info(origin, model), FakeWire(), probes, is_hedge=is_hedge)


def make_call(listener=lambda *event: None, attempt=None, previous=None, **settings):
    attempt = attempt or make_attempt()
    call = Call(attempt, Limits(settings, attempt.info), listener, previous=previous)
    call.emit("call_started")
    return call


def make_held_call(listener=lambda *event: None, attempt=None, **settings):
    """A call in a rescue, whose first attempt is running. Nothing carries out its effects."""
    attempt, settings = attempt or make_attempt(), {"rescue_until": "end", **settings}
    race = new_race(make_policy(settings), 0.0, inf, may_have_spare=False, earlier=None)
    call = Call(attempt, Limits(settings, attempt.info), listener, race=race)
    call.tell(events.Started())
    call.tell(events.TurnGiven(attempt, "first", is_hedge=False))
    return call


def send(attempt):
    attempt.send_started()
    attempt.request_sent()


def receive_headers(attempt):
    attempt.headers_arrived(Head(200, SSE, None, True), BodyProgress(SSE, [], dialect=CHAT))


class FakeWire:
    """Stands for the lease and its wire."""

    is_http2 = False
    unblocked_at = -1.0

    def __init__(self):
        self.wire = self
        self.heard_at = 0.0
        self.bytes_read = 0
        self.releases = set()
        """Whether each was for reuse."""

    def release(self, *, reuse=False, reset=False):
        self.releases.add(reuse)

    def take_free_slot(self, give_up=None):
        return True

    def keep_slot(self):
        pass

    def starved_at(self, wake):
        return clock.awake()

    def tcp_info(self):
        return None
