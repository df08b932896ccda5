"""Following an answer, on bytes alone: each rule in every dialect, and then each one's own ways."""

import functools
import gzip
import json
import math

import pytest
from support.bodies import DONE, PING, data, delta, token
from support.progress import (
    CHAT,
    CONVERSE,
    GEMINI,
    INVOKE,
    STREAM_PATHS,
    flags,
    make_progress,
    number,
    speaker,
    watch,
)

from httpx_liveness._progress.answer import UNKNOWN_CHOICES
from httpx_liveness._progress.framing import FRAME_LIMIT
from httpx_liveness.testing._dialects import binary_message

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
FINISHED = {"finished", "answered"}
WHOLE = {"complete", *FINISHED}


def in_dialects(wanted=lambda say: True):
    paths = [path for path in STREAM_PATHS if wanted(speaker(path))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path[-20:])


with_last_frame = in_dialects(lambda say: say.last(""))
with_finish = in_dialects(lambda say: say.finish())


@pytest.fixture
def say(path):
    return speaker(path)


@pytest.fixture
def follow(path, say):
    return functools.partial(watch, path=path, content_type=say.content_type)


def error_frame(path):
    if path in (CONVERSE, INVOKE):
        return binary_message("throttlingException", {"message": "Slow down"})
    return speaker(path).frame({"error": {"message": "Overloaded"}})


def unknown_frame(say):
    return say.frame({"cost": {"cents": 3}})


@in_dialects()
def test_opening_frames_are_progress_but_not_output(say, follow):
    opened = follow(say.opening(), say.ping, say.comment)
    assert number(opened.first) == number(opened.last) == (1 if say.opening() else None)
    assert opened.first_output is None
    assert follow(say.token("")).first_output is None
    assert number(follow(say.opening(), say.token("a"), say.token("b")).first_output) == 2


@in_dialects()
def test_a_finish_an_error_and_an_unknown_shape_are_output(path, say, follow):
    for frame in (say.ending(""), error_frame(path), unknown_frame(say)):
        watched = follow(say.opening(), frame)
        assert number(watched.first_output) == 2
        assert watched.has_good_output is (frame != error_frame(path))
    assert follow(say.token("a"), error_frame(path)).has_good_output


@with_last_frame
def test_content_or_an_opening_frame_reopens_a_complete_answer(say, follow):
    answer = say.opening() + say.token("a") + say.ending("a")
    assert flags(follow(answer, say.ping, say.comment)) == WHOLE
    for more in filter(None, (say.token("b"), say.opening())):
        assert flags(follow(answer, more)) == set()
        assert flags(follow(answer, more, end=True)) == {"truncated"}
        assert flags(follow(answer, more, say.token("c"), say.ending("c"), end=True)) == WHOLE


@with_last_frame
def test_an_unknown_frame_after_the_last_only_restarts_the_drain(say, follow):
    watched = follow(say.token("a"), say.ending("a"), unknown_frame(say), end=True)
    assert (flags(watched), number(watched.last)) == (WHOLE, 3)


@in_dialects(lambda say: say.finish() and say.last(""))
def test_a_bare_last_frame_before_any_output_completes_nothing(say, follow):
    early = follow(say.opening(), say.last(""), say.last(""))
    assert (early.complete, early.finished, early.first_output) == (False, False, None)
    assert follow(say.token("a"), say.last("")).complete
    assert follow(say.finish(), say.last("")).complete


@with_finish
def test_a_finish_is_not_the_last_frame(path, say, follow):
    turn = say.opening() + say.token("a") + say.finish()
    assert flags(follow(turn, say.ping, end=True)) == FINISHED
    for output in (say.token("b"), say.token("b")[:-9], unknown_frame(say), error_frame(path)):
        assert not follow(turn, output).finished
    assert follow(turn, say.token("b"), end=True).truncated
    assert not follow(turn, unknown_frame(say), end=True).truncated


@in_dialects()
def test_a_stream_that_stops_short_is_truncated(path, say, follow):
    start = say.opening() + say.token("a")
    for body in (b"", say.comment + say.ping, say.opening(), start, start + unknown_frame(say)):
        assert follow(body, end=True).truncated
        assert not follow(body).truncated
    assert follow(start, say.ending("a"), say.token("b")[:-9], end=True).truncated
    for body in (start + say.ending("a"), start + error_frame(path), unknown_frame(say)):
        assert not follow(body, end=True).truncated


