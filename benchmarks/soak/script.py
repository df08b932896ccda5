"""What the soak and its provider agree on. Each frame names the call and attempt that it is for."""

import json

LIMIT = 0.05
"""For the calls that are meant to reach a limit."""
STEADY_LIMIT = 0.25
"""The stall limit of the healthy streams that outlast it."""
GRACE = 5.0
"""How late anything may be on a loaded machine."""

PING = b": ping\n\n"
DONE = b"data: [DONE]\n\n"


def tag(number, attempt):
    return f"call {number} attempt {attempt}."


def frame(name, delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    data = {"id": name, "object": "chat.completion.chunk", "choices": [choice]}
    return b"data: %b\n\n" % json.dumps(data).encode()


def answer(work, name):
    """A model's answer. The first frame only opens it, and the second is the first output."""
    words = range(30 if work == "steady" else 2)
    return [
        frame(name, {"role": "assistant", "content": ""}),
        *(frame(name, {"content": f" word{word}"}) for word in words),
        frame(name, {}, "stop"),
        DONE,
    ]
