"""Held chunks, when an abort comes between two steps of a hedged call."""

import threading
from types import SimpleNamespace

import pytest
from support.bodies import ROLE, SSE, in_turn, silent, token
from support.clients import CHAT, in_thread

from httpx_liveness import CallAborted
from httpx_liveness._core.call import Call
from httpx_liveness._transport.recovery_loop import RecoveryLoop
from httpx_liveness._transport.requests import FIRST, Reply


def test_a_chunk_that_arrives_during_the_drop_never_reaches_the_caller():
    attempt = SimpleNamespace(held_bytes=0, deliver=lambda chunk: None, resume=lambda: None)
    reply = Reply(attempt, None, FIRST)
    reply.hold(b"the start")
    # An abort strikes just after the hedge's reader has looked for a verdict.
    attempt.deliver = lambda chunk: reply.drop_held()
    reply.hold(b"the end")
    assert reply.next_held() is None


def test_a_verdict_whose_effects_have_yet_to_run_gives_no_tail(make_client, serve, monkeypatch):
    has_held, has_verdict, has_head, is_over = (threading.Event() for _ in range(4))
    hold, report, release = Reply.hold, RecoveryLoop.report, Call._release
    aborter, chunks = [], []

    def hedge(peer):
        peer.start(SSE)
        peer.send(ROLE + token("start"))
        has_head.wait(5)
        peer.send(token("tail"))
        peer.pause()

    def hold_and_pause(reply, chunk):
        hold(reply, chunk)
        client.transport._state.newest.prefer(reply.attempt)
        has_held.set()
        is_over.wait(5)

    def report_and_pause(loop, reply):
        report(loop, reply)
        has_verdict.wait(5)

    def pause_and_release(call):
        if threading.get_ident() in aborter:
            has_verdict.set()
            is_over.wait(5)
        release(call)

    def abort():
        has_held.wait(5)
        aborter.append(threading.get_ident())
        client.transport.abort_all()

    monkeypatch.setattr(Reply, "hold", hold_and_pause)
    monkeypatch.setattr(RecoveryLoop, "report", report_and_pause)
    monkeypatch.setattr(Call, "_release", pause_and_release)
    client = make_client(rescue_until="end", hedge_after=0.05, hedge_budget=1)
    aborting = in_thread(abort)
    stream = client.open(serve(in_turn(silent, hedge)).url + CHAT)
    has_head.set()
    with pytest.raises(CallAborted):
        chunks.append(stream.next())
    is_over.set()
    aborting.result()
    assert not chunks
