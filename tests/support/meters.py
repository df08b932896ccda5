"""A `BodyProgress` fed by hand, and a speaker of each dialect to feed it."""

from httpx_liveness._progress import decoding
from httpx_liveness._progress.bodies import SSE
from httpx_liveness._progress.body_progress import BodyProgress, media_type
from httpx_liveness._progress.dialects import recognise
from httpx_liveness.testing import _dialects

CHAT = "/v1/chat/completions"
CONVERSE = "/model/m/converse-stream"
INVOKE = "/model/m/invoke-with-response-stream"
GEMINI = "/v1beta/models/m:streamGenerateContent"
STREAM_PATHS = [
    *(CHAT, "/v1/completions", "/v1/responses", "/v1/messages", GEMINI, "/v1beta/interactions"),
    "/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict",
    *("/api/chat", "/v1/chat", "/v2/chat", CONVERSE, INVOKE),
]


def speaker(path):
    return _dialects.for_request(path, b"{}")[0]


def make_meter(content_type=SSE, encoding="", path="", hook=None, **options):
    call = recognise("POST", path, "")
    media, codings = media_type(content_type), decoding.codings(encoding)
    return BodyProgress(media, codings, path, hook, dialect=call and call.dialect, **options)


def watch(*steps, end=False, **options):
    """Step n is stamped n, counting from 1. A number is a pause on the stall clock."""
    meter, reading = make_meter(**options), 0.0
    for stamp, step in enumerate(steps, 1):
        if not isinstance(step, bytes):
            reading += step
        elif step:
            meter.add((stamp, reading), step)
    meter.end() if end else meter.catch_up()
    return meter


def number(stamp):
    return stamp and stamp[0]


def flags(meter):
    names = ("complete", "finished", "answered", "truncated", "error")
    return {name for name in names if getattr(meter, name)}


def notable(meter):
    """What `catch_up_if_notable` keeps up to date."""
    return meter.has_good_output, meter.has_text, meter.complete, meter.error
