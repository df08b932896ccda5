"""Events as log lines. They name the origin only, since a path can hold a token."""

from __future__ import annotations

import logging

from .._status import Event, EventType
from .._text import printable, seconds
from .tally import origin_of, spare_of

logger = logging.getLogger("httpx_liveness")


def _level(kind: EventType, detail: str | None) -> int:
    if kind in ("call_reconnected", "limit_exceeded") or (kind == "call_finished" and detail):
        return logging.WARNING
    if kind in ("call_waiting", "call_progressing", "probe_finished", "call_hedged"):
        return logging.INFO
    return logging.DEBUG


def is_enabled(kind: EventType, detail: str | None) -> bool:
    # `isEnabledFor` can take logging's lock, which user code may hold.
    return _level(kind, detail) >= logger.getEffectiveLevel()


def _summary(event: Event) -> str:
    call = event.call
    if event.type == "call_finished":
        ending = f"{call.state} after {seconds(call.elapsed_seconds)}"
        if call.rescued_from:
            ending += f", rescued from {call.rescued_from}"
        if spare := spare_of(call):
            ending += f", served by {spare}"
        return f"{ending}: {event.detail}" if event.detail else ending
    if event.type == "call_reconnected":
        return f"attempt {call.attempt}, after {event.detail}"
    if event.type == "response_started":
        return f"status {call.status_code} after {seconds(call.elapsed_seconds)}"
    if event.type in ("call_waiting", "call_progressing"):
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
    severity = _level(event.type, event.detail)
    if logger.isEnabledFor(severity):
        call = event.call
        label = f" [{call.label}]" if call.label else ""
        name = f"{call.call_id}{label} {call.method} {origin_of(call)}"
        logger.log(severity, "%s", printable(f"{event.type} {name}: {_summary(event)}"))
