"""A `BodyProgress` fed by hand, and a speaker of each dialect to feed it."""

from httpx_liveness._progress import decoding
from httpx_liveness._progress.bodies import SSE, media_type
from httpx_liveness._progress.body_progress import BodyProgress
from httpx_liveness._request.body import RequestBody
from httpx_liveness._request.endpoints import find_endpoint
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
# By the name that the recordings give their dialect.
RECORDED_PATHS = {
    "openai-chat": CHAT,
    "openai-completions": "/v1/completions",
    "openai-responses": "/v1/responses",
    "anthropic-messages": "/v1/messages",
    "gemini-sse": GEMINI,
    "gemini-interactions": "/v1beta/interactions",
    "ollama-ndjson": "/api/chat",
    "cohere-v1-ndjson": "/v1/chat",
    "cohere-v2": "/v2/chat",
    "bedrock-converse": CONVERSE,
    "bedrock-invoke": INVOKE,
}
PATHS_OF_UNKNOWN_SHAPES = {
    "gemini-json-array": GEMINI,
    "padded-json": CHAT,
    "writer-completions": CHAT,
}


def speaker(path):
    return _dialects.for_request(path, b"{}")[0]


def endpoint_of(path, method="POST", query=""):
    """What the URL says, if the request's body names a model."""
    return find_endpoint(method, path, query, {}, lambda: RequestBody(b'{"model": "m"}'))


def make_progress(content_type=SSE, encoding="", path="", hook=None, **options):
    call = endpoint_of(path)
    media, codings = media_type(content_type), decoding.codings(encoding)
    return BodyProgress(media, codings, path, hook, dialect=call and call.dialect, **options)


def watch(*steps, end=False, **options):
    """Step n is stamped n, counting from 1. A number is a pause on the stall clock."""
    watched, reading = make_progress(**options), 0.0
    for stamp, step in enumerate(steps, 1):
        if not isinstance(step, bytes):
            reading += step
        elif step:
            watched.add((stamp, reading), step)
    if end:
        watched.end()
    return watched


def number(stamp):
    return stamp and stamp[0]


def flags(watched):
    names = ("complete", "finished", "answered", "truncated", "error")
    return {name for name in names if getattr(watched, name)}
