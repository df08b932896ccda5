import importlib
import os
import re
import socket

import pytest
from support.clients import transport_class
from support.docs import examples

import httpx_liveness
import httpx_liveness.httpx2

# Otherwise litellm fetches these files.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    real = socket.getaddrinfo

    def getaddrinfo(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost", b"localhost"):
            raise socket.gaierror(socket.EAI_NONAME, f"the tests do not look up {host}")
        return real(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


def in_async(code):
    """A sync recipe with the `Async` classes, as the page tells its reader to write it."""
    code = re.sub(
        r"\b(?=(LivenessTransport|OpenAI|Anthropic|Groq|Together|Client)\b)", "Async", code
    )
    code = code.replace("DefaultHttpxClient", "DefaultAsyncHttpxClient")
    return code.replace("\nclient =", "\nasync_client =")


@pytest.fixture
def recipe(monkeypatch):
    """Runs a block of docs/sdks.md, with our transports, or with stock ones in their place.

    `without` is a piece of the block to leave out.
    """
    classes = {
        (library, is_async, is_stock): transport_class(library, is_async, is_stock)
        for library in ("httpx", "httpx2")
        for is_async in (False, True)
        for is_stock in (False, True)
    }

    def run(heading, url, is_stock=False, without="", **settings):
        for name in ("OPENAI", "ANTHROPIC", "GROQ", "TOGETHER", "MISTRAL", "GEMINI"):
            monkeypatch.setenv(f"{name}_API_KEY", f"key for {url} {is_stock}")
        for name in (
            "ANTHROPIC_BASE_URL",
            "GROQ_BASE_URL",
            "OLLAMA_HOST",
            "GOOGLE_GEMINI_BASE_URL",
        ):
            monkeypatch.setenv(name, url)
        for name in ("OPENAI_BASE_URL", "TOGETHER_BASE_URL"):
            monkeypatch.setenv(name, url + "/v1")
        if "stall_timeout" in settings:  # It takes the place of both of a recipe's stall limits.
            settings.setdefault("first_progress_timeout", None)
        made, arguments = [], []
        for library, module in (("httpx", httpx_liveness), ("httpx2", httpx_liveness.httpx2)):
            for is_async, name in enumerate(("LivenessTransport", "AsyncLivenessTransport")):

                def make(kind=classes[library, is_async, is_stock], **own):
                    made.append(kind(verify=False, **({} if is_stock else own | settings)))
                    arguments.append(own)
                    return made[-1]

                monkeypatch.setattr(module, name, make)
        names = {"transports": made, "transport_arguments": arguments, "url": url}
        code = dict(examples("docs/sdks.md"))[heading]
        assert without in code
        code = code.replace(without, "")
        if heading == "litellm":  # Its recipe sets these for the whole process.
            litellm = importlib.import_module("litellm")
            for name in ("client_session", "aclient_session", "request_timeout"):
                monkeypatch.setattr(litellm, name, getattr(litellm, name))
        exec(code, names)
        if "client" in names and "Async" not in code:
            exec(in_async(code), names)
        return names

    return run
