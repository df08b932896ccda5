"""Ledger lines and events that a test makes up, and the forms in which other systems leave them."""

import codecs
import json
import time

from httpx_liveness import CallStatus, Event

from .checks import ROOT

RELEASED = ROOT / "tests/data/ledger-v1.jsonl"
TEMPLATE = json.loads(RELEASED.read_text().splitlines()[0])


def _call(call_id, kind, changes):
    ended = {"active": False, "state": "completed", "phase": "receiving", "status_code": 200}
    return (
        TEMPLATE["call"]
        | {"call_id": call_id}
        | (ended if kind == "call_finished" else {})
        | changes
    )


def line(call_id, ago, elapsed=0.0, kind="call_waiting", detail=None, **call):
    """With the keys that 0.1.0 wrote, and those in `call`."""
    record = {"type": kind, "time": time.time() - ago, "heartbeat_interval": 120, "detail": detail}
    record["call"] = _call(call_id, kind, {"elapsed_seconds": elapsed, **call})
    return json.dumps(TEMPLATE | record).encode() + b"\n"


def event(call_id, kind, detail=None, **call):
    return Event(kind, time.time(), CallStatus(**_call(call_id, kind, call)), detail)


FORMS = {
    "crlf": lambda lines: b"".join(lines).replace(b"\n", b"\r\n"),
    "bom": lambda lines: codecs.BOM_UTF8 + b"".join(lines),
    "no final newline": lambda lines: b"".join(lines).rstrip(),
    "blank lines": lambda lines: b"\n \n".join(lines),
    "torn lines": lambda lines: (
        b"".join(part[:50] + b"\n" + part for part in lines) + lines[0][:99]
    ),
    "torn and glued": lambda lines: b"".join(part[:150] + part for part in lines),
    "zeros from a truncation": lambda lines: bytes(3_000_000) + b"".join(lines),
    "foreign lines": lambda lines: b'[1]\n\xff\n{"v":1,"time":1,"call":{"call_id":"x"}}\n'.join(
        lines
    ),
    "whole numbers with a point": lambda lines: b"\n".join(
        json.dumps(json.loads(part, parse_int=float)).encode() for part in lines
    ),
    "later fields": lambda lines: b"".join(lines).replace(b'"label"', b'"later": 1, "label"'),
}
