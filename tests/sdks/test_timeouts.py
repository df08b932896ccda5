"""The timeouts that reach the connection with each recipe, and without its line about them."""

import traceback

import httpcore
import httpcore2
import pytest
from drivers import DRIVERS, ask

DAY = 86_400
both_modes = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@pytest.fixture
def timeouts(monkeypatch):
    """Each request's timeouts as httpcore holds them. It looks at them again for the body."""
    seen = []

    def watch(kind, name):
        send = getattr(kind, name)

        def noting(connection, request):
            seen.append(request.extensions["timeout"])
            return send(connection, request)

        monkeypatch.setattr(kind, name, noting)

    for module in (httpcore, httpcore2):
        watch(module.HTTP11Connection, "handle_request")
        watch(module.AsyncHTTP11Connection, "handle_async_request")
    return seen


@pytest.fixture
def provider(provide):
    return provide("healthy", lifetime=100)


@both_modes
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("sdk", [sdk for sdk in DRIVERS if not sdk.startswith("openai_on_httpx")])
def test_no_recipe_leaves_a_timeout_that_cuts_a_healthy_call(
    sdk, is_async, stream, recipe, provider, timeouts
):
    ask(sdk, recipe(DRIVERS[sdk][0], provider.url), is_async, stream)
    limit = DAY if sdk.startswith(("mistral", "litellm")) else None
    assert [(seen["connect"], seen["read"], seen["write"]) for seen in timeouts] == [(limit,) * 3]


@both_modes
@pytest.mark.parametrize(
    ("sdk", "line", "seconds"),
    [
        ("groq", "timeout=None", 60),
        ("together", "timeout=None", 60),
        ("mistral", "timeout_ms=86_400_000,", 300),
        ("litellm-openai", "litellm.request_timeout = 86_400", 600),
    ],
)
def test_without_its_line_an_sdks_default_stays(
    sdk, line, seconds, is_async, recipe, provider, timeouts
):
    ask(sdk, recipe(DRIVERS[sdk][0], provider.url, without=line), is_async, stream=True)
    assert [seen["read"] for seen in timeouts] == [seconds]


@both_modes
@pytest.mark.parametrize("sdk", ["mistral", "litellm-anthropic"])
def test_a_day_does_not_cover_connecting(sdk, is_async, recipe, mute_port):
    names = recipe(DRIVERS[sdk][0], f"https://127.0.0.1:{mute_port}", connect_timeout=0.1)
    limits = {"connect_timeout": 30, "stall_timeout": 600}
    limits["first_progress_timeout"] = limits["max_call_seconds"] = 1800
    assert names["transport_arguments"] == [limits] * 2
    with pytest.raises(Exception) as caught:
        ask(sdk, names, is_async, stream=True)
    assert "connect_timeout=0.1" in "".join(traceback.format_exception(caught.value))


@both_modes
@pytest.mark.parametrize(("is_stock", "seconds"), [(True, 300), (False, None)])
def test_anthropics_idle_limit_is_lifted(is_stock, seconds, is_async, recipe, provider, timeouts):
    ask("anthropic", recipe("anthropic", provider.url, is_stock), is_async, stream=True)
    assert [seen["read"] for seen in timeouts] == [seconds]


@pytest.fixture
def ask_google(recipe, provider):
    """Runs pydantic-ai's recipe, and asks through the provider that `make` gives, if any."""

    def run(make=None):
        names = recipe("pydantic-ai with Google", provider.url)
        if make:
            own = names["GoogleProvider"](base_url=provider.url, **make(names["http_client"]))
            names["agent"] = names["Agent"](names["GoogleModel"]("m", provider=own))
        ask("pydantic-ai-google", names, is_async=True, stream=True)

    return run


@pytest.mark.filterwarnings("ignore:The `http_client` passed to the Google provider")
@pytest.mark.parametrize(("is_off", "seconds"), [(False, 5), (True, 600)])
def test_pydantic_ai_pins_the_timeout_of_a_bare_http_client(is_off, seconds, ask_google, timeouts):
    def bare(http_client):
        if is_off:
            http_client.timeout = None
        return {"http_client": http_client}

    ask_google(bare)
    assert [seen["read"] for seen in timeouts] == [seconds]


def test_google_is_asked_for_as_long_as_pydantic_ai_would_ask(ask_google, provider):
    ask_google()
    ask_google(lambda http_client: {})
    ours, stock = (request.headers["x-server-timeout"] for request in provider.requests)
    assert ours == stock