@in_dialects(lambda say: "amazon" not in say.content_type)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_whole_final_frame_needs_no_blank_line(say, follow, line_end):
    body = (say.token("a") + say.ending("a")).replace(b"\n", line_end).rstrip()
    assert flags(follow(body, end=True)) & {"finished", "truncated"} == {"finished"}
    assert flags(follow(body[:-1], end=True)) & {"finished", "truncated"} == {"truncated"}


@in_dialects()
@pytest.mark.parametrize("texts", [["la"], [" ", "\n", "\t "]], ids=["same text", "white space"])
def test_deltas_past_the_repeat_limit_are_keep_alives(say, follow, texts):
    loop = [say.token(texts[n % len(texts)]) + say.ping for n in range(300)]
    assert number(follow(say.token("a"), *loop).last) == 257
    assert number(follow(*loop, repeat_limit=5).last) == 5
    assert number(follow(*loop, repeat_limit=math.inf).last) == 300
    assert number(follow(*loop, say.token("a"), *loop[:9]).last) == 310
    assert follow(*loop, say.ending(""), end=True).finished


@in_dialects()
def test_the_longest_idle_time_counts_from_the_first_output(say, follow):
    a, b, ping = say.token("a"), say.token("b"), say.ping
    assert follow(say.opening(), 50, a, 3, ping, 4, b, a, b, 2, a, 90, ping).longest_idle == 7
    assert follow(*[a, 0.25, b, 0.25] * 40).longest_idle < 1


@in_dialects()
def test_the_hook_sees_each_frame_once_and_in_order(say, follow):
    seen = []
    follow(*(say.token(f"word {n}.") for n in range(100)), hook=seen.append, end=True)
    assert len(seen) == 100
    assert all(b"word %d." % n in frame.data for n, frame in enumerate(seen))


@in_dialects()
def test_a_compressed_stream_is_followed_too(say, follow):
    start = say.opening() + say.token("a")
    assert follow(gzip.compress(start), encoding="gzip", end=True).truncated
    assert follow(gzip.compress(start + say.ending("a")), encoding="gzip").finished
    assert not follow(gzip.compress(start), encoding="compress", end=True).truncated
    assert not follow(gzip.compress(start), b"\xff" * 9, encoding="gzip", end=True).truncated


@in_dialects()
@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream", ""])
def test_a_json_document_is_truncated_only_if_it_stops_short(path, say, content_type):
    follow = functools.partial(watch, path=path, content_type=content_type, end=True)
    for text in ("a {[", "a" * 5000):
        document = json.dumps(say.whole(text)).encode()
        watched = follow(b" \n", document[:9], 5, document[9:], b"\r\n")
        assert (number(watched.first_output), watched.longest_idle, flags(watched)) == (2, 5, set())
        assert follow(document[: document.index(text.encode()) + len(text)], b" ").truncated
        assert not follow(gzip.compress(document), encoding="gzip").truncated
    assert follow(b'{"a": {"b": 1}').truncated
    assert not follow(b"[1, as a model may write", content_type="text/plain").truncated


@in_dialects(lambda say: say.content_type == "text/event-stream")
def test_the_frames_decide_the_dialect(say):
    body = say.opening() + say.token("a")
    for path in (CHAT, RESPONSES, GEMINI):
        assert watch(body, path=path, end=True).truncated
        assert watch(body, say.ending("a"), path=path).complete is bool(say.last(""))


@pytest.mark.parametrize(
    "content_type",
    ["text/plain", "application/json", "application/x-ndjson", speaker(CONVERSE).content_type],
)
def test_on_a_model_calls_path_what_starts_like_sse_is_sse(content_type):
    options = {"path": CHAT, "content_type": content_type}
    assert watch(b"\n", PING, PING, **options).first is None
    watched = watch(b"da", token()[2:], PING, end=True, **options)
    assert (number(watched.first), number(watched.last), watched.truncated) == (2, 2, True)


def test_other_text_on_a_model_calls_path_counts_byte_by_byte():
    watched = watch(b" ", b"da", b"ta", b"!", PING, path=CHAT, content_type="text/plain", end=True)
    assert (number(watched.first_output), number(watched.last), flags(watched)) == (4, 5, set())


def test_without_a_dialect_there_is_no_answer_to_follow():
    watched = watch(delta(role="assistant"), *[token()] * 300, path="/events", end=True)
    assert (number(watched.first_output), number(watched.last), flags(watched)) == (1, 301, set())
    assert not watched.may_complete
    assert flags(watch(token(), DONE, path="/events")) == {"answered"}


