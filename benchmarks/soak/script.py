"""What the soak and its provider agree on. Each frame names the call and attempt that it is for."""

import json
import re

LIMIT = 0.05
"""For the calls that are meant to reach a limit."""
STEADY_LIMIT = 0.25
"""The stall limit of the healthy streams that outlast it."""
GRACE = 5.0
"""How late anything may be on a loaded machine."""

RATE = 15
"""The requests a second that the provider serves of the `limited` family."""
MOST_REFUSALS = 3
"""After so many it serves a call regardless, so that chance cannot keep one waiting for long."""

PING = b": ping\n\n"
DONE = b"data: [DONE]\n\n"
TAG = re.compile(rb"call (\d+) attempt (\d+)\.")

FAULTY = ("plain", "rescue", "spent", "stateful")
"""The families of work, such as `rescue-half`, whose manner says how an attempt fails.

A `plain` call has default settings, and the others have `rescue_until`. Only in `rescue` does a
later attempt succeed. A `stateful` request leaves something behind, so it is sent only once.
"""


def tag(number, attempt):
    return f"call {number} attempt {attempt}."


def frame(name, delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    data = {"id": name, "object": "chat.completion.chunk", "choices": [choice]}
    return b"data: %b\n\n" % json.dumps(data).encode()


def error_frame(name):
    error = {"type": "server_error", "message": name}
    return b"data: %b\n\n" % json.dumps({"error": error}).encode()


def release_point(number):
    return ("end", "text", "end", "output")[number % 4]


def allowance(work, number):
    """The most requests that a call may send. None if it is as many as it takes."""
    if work.startswith("spent"):
        return 3 if number % 3 == 0 else 2
    return {"hold-brief": 1, "backoff-brief": 2, "backoff-long": 1}.get(work)


def failure(work, name):
    """How the attempt of this name fails. None if it does not."""
    family, _, manner = work.partition("-")
    if family not in FAULTY:
        return None
    number, attempt = map(int, TAG.match(name.encode()).groups())
    failures = 2 if number % 7 == 0 else 1
    return None if family == "rescue" and attempt >= failures else manner


def answer(work, name):
    """A model's answer. The first frame only opens it, and the second is the first output."""
    words = range(30 if work == "steady" else 2)
    return [
        frame(name, {"role": "assistant", "content": ""}),
        *(frame(name, {"content": f" word{word}"}) for word in words),
        frame(name, {}, "stop"),
        DONE,
    ]


def failed_answer(work, number, name):
    """All that an attempt sends if it fails. It gets as far as it can while it is still held."""
    family, _, manner = work.partition("-")
    is_held_to_output = family in ("rescue", "spent") and release_point(number) != "end"
    start = answer(work, name)[: 1 if is_held_to_output else 2]
    return {
        "busy": [error_frame(name)],
        "error": [*start, error_frame(name)],
        "finish": [*start, frame(name, {}, "error"), DONE],
    }.get(manner, start)
