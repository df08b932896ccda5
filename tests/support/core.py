"""The call's core without sockets, threads or real time."""

from httpx_liveness import _clock
from httpx_liveness._limits import Limits
from httpx_liveness._progress.bodies import SSE
from httpx_liveness._progress.dialects import CHAT
from httpx_liveness._progress.meter import Meter
from httpx_liveness._supervision.attempt import Attempt, Head, Subject
from httpx_liveness._supervision.call import Call


def make_attempt(origin="https://a.example", model="m", probes=None):
    subject = Subject("POST", origin, origin[8:], "/v1/chat/completions", model)
    return Attempt(subject, FakeWire(), probes)


def make_call(listener=lambda *event: None, attempt=None, previous=None, **settings):
    call = Call(attempt or make_attempt(), Limits(settings), listener, previous=previous)
    call.start()
    return call


def send(attempt):
    attempt.send_started()
    attempt.request_sent()


def receive_headers(attempt):
    attempt.headers_arrived(Head(200, SSE, None, True), Meter(SSE, [], dialect=CHAT))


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

    def starved_at(self, wake):
        return _clock.awake()

    def tcp_info(self):
        return None
