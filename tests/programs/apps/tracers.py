"""Calls `install` before or after three tracers patch httpx and httpx2, and then `uninstall`.

It prints, for each state, how every kind of client fared and how many spans each tracer made.
"""

import asyncio
import json
import sys
from collections import Counter

import httpx
import httpx2

import httpx_liveness

order, url, sink = sys.argv[1:]
spans = Counter()


def start_opentelemetry():
    from opentelemetry.instrumentation import httpx as instrumentation
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Count(SpanProcessor):
        def on_end(self, span):
            spans["opentelemetry"] += 1

    provider = TracerProvider()
    provider.add_span_processor(Count())
    instrumentation.HTTPXClientInstrumentor().instrument(tracer_provider=provider)
    instrumentation.HTTPX2ClientInstrumentor().instrument(tracer_provider=provider)


def start_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.httpx import HttpxIntegration
    from sentry_sdk.integrations.httpx2 import Httpx2Integration

    class Count(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                if item.type == "span":
                    spans["sentry"] += json.dumps(item.payload.json).count('"http.client"')

    sentry_sdk.init(
        dsn=sink.replace("//", "//key@") + "/1",
        transport=Count,
        traces_sample_rate=1,
        default_integrations=False,
        integrations=[HttpxIntegration(), Httpx2Integration()],
    )


def start_ddtrace():
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    class Count(TraceFilter):
        def process_trace(self, trace):
            spans["ddtrace"] += sum(span.name == "http.request" for span in trace)

    tracer.configure(trace_processors=[Count()])
    ddtrace.patch(httpx=True, httpx2=True)


async def post(library, is_async):
    arguments = {"url": url, "json": {"model": "m", "stream": True}}
    try:
        if is_async:
            async with library.AsyncClient(verify=False) as client:
                await client.post(**arguments)
        else:
            library.post(verify=False, **arguments)
    except httpx_liveness.StreamStalled:
        return "stalled"
    return "answered"


def try_all():
    import sentry_sdk

    spans.clear()
    with sentry_sdk.start_span(name="job"):
        ends = [asyncio.run(post(lib, mode)) for lib in (httpx, httpx2) for mode in (False, True)]
    sentry_sdk.flush()
    return {"ends": ends, "spans": dict(spans)}


steps = [start_opentelemetry, start_sentry, start_ddtrace]
steps.insert(0 if order == "first" else 3, lambda: httpx_liveness.install(stall_timeout=0.3))
for step in steps:
    step()
installed = try_all()
httpx_liveness.uninstall()
print(json.dumps({"installed": installed, "uninstalled": try_all()}))
