"""The call's core without sockets, threads or real time."""

from httpx_liveness._limits import Limits
from httpx_liveness._progress.meter import SSE, Meter
from httpx_liveness._supervision.call import Call, Subject


def make_call(listener=lambda *event: None, origin="https://a.example", model="m", **settings):
    subject = Subject("POST", origin, origin[8:], "/v1/chat/completions", model)
    return Call(subject, Limits(settings), listener)


def receive_headers(call):
    call.headers_arrived(200, Meter(SSE, [], call.subject.path), announce_sse=True)


class FakeWire:
    """Stands for the lease, its pool and its wire."""

    is_http2 = False
    unblocked_at = -1.0

    def __init__(self, clock):
        self.pool = self.wire = self
        self._clock = clock
        self.heard_at = 0.0
        self.bytes_read = 0
        self.released = False
        self.reused = False

    def release(self, lease, *, reuse=False, reset=False):
        if not self.released:
            self.released, self.reused = True, reuse

    def starved_at(self, wake):
        return self._clock()

    def tcp_info(self):
        return None
