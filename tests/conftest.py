import contextlib
import gc
import os
import socket
import threading

import hypothesis
import pytest
from support.clients import KINDS, Client
from support.pairs import pytest_addoption, pytest_collection_modifyitems  # noqa: F401
from support.tls import Authority

from httpx_liveness._queue import window
from httpx_liveness._runtime.memory import forget_all
from httpx_liveness.testing import FaultyProvider
from httpx_liveness.testing._server import Server


def pytest_configure(config):
    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=25 if config.getoption("each_once") else 150,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    # A full collection of all the imports and test cases can stop a test's server and its client
    # for longer than the limit that the test has set.
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("HTTPX_LIVENESS_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def authority():
    return Authority("provider.test")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["tcp", "tls"])
def tls(request, authority):
    return authority.server() if request.param == "tls" else None


@pytest.fixture
def make_client(stack, authority):
    def make(kind="httpx-sync", **arguments):
        return stack.enter_context(Client(kind, **{"verify": authority.client(), **arguments}))

    return make


@pytest.fixture
def connect(make_client, kind):
    """Makes a client of each of the six kinds in turn."""
    return lambda **arguments: make_client(kind, **arguments)


@pytest.fixture
def serve(stack):
    return lambda handle, **options: stack.enter_context(Server(handle, **options))


@pytest.fixture
def provide(stack):
    return lambda *names, **options: stack.enter_context(FaultyProvider(names, **options))


@pytest.fixture
def listener(stack):
    return stack.enter_context(socket.create_server(("127.0.0.1", 0)))


@pytest.fixture
def mute_port(stack):
    """Accepts connections, in the kernel, and never says a word."""
    return stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]


@pytest.fixture
def names(monkeypatch):
    """`provider.test` is loopback under a public-looking name. `hangs.test` never resolves."""
    real, release = socket.getaddrinfo, threading.Event()

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        name = host.decode() if isinstance(host, bytes) else host
        if flags & socket.AI_NUMERICHOST or not (name or "").endswith(".test"):
            return real(host, port, family, type, proto, flags)
        if name == "hangs.test":
            release.wait(30)
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return real("127.0.0.1", port, family, type, proto, flags)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield
    release.set()


@pytest.fixture
def narrow(monkeypatch):
    """One refusal pauses the queue, so that a test needs no 64 of them."""
    monkeypatch.setattr(window, "_FIRST_SIZE", 1.0)


@pytest.fixture(autouse=True)
def nothing_learnt():
    """The process remembers origins, and a later test's server may get an earlier one's port."""
    forget_all()
