"""`status`: what the calls in a ledger are doing now."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict
from itertools import chain, islice
from typing import BinaryIO

from .._reporting.tally import spare_of
from .._status import CallStatus
from .._text import printable
from .ledger_reader import Entry
from .ledger_scan import Scan
from .output import NOTHING_TO_SHOW, SHOWN, duration, failure, wait_in_words
from .summary import Summary

MOST_FAILURES = 20
_SUMMARY_SECONDS = 3600.0
_REFRESH_SECONDS = 1.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_DETAILS = {"probe_finished": "last probe: ", "call_reconnected": "sent again after "}
_PHASES = {
    "waiting": "no request under way",
    "queued": "queued for a connection",
    "connecting": "connecting",
    "sending": "sending the request",
    "awaiting_headers": "no response yet",
}


def _headline(entry: Entry, call: CallStatus, now: float) -> str:
    ago = duration(max(0.0, now - entry.alive_at if entry.is_in_queue else now - entry.time))
    if call.state == "unsupervised":
        return f"UNSUPERVISED  its process stopped; the last heartbeat was {ago} ago"
    if not call.active:
        return f"{call.state.upper():13} after {duration(call.elapsed_seconds)}, {ago} ago"
    if entry.is_in_queue:
        return f"WAITING       for its turn{wait_in_words(call)}; its process was alive {ago} ago"
    if entry.event == "limit_exceeded":
        return f"OVERDUE       a limit that is not enforced would have ended it {ago} ago"
    if entry.is_before_heartbeat:
        return f"ACTIVE        as of {ago} ago; it may have hung since, {_next_heartbeat(entry)}"
    if entry.event == "call_progressing":
        return f"PROGRESSING   as of {ago} ago"
    idle = duration(call.idle_seconds)
    return f"WAITING       its process was alive {ago} ago; no progress for up to {idle}"


def _next_heartbeat(entry: Entry) -> str:
    if not entry.heartbeat_interval:
        return "and heartbeats are off"
    return f"and reports only every {duration(entry.heartbeat_interval)}"


def _activity(entry: Entry, call: CallStatus) -> str:
    if entry.event == "call_started" and not entry.is_in_queue:
        return "just started when last seen"
    status = f"HTTP {call.status_code}, " if call.status_code else ""
    received = f"{status}{call.bytes_received:,} bytes"
    parts = [_PHASES.get(call.phase, received)]
    if spare := spare_of(call):
        parts[0] += f" from {spare[0]}" + (
            f", model {call.served_model}" if call.served_model else ""
        )
    if call.held_bytes:
        parts.append(f"holding {call.held_bytes:,} bytes")
    if call.rescued_from:
        parts.append(f"rescued from {call.rescued_from}")
    if call.requests_sent > 1:
        parts.append(f"{call.requests_sent} requests")
    if call.requests_refused:
        parts.append(f"{call.requests_refused} refused")
    if call.waited_seconds:
        parts.append(f"waited {duration(call.waited_seconds)}")
    if call.stopped_at_length:
        parts.append("stopped at a length limit")
    if call.attempt > 1:
        parts.append(f"attempt {call.attempt}")
    if call.hedged:
        parts.append("the hedge won" if call.hedge_won else "hedged")
    if call.first_output_seconds is not None and (call.status_code or 0) < 400:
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
    call, spare = entry.at(now), spare_of(entry.call)
    names = {"label": call.label, "model": call.model, "pid": entry.pid, "call": call.call_id}
    rows = [
        f"{call.method} {call.endpoint}",
        _activity(entry, call),
        entry.detail and _DETAILS.get(entry.event, "") + entry.detail,
        call.request_id and f"request id {call.request_id}" + (f" at {spare[0]}" if spare else ""),
        ", ".join(f"{name} {value}" for name, value in names.items() if value),
    ]
    lines = [_headline(entry, call, now), *(f"  {row}" for row in rows if row)]
    return "\n".join(map(printable, lines))


def _listing(entries: list[Entry], kind: str, as_json: bool, now: float) -> str:
    if as_json:
        return json.dumps([asdict(entry.at(now)) for entry in entries])
    return "\n\n".join(_describe(entry, now) for entry in entries) or f"no {kind} calls"


def _failures(scan: Scan, every: bool, as_json: bool, now: float) -> str:
    entries = list(islice(scan.failed(), None if every else MOST_FAILURES))[::-1]
    text = _listing(entries, "failed", as_json, now)
    if len(entries) == MOST_FAILURES and not (every or as_json):
        text += f"\n\nThese are the last {MOST_FAILURES}. Add --all for every one."
    return text


def _summary(scan: Scan, every: bool, as_json: bool, now: float) -> str:
    since = None if every else now - _SUMMARY_SECONDS
    summary = Summary(chain(scan.active(), scan.ended(since)), now)
    if as_json:
        return json.dumps(summary.as_json())
    return summary.as_text("in all" if every else "in the last hour")


def run(
    path: str,
    label: str | None,
    *,
    every: bool,
    watch: bool,
    as_json: bool,
    failed: bool = False,
    summary: bool = False,
) -> int:
    def answer(file: BinaryIO, now: float) -> tuple[int, str]:
        scan = Scan(file, label, now)
        if not scan.has_calls():
            reason = "it has no ledger line of version 1"
            return NOTHING_TO_SHOW, printable(f"no calls in {path}: {reason}")
        if failed:
            return SHOWN, _failures(scan, every, as_json, now)
        if summary:
            return SHOWN, _summary(scan, every, as_json, now)
        if every:
            return SHOWN, _listing(scan.active(), "active", as_json, now)
        if entry := scan.newest():
            return SHOWN, json.dumps(asdict(entry.at(now))) if as_json else _describe(entry, now)
        return NOTHING_TO_SHOW, printable(f"no call in {path} has the label {label}")

    redraws = watch and not as_json and sys.stdout.isatty()
    while True:
        try:
            with open(path, "rb") as file:
                code, text = answer(file, time.time())
        except OSError as error:
            code, text = failure(path, error)
        stream = sys.stdout if code == SHOWN or redraws else sys.stderr
        print(_CLEAR_SCREEN * redraws + text, file=stream, flush=True)
        if not watch:
            return code
        time.sleep(_REFRESH_SECONDS)
        if not redraws and not as_json:
            print(file=stream)
