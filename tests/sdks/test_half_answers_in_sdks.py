"""Each way in which half an answer could pass, through the real SDKs, sync and async."""

import json

import pytest
from drivers import DRIVERS, ask
from support.bodies import DONE

from httpx_liveness import StreamTruncated, find_error
from httpx_liveness.testing._dialects import for_request

pytestmark = pytest.mark.timeout(300)  # The first test imports the SDKs.

WHOLE = "Two and two make four."
HALF = "Two and".ljust(6000)
TEACHING_CALLS = 3


def then_done(say):
    return say.opening() + say.token(HALF) + DONE


def with_reason(body):
    for reason in (b'"stop"', b'"end_turn"', b'"STOP"'):
        body = body.replace(reason, b'"abort"')
    return body.replace(b'"done": true', b'"done": true, "done_reason": "abort"')


def stream_that_broke_off(say):
    return with_reason(say.opening() + say.token(HALF) + say.ending(HALF))


def document_that_broke_off(say):
    return with_reason(json.dumps(say.whole(HALF)).encode())


def not_done(say):
    return json.dumps(say.whole(HALF) | {"done": False, "done_reason": None}).encode()


BROKE_OFF = (stream_that_broke_off, document_that_broke_off)
CASES = [
    *(
        (driver, half)
        for driver in ("openai-chat", "anthropic", "google-genai", "litellm-openai")
        for half in (then_done, *BROKE_OFF)
    ),
    ("openai-responses", then_done),
    *(("ollama", half) for half in (*BROKE_OFF, not_done)),
]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(("driver", "half"), CASES)
def test_it_raises_by_default_and_arrives_whole_in_a_rescue(driver, half, is_async, recipe, serve):
    streams, halves_due = half in (then_done, stream_that_broke_off), []

    def handle(peer):
        say, _ = for_request(peer.request.target, peer.read_body())
        whole = say.opening() + say.token(WHOLE) + say.ending(WHOLE)
        whole = whole if streams else json.dumps(say.whole(WHOLE)).encode()
        body = half(say) if halves_due and halves_due.pop() else whole
        peer.respond(say.content_type if streams else "application/json", body)

    url = serve(handle, lifetime=100).url

    def answer(**settings):
        options = {"max_retries": 0} if driver == "litellm-openai" else {}
        names = recipe(DRIVERS[driver][0], url, **settings)
        if driver == "litellm-openai":  # It would keep the client of the recipe's last run.
            names["litellm"].in_memory_llm_clients_cache.flush_cache()
        return ask(driver, names, is_async, streams, **options)

    for _ in range(TEACHING_CALLS if half is then_done else 0):
        assert answer() == WHOLE
    halves_due.append(True)
    with pytest.raises(Exception) as caught:
        answer()
    assert isinstance(find_error(caught.value), StreamTruncated)
    halves_due.append(True)
    assert answer(rescue_until="end") == WHOLE
