"""Events as log lines. They name the origin only, since a path can hold a token."""

from __future__ import annotations

import contextlib
import logging

from .._queue.standing import Standing
from .._status import Event, EventType
from .._text import counted, printable, seconds
from .tally import origin_of, spare_of

logger = logging.getLogger("httpx_liveness")


def _level(kind: EventType, detail: str | None) -> int:
    if kind in ("call_reconnected", "limit_exceeded") or (kind == "call_finished" and detail):
        return logging.WARNING
    if kind in ("call_waiting", "call_progressing", "probe_finished", "call_hedged"):
        return logging.INFO
    return logging.DEBUG


def _is_routine_in_a_queue(event: Event) -> bool:
    """Each call of a throttled batch begins and ends a wait, and a Ctrl-C aborts them all."""
    call = event.call
    if event.type == "call_finished":
        return call.state == "aborted" and call.requests_sent == call.requests_refused
    if event.type == "call_progressing":
        return event.detail is not None  # A heartbeat has none.
    return event.type == "call_waiting" and call.phase == "waiting"


def is_enabled(kind: EventType, detail: str | None) -> bool:
    """Whether such an event may be logged, as far as can be told without the call's status."""
    # `isEnabledFor` can take logging's lock, which user code may hold.
    return _level(kind, detail) >= logger.getEffectiveLevel()


def _name(origin: str, model: str | None) -> str:
    return f"{origin}, model {model}" if model else origin


def _summary(event: Event) -> str:
    call = event.call
    if event.type == "call_finished":
        ending = f"{call.state} after {seconds(call.elapsed_seconds)}"
        if call.rescued_from:
            ending += f", rescued from {call.rescued_from}"
        if spare := spare_of(call):
            ending += f", served by {_name(*spare)}"
        return f"{ending}: {event.detail}" if event.detail else ending
    if event.type == "call_reconnected":
        return f"attempt {call.attempt}, after {event.detail}"
    if event.type == "response_started":
        return f"status {call.status_code} after {seconds(call.elapsed_seconds)}"
    if event.type == "call_waiting" and call.phase == "waiting":
        return "waiting for its turn" + (f", after {call.waiting_on}" if call.waiting_on else "")
    if event.type in ("call_waiting", "call_progressing") and not event.detail:
        summary = f"{call.phase}, idle {seconds(call.idle_seconds)}, {call.bytes_received} bytes"
        if call.held_bytes:
            summary += f", holding {call.held_bytes} bytes"
        if call.probe_active:
            summary += ", a probe is running"
        if call.next_probe_seconds is not None:
            summary += f", next probe in {seconds(call.next_probe_seconds)}"
        return summary
    return event.detail or call.phase


def write(event: Event) -> None:
    severity = logging.DEBUG if _is_routine_in_a_queue(event) else _level(event.type, event.detail)
    if logger.isEnabledFor(severity):
        call = event.call
        label = f" [{call.label}]" if call.label else ""
        name = f"{call.call_id}{label} {call.method} {origin_of(call)}"
        logger.log(severity, "%s", printable(f"{event.type} {name}: {_summary(event)}"))


def write_standing(queue: Standing) -> None:
    """Each line is a warning, so that whoever saw a queue begin also sees how it ends."""
    trouble = "rate limit" if queue.cause == "http_429" else "outage"
    subject = f"{trouble} ({queue.cause}) at {_name(queue.origin, queue.model)}"
    answered, waiting = counted(queue.answered, "call") + " answered", f"{queue.waiting:,} waiting"
    refused = counted(queue.refused, "request") + " refused"
    patience = ""
    if queue.seconds_left is not None and not queue.answered:
        patience = f"; the queue gives up if none is answered in {queue.seconds_left:.0f} s"
    line = {
        "began": f"{subject}: calls now wait their turn{patience}",
        "holding": f"{subject}: {answered}, {waiting}, {refused}{patience}",
        "clear": f"{subject}: no call waits any more; meanwhile {answered}, {refused}",
        "gave_up": f"gave up on the {subject}: {answered}, {refused}; "
        "until a call is answered, each is sent once, and gets its own response",
    }[queue.state]
    with contextlib.suppress(Exception):  # Log handlers and filters are user code.
        logger.warning("%s", printable(line))
