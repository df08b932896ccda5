"""A test suite that fakes the date neither stops our limits nor trips them."""

import datetime

import freezegun
import pytest
from support.checks import python

from httpx_liveness import CallDeadlineExceeded, StreamStalled

DATE = "2001-02-03"


@pytest.fixture(params=["httpx-sync", "httpx2-asyncio"])
def kind(request):
    return request.param


@pytest.mark.parametrize(
    ("setting", "error"),
    [("stall_timeout", StreamStalled), ("max_call_seconds", CallDeadlineExceeded)],
)
def test_limits_fire_while_time_is_frozen(setting, error, provide, connect):
    client, provider = connect(**{setting: 0.1}), provide("comment_pings")
    with freezegun.freeze_time(DATE):
        assert isinstance(client.start(provider.url).exception(5), error)


def test_a_healthy_call_outlives_a_jump(provide, connect):
    client = connect(stall_timeout=20, max_call_seconds=20, heartbeat_interval=0.01)
    provider, idle = provide("slow", interval=0.02), []

    def jump(chunk):
        frozen.tick(datetime.timedelta(days=1))
        idle.extend(call.idle_seconds for call in client.transport.calls())

    with freezegun.freeze_time(DATE) as frozen:
        assert client.fetch(provider.url, on_chunk=jump).body.endswith(b"[DONE]\n\n")
    assert 0 <= min(idle) <= max(idle) < 20


FIRST_IMPORT = """
import time, freezegun
with freezegun.freeze_time("2001-02-03") as frozen:
    from httpx_liveness._runtime import clock
    before = clock.awake(), clock.with_sleep()
    frozen.tick(1000)
    time.sleep(0.05)
    print(clock.awake() - before[0], clock.with_sleep() - before[1])
"""


def test_the_clocks_run_though_first_imported_while_time_is_frozen():
    awake, with_sleep = map(float, python("-c", FIRST_IMPORT).stdout.split())
    assert 0.01 < awake < 100 and 0.01 < with_sleep < 100


def test_a_faulty_provider_stops_by_itself_while_time_is_frozen(provide):
    with freezegun.freeze_time(DATE):
        assert provide("silence", lifetime=0.05).stopped.wait(5)
