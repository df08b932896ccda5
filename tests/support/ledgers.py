"""Ledger lines and events that a test makes up."""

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


def event(call_id, kind, **call):
    return Event(kind, time.time(), CallStatus(**_call(call_id, kind, call)))
