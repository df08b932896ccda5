import json
import os
import pathlib
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.checks import ROOT, python

from httpx_liveness.testing._server import Server

APPS = pathlib.Path(__file__).parent / "apps"
# Whatever would call home, download a file or look for cloud credentials.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DD_CRASHTRACKING_ENABLED": "false",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_TRACE_STARTUP_LOGS": "false",
    "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    **dict.fromkeys((f"OTEL_{kind}_EXPORTER" for kind in ("LOGS", "METRICS", "TRACES")), "none"),
}


@pytest.fixture(scope="session")
def sink():
    """Takes what tracers export, and gives Vertex its access token."""

    def accept(peer):
        peer.read_body()
        peer.respond("application/json", b'{"access_token": "token", "expires_in": 3600}')

    with Server(accept, lifetime=1800) as server:
        yield server.url


@pytest.fixture(scope="session")
def start(sink, tmp_path_factory):
    """Runs Python with none of this machine's keys or proxies, and with apps/sitecustomize.py."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@project.test", "token_uri": sink}
    environment = {
        **OFFLINE,
        "DD_DOGSTATSD_URL": sink.replace("http", "udp"),
        "DD_TRACE_AGENT_URL": sink,
        "HOME": str(tmp_path_factory.mktemp("home")),
        "PATH": os.path.dirname(sys.executable),
        "PYTHONPATH": os.pathsep.join(map(str, [APPS, ROOT])),
        "SERVICE_ACCOUNT": json.dumps({**account, "private_key": key.decode()}),
    }

    def start(*arguments, check=True, **variables):
        options = {"cwd": APPS, "env": environment | variables, "input": "", "timeout": 280}
        return python(*arguments, check=check, **options)

    return start
