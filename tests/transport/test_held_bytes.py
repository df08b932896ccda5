"""Held chunks, when one thread drops them while another is still reading."""

from types import SimpleNamespace

from httpx_liveness._transport.requests import FIRST, Reply


def test_a_chunk_that_arrives_during_the_drop_never_reaches_the_caller():
    attempt = SimpleNamespace(held_bytes=0, deliver=lambda chunk: None, resume=lambda: None)
    reply = Reply(attempt, None, FIRST)
    reply.hold(b"the start")
    # An abort strikes just after the hedge's reader has looked for a verdict.
    attempt.deliver = lambda chunk: reply.drop_held()
    reply.hold(b"the end")
    assert reply.next_held() is None
