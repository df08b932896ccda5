"""One call of the soak: what to send, and whether what came of it was right."""

import json
import time

import httpx
import httpx2

import httpx_liveness
from httpx_liveness import (
    CallAborted,
    CallDeadlineExceeded,
    StreamStalled,
    StreamTruncated,
    find_error,
)

from . import script
from .script import DONE, GRACE, LIMIT, PING, STEADY_LIMIT, TAG, answer, error_frame

# How an attempt fails: a reset, a clean end halfway, silence and then a reset, a 503, and behind a
# 200 an error frame or a finish that means an error.
MANNERS = ("reset", "half", "silence", "busy", "error", "finish")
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
    **{(f"plain-{manner}", None): 3 for manner in ("half", "error", "finish")},
    **{(f"rescue-{manner}", None): 2 for manner in MANNERS},
    **{(f"spent-{manner}", None): 1 for manner in MANNERS},
    **{(f"stateful-{manner}", None): 1 for manner in MANNERS},
    **{
        (work, action): 1
        for work in ("rescue-half", "rescue-silence", "hold-long", "backoff-long")
        for action in ("abort", "cancel")
    },
    ("rescue-half", "close"): 1,
    ("hold-long", "ceiling"): 1,
}
BATCH = {
    ("limited-hint", None): 12,
    ("limited-bare", None): 1,
    ("limited-hint", "abort"): 4,
    ("limited-hint", "cancel"): 4,
    ("limited-bare", "abort"): 1,
    ("limited-bare", "cancel"): 1,
}
"""The calls of the workers that keep a queue full."""
SETTINGS = {
    "stall": {"stall_timeout": LIMIT},
    "reconnect": {"first_progress_timeout": LIMIT, "reconnects": 1000},
    "ceiling": {"max_call_seconds": LIMIT},
    "steady": {"stall_timeout": STEADY_LIMIT, "first_progress_timeout": 60},
    "race": {"hedge_after": 0.005, "hedge_budget": 1},
    "hold": {"rescue_until": "end"},
    "backoff": {"rescue_until": "end"},
    # Refusals must use up no attempt. The ceiling is there to find a call whose turn never comes.
    "limited": {"rescue_until": "end", "max_attempts": 2, "max_call_seconds": 5 * GRACE},
}
ERRORS = {
    "stall": StreamStalled,
    "ceiling": CallDeadlineExceeded,
    "abort": CallAborted,
    "close": CallAborted,
}
OUTCOMES = {
    "echo": "completed",
    "limited-hint": "completed",
    "limited-bare": "completed",
    "plain-half": "truncated",
    "plain-error": "provider_error",
    "plain-finish": "provider_error",
    **{f"rescue-{manner}": "completed" for manner in MANNERS},
}
"""What `call_finished` must say of a call that nobody interferes with."""
LONGEST_DELAYS = {"race": 0.3, "rescue": 0.3, "hold": 0.8, "backoff": 1.5, "limited": 0.8}
"""How long after a call's start we may interfere with it, for the calls that take a while."""
STATE = ({"background": True}, {"conversation": "c"}, {"tools": [{"type": "of_a_new_kind"}]})
MAYBE_MODEL_CALLS = ("echo", "silent", "pings", "reset", "steady")
TRANSPORT_ERRORS = (httpx.TransportError, httpx2.TransportError)


def rescue_settings(work, number, rng):
    """With no outage to wait out, each failure counts against the allowance."""
    is_hedged = work.endswith("silence") or rng.random() < 0.3
    return {
        "rescue_until": script.release_point(number),
        "max_attempts": script.allowance(work, number) or 1000,
        "outage_seconds": 0,
        "hedge_after": 0.02 if is_hedged else 0,
        "hedge_budget": 1,
    }


class Trial:
    """Its worker fills in what came of the call."""

    def __init__(self, number, work, action, rng, clock):
        """`clock` leaves out the time for which this process was kept waiting."""
        self.number, self.work, self.action = number, work, action
        self.family = work.partition("-")[0]
        is_model_call = rng.random() < 0.5 if self.family in MAYBE_MODEL_CALLS else work != "drip"
        self.path = f"/{work}/{number}" + "/v1/chat/completions" * is_model_call
        state = rng.choice(STATE) if self.family == "stateful" else {}
        # Each model has a queue, and one work's long hints must not hold up the others' calls.
        model = work if self.family == "backoff" else self.family
        self.request = json.dumps({"model": model, "stream": True, **state}).encode()
        # A forked child keeps off TLS, and must meet its parent's queue, which is one origin's.
        self.scheme = "http" if self.family == "limited" else "https"
        self.delay = rng.random() ** 2 * LONGEST_DELAYS.get(self.family, 0.03)
        # SDKs close a response at its last frame, or at an error.
        self.stops_early = self.family == "done" or (self.family == "plain" and rng.random() < 0.5)
        settings = {"max_call_seconds": 60, "label": f"{work} {action or ''}".strip()}
        settings |= SETTINGS.get(self.family, {})
        if self.family in ("rescue", "spent", "stateful"):
            settings |= rescue_settings(work, number, rng)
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
        if self.action == "close":  # Only now is there a response to close, after any back-offs.
            self.due = self.clock() + self.delay + GRACE

    def take(self, chunk):
        """True to stop reading."""
        self.body += chunk
        self.read_at.append(time.monotonic())
        return self.stops_early and self.body.endswith((DONE, error_frame(self.name)))

    def judge(self):
        """The counts that it adds to."""
        took = time.monotonic() - self.started
        content = self.body.replace(PING, b"")
        failure = self.name and script.failure(self.work, self.name)
        frames = answer(self.work, self.name)
        if failure:
            frames = script.failed_answer(self.work, self.number, self.name)
        elif self.work == "race-failure" and content.endswith(error_frame(self.name)):
            # A first attempt's error waits only one hedge delay for the hedge's output.
            frames = [*frames[: content.count(b"data:") - 1], error_frame(self.name)]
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
        if ending := self._judge_ending(failure, is_whole, took):
            yield ending
        if self.action not in (None, "reconnect") and self.clock() > self.due:
            yield "outlived their limit"

    def _may_have_waited(self):
        """A chunk reaches the transport at some time after we took the one before it."""
        times = [*self.read_at, time.monotonic()]
        gaps = (after - before for before, after in zip(times, times[2:], strict=False))
        return max(gaps, default=STEADY_LIMIT) >= STEADY_LIMIT

    def _judge_ending(self, failure, is_whole, took):
        """`is_whole` says that all came that the provider sent, even if that was a failure."""
        ours, manner = find_error(self.error), self.work.rpartition("-")[2]
        if self.was_cancelled:
            return None
        if self.family == "limited" and isinstance(ours, CallDeadlineExceeded):
            return "calls that never ended"
        if self.family == "rescue" and (failure or (self.error and not self.action)):
            return None if isinstance(ours, CallAborted) and self.action else "rescues missed"
        is_truncated = manner in ("half", "finish")  # SDKs would pass over either.
        if self.error is None:
            is_cut_short = failure and (is_truncated or manner in ("reset", "silence"))
            if is_cut_short or not is_whole:
                return "half answers that ended cleanly"
            is_right = True
        elif self.family in ("reset", "plain", "spent", "stateful"):
            if manner in ("reset", "silence"):
                is_right = isinstance(self.error, TRANSPORT_ERRORS) and ours is None
            else:
                is_right = is_truncated and isinstance(ours, StreamTruncated)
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
