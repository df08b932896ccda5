"""OpenTelemetry, sentry and ddtrace, each of which patches httpx too."""

import json

import pytest
from support.clients import CHAT

FOUR_EACH = {"opentelemetry": 4, "sentry": 4, "ddtrace": 4}
CALL = """
import runpy, sys, httpx
runpy.run_path("sitecustomize.py")  # OpenTelemetry's launcher hides it.
try:
    httpx.post(sys.argv[1], verify=False)
except httpx.ReadTimeout as error:
    print(type(error).__name__)
"""


@pytest.mark.parametrize("order", ["first", "last"])
def test_each_sees_each_call_once_and_outlasts_uninstall(order, start, provide, sink):
    provider = provide(*["comment_pings"] * 4, "healthy", lifetime=100)
    assert json.loads(start("tracers.py", order, provider.url + CHAT, sink).stdout) == {
        "installed": {"ends": ["stalled"] * 4, "spans": FOUR_EACH},
        "uninstalled": {"ends": ["answered"] * 4, "spans": FOUR_EACH},
    }


RUN = ["python", "-m", "httpx_liveness", "run", "--stall-timeout", "0.3"]


@pytest.mark.parametrize(
    ("launchers", "header"),
    [
        (["ddtrace-run", *RUN], "x-datadog-trace-id"),
        ([*RUN, "ddtrace-run", "python"], "x-datadog-trace-id"),
        (["opentelemetry-instrument", *RUN], "traceparent"),
    ],
)
def test_with_their_launchers(launchers, header, start, provide):
    provider = provide("comment_pings", lifetime=100)
    launch = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    command = ("-c", launch, *launchers, "-c", CALL, provider.url + CHAT)
    process = start(*command, OTEL_PYTHON_TRACER_PROVIDER="sdk_tracer_provider")
    assert process.stdout == "StreamStalled\n"
    assert header in provider.requests[0].headers
