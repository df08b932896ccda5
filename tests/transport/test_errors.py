"""The errors, the status, and what neither may hold."""

import dataclasses
import json
import logging
import pickle
import sys

import pytest
from support.bodies import PING, repeats, token
from support.checks import python
from support.clients import CHAT, eventually

import httpx_liveness as hl
from httpx_liveness._errors import make_error

STOCK_BASES = {
    hl.StreamStalled: "ReadTimeout",
    hl.CallDeadlineExceeded: "ReadTimeout",
    hl.ConnectionLost: "ReadError",
    hl.ProviderUnreachable: "ReadError",
    hl.CircuitOpen: "ConnectError",
    hl.StreamTruncated: "RemoteProtocolError",
    hl.CallAborted: "RequestError",
}


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
@pytest.mark.parametrize("kind", STOCK_BASES)
def test_each_error_is_also_the_calling_librarys(kind, library):
    error = make_error(kind.outcome, library, "message", None)
    assert isinstance(error, kind) and isinstance(error, hl.LivenessError)
    assert isinstance(error, getattr(sys.modules[library], STOCK_BASES[kind]))
    assert not isinstance(error, TimeoutError)


def test_an_error_says_what_was_seen_and_survives_pickling(serve, connect, names, tmp_path):
    url = serve(repeats(PING)).url.replace("127.0.0.1", "provider.test")
    message = (
        r"no progress from provider\.test:\d+ for 0\.3 s, only keep-alives, the last \S+ s ago"
    )
    with pytest.raises(hl.StreamStalled, match=message + r" \(stall_timeout=0\.3\)") as caught:
        connect(stall_timeout=0.3).fetch(url, headers={"Authorization": "SECRET"})
    error = caught.value
    assert error.request.headers["Authorization"] == "SECRET"
    assert error.call.idle_seconds >= 0.3
    pickled = pickle.dumps(error)
    copy = pickle.loads(pickled)
    assert (type(copy), str(copy), copy.call) == (type(error), str(error), error.call)
    assert b"SECRET" not in pickled


def test_a_pickled_error_loads_in_a_fresh_process(tmp_path):
    (tmp_path / "error").write_bytes(pickle.dumps(make_error("stalled", "httpx2", "why", None)))
    program = "import pickle, sys; print(repr(pickle.load(open(sys.argv[1], 'rb'))))"
    assert python("-c", program, tmp_path / "error").stdout == "StreamStalled('why')\n"


def test_find_error_looks_through_causes_contexts_groups_and_cycles():
    class Group(Exception):
        exceptions = ()

    ours, middle, group, outer = hl.CallAborted(), ValueError(), Group(), KeyError()
    outer.__cause__, group.exceptions, middle.__context__ = group, (OSError(), middle), ours
    group.__context__ = outer
    assert hl.find_error(outer) is ours is hl.find_error(ours)
    middle.__context__ = outer
    assert hl.find_error(outer) is hl.find_error(None) is None


def test_calls_and_status(provide, connect):
    client, provider = connect(label="job"), provide("silence", "silence_midway")
    assert (client.transport.status(), client.transport.calls()) == (None, [])
    client.start(provider.url)
    first = client.wait_for_phase("awaiting_headers")
    assert (first.response_seen, first.status_code, first.bytes_received) == (False, None, 0)
    eventually(lambda: provider.requests)  # Or the next request could get the first behaviour.
    stream = client.open(provider.url + CHAT)
    chunk = stream.next()
    oldest, newest = client.transport.calls()
    assert (oldest.call_id, newest.call_id) == (first.call_id, client.transport.status().call_id)
    expected = {
        "label": "job",
        "endpoint": provider.url + CHAT,
        "method": "POST",
        "model": "m",
        "active": True,
        "state": "active",
        "phase": "receiving",
        "attempt": 1,
        "response_seen": True,
        "status_code": 200,
        "bytes_received": len(chunk),
        "probe_active": False,
        "next_probe_seconds": None,
    }
    assert expected.items() <= dataclasses.asdict(newest).items()
    assert 0 <= newest.idle_seconds <= newest.elapsed_seconds
    # Each snapshot has its own instant, so the older call's must be the one that is taken later.
    assert newest.elapsed_seconds <= client.transport.calls()[0].elapsed_seconds
    stream.close()
    assert client.transport.status() == client.transport.status()
    assert not client.transport.status().active
    with pytest.raises(dataclasses.FrozenInstanceError):
        newest.state = "completed"


def test_no_secret_or_content_is_recorded_anywhere(serve, connect, caplog, tmp_path):
    def raises(argument):
        raise ValueError(repr(vars(argument)))

    caplog.set_level(logging.DEBUG, "httpx_liveness")
    events, ledger = [], tmp_path / "ledger"
    client = connect(
        on_event=events.append,
        ledger=ledger,
        is_progress=lambda f: None,
        probe=raises,
        probe_interval=0.1,
        heartbeat_interval=0.1,
        stall_timeout=0.5,
    )
    url = serve(repeats(b"", first=token("SECRET"), headers={"Set-Cookie": "SECRET=1"})).url
    url = url.replace("//", "//SECRET:SECRET@") + "/PATH?key=SECRET#SECRET"
    with pytest.raises(hl.StreamStalled) as caught:
        client.fetch(url, json={"model": "m", "input": "SECRET"}, headers={"X-Key": "SECRET"})
    client.close()
    ours = [record for record in caplog.records if record.name == "httpx_liveness"]
    said = repr([caught.value, *map(vars, ours)])
    assert "PATH" not in said
    assert "SECRET" not in said + repr([events, caught.value.call]) + ledger.read_text()
    assert {"call_waiting", "probe_finished"} <= {event.type for event in events}
    assert len(events) == len([json.loads(line) for line in ledger.read_text().splitlines()])
    warnings = [r.getMessage() for r in ours if r.levelno == logging.WARNING]
    assert sum(str(caught.value) in message for message in warnings) == 1
