"""Retries that do not count themselves: what the ceiling spans, and what it must leave alone."""

import asyncio
import threading

import httpx
import pytest
from drivers import ask
from httpx_retries import Retry
from mistralai.client.utils import BackoffStrategy, RetryConfig
from support.bodies import in_turn, sends, silent

import httpx_liveness as hl

pytestmark = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
OK, BUSY = sends(), sends(status=503)


def drops(peer):
    peer.read_body()
    peer.hang_up()


@pytest.fixture
def send(recipe, serve, is_async):
    """Sends one `Request` object `times` times through httpx-retries, from one thread or task.

    Gives each result's status code or error class, the attempt of the last call, and how many
    requests arrived. `None` among the handlers aborts the call.
    """

    def run(*handlers, times=1, policy=None, is_plain=False, **settings):
        def aborts(peer):
            transport.abort_all()
            peer.hang_up()

        handle = in_turn(*(handler or aborts for handler in handlers))
        url = serve(handle).url
        names = recipe("httpx-retries", url, **settings)
        transport = names["transports"][is_async]
        client = names["async_client" if is_async else "client"]
        if is_plain:
            client = type(client)(transport=transport)
        request = client.build_request("POST", url, extensions={"retry": policy} if policy else {})

        async def once():
            try:
                response = client.send(request)
                return (await response if is_async else response).status_code
            except httpx.RequestError as error:
                return type(error).__name__

        async def each():
            return [await once() for _ in range(times)]

        return asyncio.run(each()), transport.status().attempt, len(handle.seen)

    return run


def test_the_ceiling_is_not_tripled(send):
    assert send(silent, max_call_seconds=0.5) == (["CallDeadlineExceeded"], 3, 1)


def test_a_stall_and_a_busy_server_are_retried_as_one_call(send):
    assert send(silent, BUSY, OK, stall_timeout=0.5) == ([200], 3, 3)


def policy(**changes):
    return Retry(**{"total": 2, "allowed_methods": ["POST"], **changes})


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"is_plain": True},
        {"policy": policy(allowed_methods=["GET"])},
        {"policy": policy(retry_on_exceptions=[httpx.NetworkError])},
        {"policy": policy(total=0)},
        {"policy": policy(attempts_made=2)},
        {"policy": policy(total_timeout=1, elapsed_sleep=1)},
        {"policy": "of another library", "is_plain": True},
    ],
)
def test_the_programs_own_resend_after_a_deadline_is_a_new_call(case, send):
    result = send(silent, OK, times=2, max_call_seconds=0.5, **case)
    assert result == (["CallDeadlineExceeded", 200], 1, 2)


@pytest.mark.parametrize(
    ("handlers", "first"),
    [
        ([OK], 200),
        ([None], "CallAborted"),
        ([BUSY] * 3, 503),
        ([drops, BUSY, BUSY], 503),
        ([sends(then="pause")], "CallDeadlineExceeded"),
    ],
    ids=["polling", "aborted", "exhausted", "exhausted-after-a-stock-error", "in-the-body"],
)
def test_so_is_one_after_any_other_result(handlers, first, send):
    result = send(*handlers, OK, times=2, max_call_seconds=1)
    assert result == ([first, 200], 1, len(handlers) + 1)


@pytest.fixture(params=["google-genai", "mistral"])
def ask_with_retries(request, recipe, is_async):
    def run(url, **settings):
        names = recipe(request.param, url, **settings)
        if request.param == "mistral":
            retries = RetryConfig("backoff", BackoffStrategy(1, 1, 1, 20_000), True)
            names["client"].sdk_configuration.retry_config = retries
        else:
            options = {
                "httpx_client": names["httpx2"].Client(transport=names["transports"][0]),
                "httpx_async_client": names["httpx2"].AsyncClient(transport=names["transports"][1]),
                "retry_options": {"attempts": 50, "max_delay": 0.001},
            }
            names = {"client": names["genai"].Client(http_options=options)}
        return ask(request.param, names, is_async, stream=False)

    return run


def test_an_unmarked_retry_has_its_own_ceiling(ask_with_retries, provide):
    provider = provide("silence", "healthy")
    assert ask_with_retries(provider.url, max_call_seconds=0.5)
    assert len(provider.requests) == 2


def test_an_aborted_scope_ends_unmarked_retries(ask_with_retries, provide):
    provider = provide("silence")
    with pytest.raises(hl.CallAborted, match="out of time"), hl.scope() as job:
        threading.Timer(1, job.abort, ["out of time"]).start()
        ask_with_retries(provider.url, max_call_seconds=0.2)
