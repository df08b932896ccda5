"""One call of the soak: what to send, and whether what came of it was right."""

import re
import time

import httpx
import httpx2

import httpx_liveness
from httpx_liveness import CallAborted, CallDeadlineExceeded, StreamStalled, find_error

from .script import DONE, GRACE, LIMIT, PING, STEADY_LIMIT, answer

# What the provider does, what we do to the call, and how often.
# To "leave" is to close the transport straight after.
SCENARIOS = {
    ("echo", None): 130,
    ("echo", "abort"): 12,
    ("echo", "close"): 6,
    ("echo", "cancel"): 6,
    ("echo-eof", "abort"): 4,
    ("echo-eof", "close"): 3,
    ("silent", "stall"): 3,
    ("pings", "stall"): 3,
    ("pings-once", "reconnect"): 3,
    ("drip", "ceiling"): 3,
    ("reset", None): 3,
    ("silent", "abort"): 3,
    ("drip", "abort"): 3,
    ("drip", "close"): 4,
    ("pings", "cancel"): 3,
    ("steady", None): 3,
    ("race-clear", None): 3,
    ("race-failure", None): 3,
    ("race-level", None): 3,  # Both attempts give their first output at the same instant.
    ("race-tie", None): 4,  # Both finish at the same instant.
    ("race-level", "close"): 1,
    ("race-tie", "abort"): 2,
    ("race-tie", "cancel"): 2,
    ("race-hung", "abort"): 1,
    ("race-hung", "cancel"): 1,
    ("race-hung", "stall"): 1,
    ("race-hung", "ceiling"): 1,
    ("done-now", None): 10,
    ("done-late", None): 8,
    ("done-pings", None): 3,
    ("done-content", None): 3,
    ("done-never", None): 3,
    ("done-reset", None): 3,
    ("done-late", "abort"): 2,
    ("done-late", "close"): 2,
    ("done-late", "cancel"): 2,
    ("done-late", "leave"): 1,
    ("done-never", "leave"): 1,
}
SETTINGS = {
    "stall": {"stall_timeout": LIMIT},
    "reconnect": {"first_progress_timeout": LIMIT, "reconnects": 1000},
    "ceiling": {"max_call_seconds": LIMIT},
    "steady": {"stall_timeout": STEADY_LIMIT, "first_progress_timeout": 60},
    "race": {"hedge_after": 0.005, "hedge_budget": 1},
}
ERRORS = {
    "stall": StreamStalled,
    "ceiling": CallDeadlineExceeded,
    "abort": CallAborted,
    "close": CallAborted,
}
REQUEST = b'{"model": "a-model", "stream": true}'
TAG = re.compile(rb"call (\d+) attempt (\d+)\.")


class Trial:
    """Its worker fills in what came of the call."""

    def __init__(self, number, work, action, rng, clock):
        """`clock` leaves out the time for which this process was kept waiting."""
        self.number, self.work, self.action = number, work, action
        self.family = work.partition("-")[0]
        is_model_call = self.family in ("race", "done") or (work != "drip" and rng.random() < 0.5)
        self.path = f"/{work}/{number}" + "/v1/chat/completions" * is_model_call
        self.delay = rng.random() ** 2 * (0.3 if self.family == "race" else 0.03)
        settings = {"max_call_seconds": 60} | SETTINGS.get(self.family, {})
        if self.family == "done":
            settings["drain_timeout"] = 60 if action == "leave" else rng.choice((LIMIT, 0.5))
        self.scope = httpx_liveness.scope(**settings | SETTINGS.get(action, {}))
        self.name, self.body, self.error, self.was_cancelled = "", b"", None, False
        self.started = time.monotonic()
        self.read_at = []
        self.clock, self.due = clock, clock() + self.delay + LIMIT + GRACE

    def __str__(self):
        return f"{self.path} ({self.action}): {self.error!r} after {self.body[-200:]!r}"

    def begin(self, response):
        self.name = response.headers["X-For"]
        self.read_at.append(time.monotonic())

    def take(self, chunk):
        """True to stop reading, as an SDK does at the last frame."""
        self.body += chunk
        self.read_at.append(time.monotonic())
        return self.family == "done" and self.body.endswith(DONE)

    def judge(self):
        """The counts that it adds to."""
        took = time.monotonic() - self.started
        content = self.body.replace(PING, b"")
        if self.action == "reconnect" and (first := TAG.search(content)):
            self.name = first[0].decode()  # The headers are those of an earlier attempt.
        frames = answer(self.work, self.name)
        is_whole = content == b"".join(frames)
        if self.work == "drip":
            frames = frames[1:2] * (len(content) // len(frames[1]) + 1)

        tags = set(TAG.findall(self.name.encode() + content))
        if any(int(number) != self.number for number, _ in tags):
            yield "bytes of another call"
        elif len(tags) > 1:
            yield "bytes of two attempts"
        elif not b"".join(frames).startswith(content):
            yield "wrong bytes"
        if ending := self._judge_ending(is_whole, took):
            yield ending
        if self.action not in (None, "reconnect") and self.clock() > self.due:
            yield "outlived their limit"

    def _may_have_waited(self):
        """A chunk reaches the transport at some time after we took the one before it."""
        times = [*self.read_at, time.monotonic()]
        gaps = (after - before for before, after in zip(times, times[2:], strict=False))
        return max(gaps, default=STEADY_LIMIT) >= STEADY_LIMIT

    def _judge_ending(self, is_whole, took):
        ours = find_error(self.error)
        if self.error is None:
            is_right = is_whole or self.was_cancelled
        elif self.work == "reset":
            is_right = isinstance(self.error, (httpx.TransportError, httpx2.TransportError))
            is_right = is_right and ours is None
        elif self.work == "steady" and isinstance(ours, StreamStalled):
            # After a long wait, only the provider knows whether there was anything to read.
            return "steady streams stalled" if self._may_have_waited() else "healthy calls killed"
        elif self.action in (None, "reconnect", "leave"):
            return "healthy calls killed"
        elif isinstance(self.error, (httpx.StreamClosed, httpx2.StreamClosed)):
            is_right = self.action == "close"  # Before its first read, which httpx refuses.
        else:
            is_early = self.action in SETTINGS and took < LIMIT
            is_right = isinstance(ours, ERRORS.get(self.action, ())) and not is_early
        if not is_right:
            return "wrong endings"
        return "steady streams finished" if self.work == "steady" else None