def test_a_body_of_unknown_shapes_neither_loops_nor_is_cut_after_an_early_done():
    frame = data({"value": "a"})
    assert number(watch(*[frame] * 300, path=CHAT).last) == 300
    assert watch(frame, DONE, path=CHAT).complete
    assert flags(watch(frame, DONE, frame, path=CHAT)) == set()
    assert flags(watch(frame, frame[:9], path=CHAT, end=True)) == set()


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES, GEMINI, "/v2/chat"])
def test_a_gateways_done_does_not_make_half_an_answer_whole(say, follow):
    assert flags(follow(say.token("a"), DONE, end=True)) == {"answered", "truncated"}
    assert follow(say.token("a"), say.ending("a"), DONE).finished


def choice(index=0, text="", reason=None, **fields):
    return data(
        {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": reason}]}
        | fields
    )


REMARKS = [
    data({"choices": [], "usage": {"total_tokens": 3}}),
    data({"id": "c", "usage": {"total_tokens": 3}}),
    data({"choices": [{"delta": {"role": "assistant"}}], "usage": {"total_tokens": 3}}),
    data({"choices": [], "prompt_filter_results": [{"prompt_index": 0}]}),
    data({"choices": [{"index": 0, "content_filter_offsets": {"end_offset": 9}}]}),
    choice(prompt_progress={"processed": 7}),
    data({"usageMetadata": {"totalTokenCount": 3}}),
]


@pytest.mark.parametrize("remark", REMARKS)
def test_usage_and_filter_results_are_progress_that_changes_nothing(remark):
    assert watch(remark, path=CHAT).first_output is None
    assert flags(watch(token(), choice(reason="stop"), remark, path=CHAT, end=True)) == FINISHED
    watched = watch(token(), DONE, remark, path=CHAT, end=True)
    assert (flags(watched), number(watched.last)) == (WHOLE, 3)


def test_every_choice_must_finish():
    follow = functools.partial(watch, path=CHAT, choices=2)
    first = [choice(0, text) for text in "abcd"] + [choice(0, reason="stop")]
    role = data({"choices": [{"index": 1, "delta": {"role": "assistant"}}]})
    for second in (choice(1, "x"), role):
        assert flags(follow(token(), second, *first, end=True)) == {"truncated"}
        assert not follow(*first, second).finished
        assert follow(second, *first, choice(1, reason="length")).finished


def test_a_second_tool_call_is_not_a_second_choice():
    calls = [delta(tool_calls=[{"index": 1, "function": {"arguments": f"{n}"}}]) for n in range(50)]
    assert watch(*calls, choice(reason="tool_calls"), path=CHAT, choices=UNKNOWN_CHOICES).answered


@pytest.mark.parametrize(
    ("field", "block", "is_output"),
    [
        ("content_block", {"type": "thinking", "thinking": "", "signature": ""}, False),
        ("content_block", {"type": "text", "text": "a"}, True),
        ("content_block", {"type": "tool_use", "name": "f", "input": {}}, True),
        ("content_block", {"type": "redacted_thinking", "data": "x"}, True),
        ("item", {"type": "reasoning", "summary": [], "encrypted_content": "x"}, False),
        ("item", {"type": "message", "status": "in_progress", "content": []}, False),
        ("item", {"type": "mcp_call", "arguments": ""}, True),
        ("item", {"type": "web_search_call", "status": "in_progress"}, True),
    ],
)
def test_only_an_empty_block_of_text_or_reasoning_is_an_opening_frame(field, block, is_output):
    name = "response.output_item.added" if field == "item" else "content_block_start"
    watched = watch(data({"type": name, field: block}), path=MESSAGES)
    assert watched.first
    assert bool(watched.first_output) is is_output


def test_a_final_frame_cut_after_its_name_is_not_the_last():
    frame = speaker(RESPONSES).last("a")
    assert watch(frame[: frame.index(b'"sequence')], path=RESPONSES, end=True).truncated


def test_a_blocked_prompt_is_a_finish_and_a_failed_response_an_error():
    blocked = data({"promptFeedback": {"blockReason": "SAFETY"}})
    assert flags(watch(blocked, path=GEMINI, end=True)) == FINISHED
    failed = data({"type": "response.failed", "response": {"error": {"code": "x"}}})
    assert flags(watch(failed, path=RESPONSES, end=True)) == WHOLE | {"error"}


def test_a_frame_too_large_to_read_may_be_anything():
    image = {"content": {"parts": [{"data": "x" * FRAME_LIMIT}]}, "finishReason": "STOP"}
    frame, say = data({"candidates": [image]}), speaker(GEMINI)
    assert flags(watch(say.token("a"), frame, path=GEMINI, end=True)) == set()
    assert flags(watch(say.token("a"), frame[:-2], path=GEMINI, end=True)) == set()
    assert watch(say.token("a"), frame[:-9], path=GEMINI, end=True).truncated
    assert not watch(token(), DONE, frame, path=CHAT).complete


def test_a_large_opening_frame_is_not_output_while_it_arrives():
    for name, is_output in (("response.created", False), ("response.output_item.done", True)):
        watched = watch(
            data({"type": name, "item": {"type": "image_generation_call", "x": "x" * 9000}})[:8000],
            path=RESPONSES,
        )
        assert watched.first
        assert bool(watched.first_output) is is_output


def test_a_large_frame_that_arrives_steadily_is_no_wait():
    start, more = b'data: {"choices": [{"delta": {"content": "' + b"x" * 5000, [0.5, b"x"] * 20
    assert watch(token(), start, *more, b'"}}]}\n\n', path=CHAT).longest_idle < 1.5


@pytest.mark.parametrize(
    ("frame", "loops"),
    [
        (lambda n: delta(tool_calls=[{"function": {"arguments": " " * (n % 3 + 1)}}]), True),
        (lambda n: delta(reasoning_content="wait"), True),
        (lambda n: choice(text="a", usage={"total_tokens": n}, timings={"ms": n}), True),
        (lambda n: token("ab"[n % 2]), False),
        (lambda n: delta(audio={"transcript": "", "data": "AAAA"}), False),
        (lambda n: data({"type": "content_block_delta", "delta": {"estimated_tokens": 5}}), False),
        (lambda n: delta(thinking=" ", estimated_tokens=50), False),
    ],
)
def test_what_can_loop(frame, loops):
    assert number(watch(*map(frame, range(9)), path=CHAT, repeat_limit=3).last) == (
        3 if loops else 9
    )


@in_dialects()
@pytest.mark.parametrize(("text", "counted"), [("again", 3), ("", 0)], ids=["loop", "empty"])
def test_loops_and_empty_deltas_in_each_block(path, say, text, counted):
    for block in say.blocks:
        turn = b"".join(say.tool_turn(until=block))
        options = {"path": path, "content_type": say.content_type, "repeat_limit": 3}
        watched = watch(turn + say.token("a"), *[say.token(text)] * 9, **options)
        # Gemini's `"thought": true` is no envelope, and may mean that the model is at work.
        is_empty_thought = (path, block, text) == (GEMINI, "reasoning", "")
        assert number(watched.last) == 1 + (9 if is_empty_thought else counted), block


def test_ollamas_image_steps_are_output_until_one_repeats():
    line = b'{"response": "", "done": false, "completed": %d, "total": 9}\n'
    options = {"path": "/api/generate", "content_type": "application/x-ndjson", "repeat_limit": 2}
    watched = watch(*(line % min(step, 5) for step in range(1, 12)), **options)
    assert (number(watched.first_output), number(watched.last)) == (1, 6)


@pytest.mark.parametrize(
    "beat",
    [
        lambda n: {"event_type": "interaction.status_update", "status": f"status {n}"},
        lambda n: {"event_type": "step.delta", "delta": {}, "metadata": {"total_usage": {"n": n}}},
    ],
)
def test_an_interactions_status_and_usage_count_only_when_they_change(beat):
    watched = watch(*(data(beat(n)) for n in (1, 1, 2, 2, 2)), path="/v1beta/interactions")
    assert (number(watched.last), watched.first_output) == (3, None)


def test_a_pull_that_repeats_its_status_loops():
    lines = [b'{"status": "pulling", "completed": %d}\n' % min(n, 5) for n in range(1, 20)]
    options = {"content_type": "application/x-ndjson", "repeat_limit": 3, "end": True}
    watched = watch(*lines, path="/api/pull", **options)
    assert (number(watched.last), flags(watched)) == (7, set())
    assert number(watch(*lines, path="/jobs", **options).last) == 19


def test_the_hook_decides_progress_but_not_where_the_answer_is():
    loop = [token()] * 9
    assert number(watch(*loop, path=CHAT, repeat_limit=3, hook=lambda frame: True).last) == 9
    deaf = watch(token(), choice(reason="stop"), DONE, path=CHAT, hook=lambda frame: False)
    assert (deaf.first, deaf.complete) == (None, True)


def test_only_a_body_that_may_be_a_stream_may_complete():
    watched = make_progress("application/json", path=CHAT)
    assert watched.may_complete
    watched.add((1, 1), b"{")
    assert not watched.may_complete
