"""`demo`: a stock client and a guarded one against the same faults, on loopback."""

from __future__ import annotations

import json
import logging
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from .. import Event, LivenessError, LivenessTransport
from ..testing import ANSWER, Fault, FaultyProvider, RateLimit

_LIMIT = 1.0
_CEILING = 3.0
_HANG_UP_AFTER = 4.0
_BATCH = 60
_RATE = 20
_FAULTS = {
    "silence": "silence",
    "comment pings": "comment_pings",
    "ping events": "ping_events",
    "empty deltas": "empty_deltas",
    "endless token drip": "endless_drip",
    "padded JSON": "padded_json",
    "looping model": "looping",
    "truncated answer": "truncated",
    "slow start": "slow_start",
    "slow but healthy": "slow",
}
_MORE_SETTINGS: dict[str, dict[str, Any]] = {
    "looping": {"repeat_limit": 50},
    "slow_start": {"first_progress_timeout": _CEILING},
}
_STORIES: dict[str, tuple[list[str | Fault], dict[str, Any]]] = {
    'With rescue_until="end", a call that is cut in mid-answer arrives whole': (
        [Fault("drop", "text"), "healthy"],
        {"rescue_until": "end"},
    ),
    "A hedge rescues a hung call, and no limit has to end it": (
        ["empty_deltas", "healthy"],
        {"hedge_after": 0.5},
    ),
    "A heartbeat says what a waiting call is doing": (
        ["comment_pings"],
        {"stall_timeout": 1.2, "heartbeat_interval": 0.5},
    ),
    "Probes find that a silent provider is unreachable": (
        ["unreachable"],
        {"probe_interval": 0.5, "probe_timeout": 0.3},
    ),
    "A reconnect saves a call that got only pings": (
        ["comment_pings", "healthy"],
        {"stall_timeout": _LIMIT, "reconnects": 1},
    ),
}


def _call(
    behaviours: list[str | Fault], transport: httpx.HTTPTransport, timeout: float | None
) -> str:
    """What happened to one streaming call."""
    provider = FaultyProvider(behaviours, interval=0.2, lifetime=_HANG_UP_AFTER)
    with provider, httpx.Client(transport=transport, timeout=timeout) as client:
        started = time.monotonic()
        try:
            url = f"{provider.url}/v1/chat/completions"
            body = client.post(url, json={"model": "demo", "stream": True}).text
            result = "whole answer" if _answer(body) == ANSWER else "HALF AN ANSWER"
        except httpx.HTTPError as error:
            gave_up = provider.stopped.is_set() and not isinstance(error, LivenessError)
            result = "STILL HUNG" if gave_up else type(error).__name__
        return f"{result} after {time.monotonic() - started:.1f} s"


def _batch(transport: httpx.HTTPTransport) -> str:
    """What happened to calls that all began at once, against a rate limit."""
    provider = FaultyProvider(limit=RateLimit(requests=_RATE, per=1))
    with provider, httpx.Client(transport=transport, timeout=None) as client:

        def is_answered(number: int) -> bool:
            url = f"{provider.url}/v1/chat/completions"
            return client.post(url, json={"model": "demo"}).is_success

        started = time.monotonic()
        with ThreadPoolExecutor(_BATCH) as pool:
            answered = sum(pool.map(is_answered, range(_BATCH)))
        return f"{answered} of {_BATCH} answered after {time.monotonic() - started:.1f} s"


def _answer(body: str) -> str:
    frames = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
    return "".join(frame["choices"][0]["delta"].get("content", "") for frame in frames)


def _story(behaviours: list[str | Fault], arguments: dict[str, Any]) -> list[str]:
    events: list[Event] = []
    result = _call(behaviours, LivenessTransport(on_event=events.append, **arguments), None)
    lines = [
        f"{event.call.elapsed_seconds:4.1f} s  {event.type}: {remark}"
        for event in events
        if (remark := _remark(event))
    ]
    return [*lines, f"=> {result}"]


def _remark(event: Event) -> str | None:
    """None for an event that adds nothing to a story."""
    call = event.call
    if event.type == "call_waiting":
        times = f"idle {call.idle_seconds:.1f} s, last byte {call.silent_seconds:.1f} s ago"
        return f"{call.phase}, {times}"
    if event.type == "call_hedged":
        return "no output yet, so a second attempt joins the first"
    if event.type == "call_finished" and call.hedge_won:
        return "the second attempt answered, and the first was cut"
    if event.type == "call_finished" and call.rescued_from:
        return f"{call.requests_sent} requests were sent, and the program saw only the last"
    return event.detail if event.type in ("probe_finished", "call_reconnected") else None


def run() -> int:
    logging.getLogger("httpx_liveness").setLevel(logging.ERROR)  # The table says it all.
    print(f"Each provider misbehaves for {_HANG_UP_AFTER:g} s, and then hangs up.\n", flush=True)
    direct: dict[str, Any] = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    limits: dict[str, Any] = {"stall_timeout": _LIMIT, "max_call_seconds": _CEILING}

    def guard(behaviour: str) -> LivenessTransport:
        return LivenessTransport(**direct, **limits, **_MORE_SETTINGS.get(behaviour, {}))

    with ThreadPoolExecutor(2 * len(_FAULTS) + len(_STORIES)) as pool:
        rows = {
            title: (
                pool.submit(_call, [name], httpx.HTTPTransport(**direct), _LIMIT),
                pool.submit(_call, [name], guard(name), None),
            )
            for title, name in _FAULTS.items()
        }
        stories = {
            title: pool.submit(_story, behaviours, direct | arguments)
            for title, (behaviours, arguments) in _STORIES.items()
        }
        guarded = f"stall_timeout={_LIMIT:g}, max_call_seconds={_CEILING:g}"
        print(f"{'':20}{'stock httpx':29}httpx_liveness")
        print(f"{'provider':20}{f'timeout={_LIMIT:g}':29}{guarded}")
        print(f"{'-' * 18}  {'-' * 27}  {'-' * len(guarded)}")
        for title, (stock, ours) in rows.items():
            more = _MORE_SETTINGS.get(_FAULTS[title], {})
            notes = "".join(f", with {name}={value}" for name, value in more.items())
            print(f"{title:20}{stock.result():29}{ours.result()}{notes}")
        for title, story in stories.items():
            print(f"\n{title}:", *story.result(), sep="\n  ")
    print(f"\nA batch of {_BATCH} calls at once meets a limit of {_RATE} a second:", flush=True)
    print("  stock httpx:       ", _batch(httpx.HTTPTransport(**direct)))
    print('  rescue_until="end":', _batch(LivenessTransport(**direct, rescue_until="end")))
    return 0
