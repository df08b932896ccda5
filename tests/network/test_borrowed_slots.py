"""A hedge only borrows its slot in the pool, and gives it up to a call that would have to wait."""

import pytest

from httpx_liveness._network.pool import Lease


@pytest.fixture
def client(connect):
    return connect(limits=connect().lib.Limits(max_connections=2))


@pytest.fixture
def borrow(client):
    def take_a_slot():
        def give_up():
            assert not pool._lock._is_owned()
            take_a_slot.gave_up.append(lease)
            lease.release()

        pool = client.transport._state.pool
        lease = Lease(pool, route=None)
        return lease if lease.take_free_slot(give_up) else None

    take_a_slot.gave_up = []
    return take_a_slot


def test_one_borrower_gives_way_for_each_call_that_would_wait(client, borrow, provide):
    url = provide("silence_midway").url
    older, newer = borrow(), borrow()
    assert borrow() is None
    first = client.open(url)
    assert borrow.gave_up == [newer]
    second = client.open(url)
    assert borrow.gave_up == [newer, older]
    first.close()
    second.close()


def test_none_gives_way_while_there_is_a_free_slot(client, borrow, provide):
    borrow()
    assert client.fetch(provide("healthy").url).body
    assert borrow.gave_up == []


def test_a_slot_that_is_kept_or_was_released_is_not_asked_for(client, borrow, provide):
    borrow().release()
    kept = [borrow(), borrow()]
    for lease in kept:
        lease.keep_slot()
    waiting = client.start(provide("healthy").url)
    client.wait_for_phase("queued", 1)
    kept[0].release()
    assert waiting.result(10).body and borrow.gave_up == []


def test_if_one_borrower_stays_the_next_is_asked(client, borrow, provide):
    older = borrow()
    assert Lease(client.transport._state.pool, route=None).take_free_slot(lambda: None)
    assert client.start(provide("healthy").url).result(10).body
    assert borrow.gave_up == [older]
