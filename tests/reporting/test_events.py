import itertools
import logging
import threading
import time

import pytest
from support.bodies import sends, token
from support.checks import ends_at, python
from support.clients import eventually

from httpx_liveness import StreamStalled
from httpx_liveness._reporting import dispatcher


def kinds(events):
    return [kind for kind, _ in itertools.groupby(event.type for event in events)]


def test_the_events_of_a_call_come_in_order_on_one_other_thread(provide, connect):
    events, threads, before = [], set(), time.time()
    client = connect(on_event=lambda e: (events.append(e), threads.add(threading.current_thread())))
    client.fetch(provide("healthy").url)
    client.close()
    assert kinds(events) == ["call_started", "response_started", "call_finished"]
    assert [event.call.state for event in events] == ["active", "active", "completed"]
    assert before <= events[0].time <= events[-1].time <= time.time()
    assert 0 < events[-1].first_progress_seconds <= events[-1].call.elapsed_seconds
    assert [thread.name for thread in threads] == ["httpx-liveness-on_event"]


def test_heartbeats_tell_waiting_from_progressing(serve, connect, caplog):
    caplog.set_level(logging.INFO, "httpx_liveness")
    events = []
    client = connect(on_event=events.append, heartbeat_interval=0.3, probe_interval=50)
    pings = [b": ping\n\n"] * 25
    client.fetch(serve(sends(*pings, *[token()] * 25, *pings, interval=0.04)).url)
    client.close()
    beats = [event for event in events if event.type in ("call_waiting", "call_progressing")]
    assert kinds(beats) == ["call_waiting", "call_progressing", "call_waiting"]
    last = beats[-1].call
    assert (last.phase, last.probe_active) == ("receiving", False)
    assert last.silent_seconds < 0.3 <= last.idle_seconds and 45 < last.next_probe_seconds <= 50
    lines = [
        record.getMessage() for record in caplog.records if last.call_id in record.getMessage()
    ]
    assert len(lines) == len(beats)
    assert "receiving, idle" in lines[-1] and "next probe in 50 s" in lines[-1]


def test_a_stream_that_hung_before_a_heartbeat_is_not_progressing(provide, make_client):
    events = []
    client = make_client(on_event=events.append, heartbeat_interval=1)
    client.start(provide("silence_midway").url)
    eventually(lambda: len(events) == 3)
    assert (events[2].type, events[2].call.bytes_received > 0) == ("call_waiting", True)


def test_a_stream_that_hangs_after_a_heartbeat_says_so_before_the_next(serve, make_client):
    events = []

    def handle(peer):
        peer.start("text/event-stream")
        while not any(event.type == "call_progressing" for event in events):
            peer.send(token(str(time.monotonic()))), peer.pause(0.02)
        peer.pause()

    client = make_client(on_event=events.append, heartbeat_interval=1.2)
    client.start(serve(handle).url)
    eventually(lambda: len(events) == 4)
    progressing, waiting = events[2:]
    assert (progressing.type, waiting.type) == ("call_progressing", "call_waiting")
    assert waiting.time - progressing.time < 1.15


def test_a_hook_that_raises_fails_no_call_and_is_reported_once(provide, connect, caplog):
    seen = []

    def hook(event):
        seen.append(event)
        raise SystemExit

    client = connect(on_event=hook)
    client.fetch(provide("healthy").url)
    client.close()
    assert (len(seen), caplog.text.count("on_event raised")) == (3, 1)


def test_a_hook_that_blocks_delays_no_deadline_and_no_ledger(provide, connect, tmp_path, stack):
    release, ledger = threading.Event(), tmp_path / "ledger"
    client = connect(on_event=lambda event: release.wait(20), ledger=ledger, stall_timeout=0.2)
    stack.callback(release.set)
    with ends_at(0.2, StreamStalled):
        client.fetch(provide("comment_pings").url)
    eventually(lambda: ledger.exists() and "stalled" in ledger.read_text())


def test_a_log_handler_that_blocks_delays_no_deadline(provide, make_client, stack):
    release, logger = threading.Event(), logging.getLogger("httpx_liveness")
    handler = logging.Handler()
    handler.emit = lambda record: release.wait(20)
    client, url = make_client(stall_timeout=0.2), provide("comment_pings").url
    logger.addHandler(handler)
    stack.callback(logger.removeHandler, handler), stack.callback(release.set)
    for _ in range(2):
        with ends_at(0.2, StreamStalled):
            client.fetch(url)


def test_dropped_events_are_counted_and_reported_once(provide, make_client, monkeypatch, caplog):
    monkeypatch.setattr(dispatcher, "CAPACITY", 4)
    release, seen = threading.Event(), []
    client = make_client(on_event=lambda event: (seen.append(event), release.wait(20)))
    client.start(provide("silence").url)
    eventually(lambda: seen)
    url = provide("healthy").url
    for _ in range(10):
        client.fetch(url)
    release.set()
    client.close()
    # The second call's start was the last to fit. Its end is let in so that it does not dangle.
    assert [event.type for event in seen[4:6]] == ["call_started", "call_finished"]
    assert [line for line in caplog.messages if "dropped" in line] == [
        "dropped 25 events, because on_event fell behind"
    ]


def test_close_waits_two_seconds_at_most(provide, make_client, stack):
    release = threading.Event()
    client = make_client(on_event=lambda event: release.wait(20))
    stack.callback(release.set)
    client.fetch(provide("healthy").url)
    started = time.monotonic()
    client.close()
    assert 2 <= time.monotonic() - started < 10


def test_the_exit_waits_for_pending_events(provide):
    program = """
import sys, time, httpx, httpx_liveness
hook = lambda event: (time.sleep(0.1), print(event.type))
httpx.Client(transport=httpx_liveness.LivenessTransport(on_event=hook)).get(sys.argv[1])
"""
    assert python("-c", program, provide("healthy").url).stdout.split()[-1] == "call_finished"


def test_other_peoples_text_stays_on_one_line(provide, make_client, caplog):
    client = make_client(label="a\n\x1b[2J%s")
    future = client.start(provide("silence").url)
    client.wait_for_phase("awaiting_headers")
    client.transport.abort_all("b\r\u202e")
    future.exception(5)
    client.close()
    [line] = [line for line in caplog.messages if "[2J" in line]
    assert line.isprintable() and r"a\n\x1b[2J%s" in line and r"b\r\u202e" in line


@pytest.mark.parametrize("hook", [None, lambda frame: None])
def test_an_ended_call_reports_how_long_it_was_idle(hook, serve, make_client):
    events = []
    client = make_client(on_event=events.append, is_progress=hook)
    client.fetch(serve(sends(token(), token(), interval=0.3)).url)
    client.close()
    assert events[-1].call.idle_seconds < events[-1].call.elapsed_seconds - 0.5
