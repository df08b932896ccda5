"""The call's core without sockets, threads or real time."""

from httpx_liveness._core.attempt import Attempt, Head
from httpx_liveness._core.call import Call
from httpx_liveness._core.limits import Limits
from httpx_liveness._progress.bodies import SSE
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._progress.dialects import CHAT
from httpx_liveness._request.info import RequestInfo
from httpx_liveness._runtime import clock


def make_attempt(origin="https://a.example", model="m", probes=None):
    subject = RequestInfo("POST", origin, origin[8:], "/v1/chat/completions", model)
    return Attempt(subject, FakeWire(), probes)


def make_call(listener=lambda *event: None, attempt=None, previous=None, **settings):
    call = Call(attempt or make_attempt(), Limits(settings), listener, previous=previous)
    call.start()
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

    def starved_at(self, wake):
        return clock.awake()

    def tcp_info(self):
        return None
