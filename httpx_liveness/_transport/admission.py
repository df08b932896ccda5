"""Turns a request into a supervised call, and ends it unsent if it is not to be sent."""

from __future__ import annotations

import logging
from functools import partial
from math import inf
from typing import Any

from .. import _clock
from .._limits import Limits, is_local
from .._settings import check
from .._status import EventType
from .._supervision import scope
from .._supervision.call import Call, Subject
from .._supervision.probes import ProbeTally
from .._supervision.supervisor import supervisor
from .._supervision.watch import Watch
from .library import header_fields
from .request_body import model_and_stream
from .retries import Chain
from .shared import Shared

logger = logging.getLogger("httpx_liveness")


def admit(
    shared: Shared, request: Any, body: bytes | None, sender: object, *, client_connect: bool
) -> Watch:
    """`body` is None if it is streamed. `sender` is the thread or the task."""
    url, headers, scopes = request.url, header_fields(request.headers), scope.entered.get()
    name, host = url.host, url.netloc.decode()
    path, _, query = url.raw_path.decode().partition("?")
    model, wants_stream = model_and_stream(body) if body else (None, False)

    layers = [entered._layer for entered in scopes]
    if (own := request.extensions.get("liveness")) is not None:
        layers.append(check(own, 'extensions["liveness"]'))
    # Since its 2026-07-28 revision, MCP listens for notifications with a POST.
    is_mcp_listen = headers.get(b"mcp-method") == b"subscriptions/listen"
    limits = Limits(
        shared.precedence.explicit(name, model, layers),
        local=shared.is_unix or is_local(name),
        wants_stream=wants_stream
        or b"text/event-stream" in headers.get(b"accept", b"").lower()
        or "alt=sse" in query.lower().split("&"),
        is_subscription=request.method == "GET" or is_mcp_listen,
        client_connect=client_connect,
    )
    if body is None:
        limits.reconnects = 0

    retry_count = headers.get(b"x-stainless-retry-count")
    chain = shared.chains.link(sender, request, body, retry_count, _clock.with_sleep())
    previous, now = chain.last, _clock.awake()
    call = chain.last = Call(
        Subject(request.method, f"{url.scheme}://{host}", host, path, model),
        limits,
        partial(_on_event, shared, chain),
        attempt=chain.attempt,
        ceiling_from=previous.ceiling_from if previous else None,
    )
    is_probed = limits.probe_interval < inf
    watch = Watch(
        call,
        now,
        supervisor.look_by,
        keepalive_budget=shared.options.budget,
        probes=ProbeTally(partial(shared.prober.obtain, request)) if is_probed else None,
        owner=shared,
        scopes=scopes,
    )
    if not call.start(partial(supervisor.add, watch, watch.first_due(now, call.started_at))):
        logger.warning("cannot start a thread, so this call runs without its limits")
    shared.newest = call

    for entered in scopes:
        if entered.aborted:
            call.abort(entered._reason)
    verdict = previous and previous.verdict
    if verdict and verdict.outcome in ("deadline_exceeded", "aborted"):
        call.end(verdict)
    elif previous:
        watch.check_clocks(now, call.started_at)
    if not call.verdict and (refusal := shared.breaker.refusal(call, call.started_at)):
        call.end(refusal)
    return watch


def _on_event(
    shared: Shared, chain: Chain, kind: EventType, call: Call, detail: str | None
) -> None:
    if call.verdict:
        supervisor.remove(call)
        has_stalled = call.verdict.outcome == "stalled"
        if has_stalled or not shared.breaker.is_empty:
            shared.breaker.record(call, _clock.with_sleep(), counted_before=chain.has_stalled)
            chain.has_stalled |= has_stalled
    shared.reporter.report(kind, call, detail)
