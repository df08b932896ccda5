"""`status`: what the calls in a ledger are doing now."""

from __future__ import annotations

import dataclasses
import json
import sys
import time

from .._reporting.ledger_reader import Entry, Scan
from .._status import CallStatus
from .._text import printable
from .output import NOTHING_TO_SHOW, SHOWN, duration, failure

_REFRESH_SECONDS = 1.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_PHASES = {
    "queued": "queued for a connection",
    "connecting": "connecting",
    "sending": "sending the request",
    "awaiting_headers": "no response yet",
}


def _headline(entry: Entry, call: CallStatus, now: float) -> str:
    ago = duration(max(0.0, now - entry.time))
    if call.state == "unsupervised":
        return f"UNSUPERVISED  its process stopped; the last heartbeat was {ago} ago"
    if not call.active:
        return f"{call.state.upper():13} after {duration(call.elapsed_seconds)}, {ago} ago"
    if entry.event == "call_progressing":
        return f"PROGRESSING   as of {ago} ago"
    if entry.event == "limit_exceeded":
        return f"OVERDUE       a limit that is not enforced would have ended it {ago} ago"
    if entry.event in ("call_started", "response_started"):
        return f"ACTIVE        no heartbeat yet; started {duration(call.elapsed_seconds)} ago"
    return f"WAITING       its process is alive; no progress for {duration(call.idle_seconds)}"


def _activity(entry: Entry, call: CallStatus) -> str:
    if entry.event == "call_started":
        return "just started when last seen"
    parts = [_PHASES.get(call.phase, f"HTTP {call.status_code}, {call.bytes_received:,} bytes")]
    if call.attempt > 1:
        parts.append(f"attempt {call.attempt}")
    if call.first_output_seconds is not None:
        parts.append(f"first output after {duration(call.first_output_seconds)}")
    if (call.longest_idle_seconds or 0) >= 1:  # It is only known to within a second.
        parts.append(f"longest pause {duration(call.longest_idle_seconds or 0)}")
    if call.active:
        parts.append(f"{duration(call.elapsed_seconds)} in all")
        if call.bytes_received and entry.call.silent_seconds + 1 < entry.call.idle_seconds:
            parts.append("keep-alives only")
    if call.probe_active:
        parts.append("probing now")
    elif call.next_probe_seconds is not None:
        parts.append(f"next probe in {duration(call.next_probe_seconds)}")
    return ", ".join(parts)


def _describe(entry: Entry, now: float) -> str:
    call = entry.at(now)
    names = {"label": call.label, "model": call.model, "pid": entry.pid, "call": call.call_id}
    rows = [
        f"{call.method} {call.endpoint}",
        _activity(entry, call),
        entry.detail and f"{'last probe: ' * (entry.event == 'probe_finished')}{entry.detail}",
        ", ".join(f"{name} {value}" for name, value in names.items() if value),
    ]
    lines = [_headline(entry, call, now), *(f"  {row}" for row in rows if row)]
    return "\n".join(map(printable, lines))


def _report(path: str, label: str | None, every: bool, as_json: bool) -> tuple[int, str]:
    now = time.time()
    try:
        with open(path, "rb") as file:
            scan = Scan(file, label)
            entries = scan.active(now) if every else list(filter(None, [scan.newest()]))
    except OSError as error:
        return failure(path, error)
    if not scan.found_any:
        return NOTHING_TO_SHOW, printable(f"no calls in {path}: it has no ledger line of version 1")
    if not entries and not every:
        return NOTHING_TO_SHOW, printable(f"no call in {path} has the label {label}")
    if as_json:
        calls = [dataclasses.asdict(entry.at(now)) for entry in entries]
        return SHOWN, json.dumps(calls if every else calls[0])
    return SHOWN, "\n\n".join(_describe(entry, now) for entry in entries) or "no active calls"


def run(path: str, label: str | None, *, every: bool, watch: bool, as_json: bool) -> int:
    redraws = watch and not as_json and sys.stdout.isatty()
    while True:
        code, text = _report(path, label, every, as_json)
        stream = sys.stdout if code == SHOWN or redraws else sys.stderr
        print(_CLEAR_SCREEN * redraws + text, file=stream, flush=True)
        if not watch:
            return code
        time.sleep(_REFRESH_SECONDS)
        if not redraws and not as_json:
            print(file=stream)
