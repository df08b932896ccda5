import math
import warnings
from math import inf

import httpx
import pytest
from support.bodies import PING, repeats, sends, silent, token
from support.checks import ends_at
from support.core import make_info

import httpx_liveness
from httpx_liveness import LivenessTransport, StreamStalled, TCPKeepalive
from httpx_liveness._core.limits import Limits, is_local
from httpx_liveness._policy.precedence import Precedence
from httpx_liveness._settings import check
from httpx_liveness._transport.library import library_of

LEVELS = ["environment", "constructor", "host", "model", "outer scope", "inner scope", "call"]


def explicit(values):
    def at(level):
        return {"stall_timeout": values.get(level)}

    environ = {"HTTPX_LIVENESS_STALL_TIMEOUT": str(values.get("environment", ""))}
    precedence = Precedence(
        at("constructor"), {"*.Example.com": at("host")}, {"o3*": at("model")}, environ
    )
    return precedence.explicit("api.example.com", "o3-pro", [check(at(n)) for n in LEVELS[4:]])


@pytest.mark.parametrize("index", range(len(LEVELS)), ids=LEVELS)
@pytest.mark.parametrize(("value", "expected"), [(0.001, 0.001), (0, inf), (inf, inf)])
def test_each_level_beats_those_below_and_can_switch_a_limit_off(index, value, expected):
    values = dict.fromkeys(LEVELS[:index], 99) | {LEVELS[index]: value}
    assert Limits(explicit(values), make_info()).stall == expected


def test_every_level_reaches_a_real_call(provide, make_client, monkeypatch):
    url = provide("healthy").url
    monkeypatch.setenv("HTTPX_LIVENESS_LABEL", "environment")

    def label(client, **arguments):
        client.fetch(url, **arguments)
        return client.transport.status().label

    assert label(make_client()) == "environment"
    assert (
        label(make_client(label="constructor", hosts={"other": {"label": "no"}})) == "constructor"
    )
    hosts = {"127.*": {"label": "host"}, "*": {"label": "second match"}}
    client = make_client(label="constructor", hosts=hosts, models={"o3*": {"label": "model"}})
    assert label(client) == "host"
    assert label(client, json={"model": "o3-pro"}) == "model"
    with httpx_liveness.scope(label="outer"):
        assert (
            label(client, json={"model": "o3"}, scope=httpx_liveness.scope(reconnects=1)) == "outer"
        )
        assert label(client, scope=httpx_liveness.scope(label="inner")) == "inner"
        assert label(client, extensions={"liveness": {"label": "call"}}) == "call"
    assert label(client) == "host"


BAD = [
    ("stall_timeout", -1),
    ("max_call_seconds", math.nan),
    ("connect_timeout", "5"),
    ("drain_timeout", True),
    ("reconnects", 1.5),
    ("reconnects", inf),
    ("probe_failures", 2.0),
    ("label", 7),
    ("rescue_until", "always"),
    ("rescue_until", True),
    ("max_attempts", 0),
    ("max_attempts", inf),
    ("outage_seconds", -1),
    ("hedge_budget", 10),
    ("stal_timeout", 5),
]


@pytest.mark.parametrize(("name", "value"), BAD)
def test_a_bad_setting_raises_at_once_and_names_itself(name, value, provide, make_client):
    provider, bad = provide("healthy"), {name: value}
    for attempt in (
        lambda: LivenessTransport(**bad),
        lambda: LivenessTransport(hosts={"*": bad}),
        lambda: LivenessTransport(models={"*": bad}),
        lambda: httpx_liveness.scope(**bad),
        lambda: make_client().fetch(provider.url, extensions={"liveness": bad}),
    ):
        with pytest.raises((TypeError, ValueError), match=name):
            attempt()
    assert not provider.requests


async def coroutine_hook(event):
    raise AssertionError


@pytest.mark.parametrize(
    "arguments",
    [
        {"hosts": ["a"]},
        {"models": {"a": 5}},
        {"tcp_keepalive": 60},
        {"is_progress": "yes"},
        {"probe": coroutine_hook},
        {"on_event": coroutine_hook},
        {"ledger": 3},
    ],
)
def test_so_does_any_other_bad_argument(arguments):
    with pytest.raises(TypeError, match=next(iter(arguments))):
        LivenessTransport(**arguments)


@pytest.mark.parametrize("arguments", [{"idle": 0}, {"interval": 1.5}, {"count": 128}])
def test_and_a_bad_keepalive(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        TCPKeepalive(**arguments)


@pytest.mark.parametrize("text", ["soon", "-3", "nan"])
def test_a_bad_environment_value_warns_once_and_is_ignored(text):
    environ = {"HTTPX_LIVENESS_STALL_TIMEOUT": text, "HTTPX_LIVENESS_RECONNECTS": " 2 "}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layers = [Precedence({}, None, None, environ).explicit("h", None, []) for _ in range(2)]
    assert layers == [{"reconnects": 2}] * 2
    assert ["HTTPX_LIVENESS_STALL_TIMEOUT" in str(w.message) for w in caught] == [True]


def test_the_settings_of_a_rescue_are_stored_as_the_policy_reads_them():
    given = {"rescue_until": "off", "max_attempts": 1, "outage_seconds": 0, "hold_seconds": 0}
    assert check(given) == given | {"hold_seconds": inf}


def test_reconnects_need_room_in_max_attempts():
    assert check({"reconnects": 2, "max_attempts": 3})
    with pytest.raises(ValueError, match=r"max_attempts=2 .* reconnects=2"):
        check({"reconnects": 2, "max_attempts": 2})
    environ = {"HTTPX_LIVENESS_RECONNECTS": "2", "HTTPX_LIVENESS_MAX_ATTEMPTS": "2"}
    with pytest.warns(UserWarning, match=r"max_attempts=2 .* reconnects=2"):
        assert Precedence({}, None, None, environ).base == {"reconnects": 2}


def test_what_is_local():
    for host in (
        *("127.0.0.9", "10.1.2.3", "172.31.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
        *("::1", "fd00::1", "fe80::1%eth0", "::ffff:10.0.0.1", "localhost", "gpu", "LOCALHOST."),
        *("a.localhost", "a.local", "a.lan", "a.b.internal", "a.home.arpa"),
    ):
        assert is_local(host), host
    for host in ("api.openai.com", "8.8.8.8", "172.32.0.1", "198.18.0.1", "2606:4700::1", "a.plan"):
        assert not is_local(host), host


def limits_of(settings=(), wants_stream=True, is_subscription=False, is_model_call=True, **facts):
    info = make_info(
        wants_stream=wants_stream, is_subscription=is_subscription, is_model_call=is_model_call
    )
    return Limits(check(dict(settings)), info, **facts)


def three(settings=(), **facts):
    limits = limits_of(settings, **facts)
    return limits.stall, limits.first_progress, limits.ceiling


def test_the_defaults():
    assert three() == (600, 600, 1800)
    assert three(local=True) == (1800, 1800, inf)
    assert (limits_of().connect, limits_of(client_connect=True).connect) == (30, inf)
    assert limits_of({"connect_timeout": 3}, client_connect=True).connect == 3
    assert limits_of().require_complete


def test_by_default_only_remote_model_calls_and_streams_are_probed():
    plain = {"is_model_call": False, "wants_stream": False}
    assert limits_of(wants_stream=False).probe_interval == 300
    assert limits_of(is_model_call=False).probe_interval == 300
    assert limits_of(local=True).probe_interval == limits_of(**plain).probe_interval == inf
    assert limits_of({"probe_interval": 9}, **plain).probe_interval == 9


def test_the_default_stall_limit_rises_to_a_chosen_read_timeout():
    assert three(client_read=3600) == (3600, 3600, 3630)
    assert three(client_read=60) == (600, 600, 1800)
    assert three({"stall_timeout": 9}, client_read=3600)[0] == 9


def test_the_default_ceiling_never_pre_empts_a_stall_limit():
    assert three({"stall_timeout": 3000}) == (3000, 3000, 3030)
    assert three({"first_progress_timeout": 2000, "connect_timeout": 5}) == (600, 2000, 2005)
    assert three({"stall_timeout": 0}) == (inf, inf, 1800)
    assert three({"stall_timeout": 3000, "max_call_seconds": 10}) == (3000, 3000, 10)


def test_a_call_without_a_stream_may_be_silent_up_to_its_ceiling():
    assert three(wants_stream=False) == (600, inf, 1800)
    assert three(wants_stream=False, local=True) == (1800, 1800, inf)
    assert three({"max_call_seconds": 0}, wants_stream=False) == (600, 600, inf)
    assert three({"stall_timeout": 9}, wants_stream=False) == (9, 9, 1800)


@pytest.mark.parametrize(
    ("settings", "is_subscription", "sse", "expected"),
    [
        ({}, True, False, (600, 600, inf)),
        ({}, True, True, (inf, inf, inf)),
        ({"stall_timeout": 9, "max_call_seconds": 20}, True, True, (9, 9, 20)),
        ({}, False, True, (600, inf, 1800)),
    ],
)
def test_a_get_loses_its_defaults_at_the_headers(settings, is_subscription, sse, expected):
    limits = limits_of(settings, wants_stream=False, is_subscription=is_subscription)
    limits.headers_arrived(announce_sse=sse)
    assert (limits.stall, limits.first_progress, limits.ceiling) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"json": {"stream": True}}, 600),
        ({"json": {}, "headers": {"Accept": "application/json, Text/Event-Stream"}}, 600),
        ({"json": {}, "params": {"key": "k", "alt": "sse"}}, 600),
        ({"json": {"stream": False, "options": {"stream": True}}}, inf),
    ],
)
def test_the_ways_to_ask_for_a_stream(arguments, expected, names, provide, make_client):
    client = make_client()
    client.fetch(provide("healthy").url.replace("127.0.0.1", "provider.test"), **arguments)
    assert client.transport._state.newest.limits.first_progress == expected


def test_which_client_timeouts_give_way():
    default = httpx.Client(verify=False).timeout

    def kept(timeout):
        return tuple(
            library_of(httpx.Request("GET", "/")).chosen_timeouts(timeout.as_dict()).values()
        )

    assert kept(default) == (None, None, None, 5)
    assert kept(httpx.Timeout(600, connect=5)) == (None, None, None, 600)
    assert kept(httpx.Timeout(600, connect=5, write=7)) == (None, None, 7, 600)
    assert kept(httpx.Timeout(5.0)) == (5, 5, 5, 5)
    assert kept(httpx.Timeout(600)) == (600, 600, 600, 600)
    assert kept(httpx.Timeout(60, connect=5)) == (5, 60, 60, 60)


def test_a_chosen_read_timeout_raises_the_stock_error(serve, connect):
    client = connect()
    with ends_at(0.2, client.lib.ReadTimeout) as caught:
        client.fetch(serve(silent).url, timeout=client.lib.Timeout(None, read=0.2))
    assert httpx_liveness.find_error(caught.value) is None
    assert client.transport.status().state == "failed"


def test_a_read_timeout_lowered_after_the_headers_counts_only_on_an_error(serve, connect):
    client = connect()
    slow = client.open(serve(sends(token(), interval=0.3)).url)
    slow.response.request.extensions["timeout"]["read"] = 0.05
    assert slow.rest() == token()
    error = client.open(serve(sends(status=429, then="pause")).url)
    error.response.request.extensions["timeout"] = {"read": 0.05}
    with ends_at(0.05, client.lib.ReadTimeout):
        error.rest()


def test_the_callers_request_is_not_changed(provide, connect):
    request = connect().fetch(provide("healthy").url).request
    assert request.extensions == {"timeout": dict.fromkeys(["connect", "read", "write", "pool"], 5)}


def test_first_progress_has_its_own_limit(serve, make_client):
    client = make_client(first_progress_timeout=0.2, stall_timeout=20)
    with ends_at(0.2, StreamStalled, "first_progress_timeout=0.2"):
        client.fetch(serve(repeats(PING)).url)
    client = make_client(first_progress_timeout=20, stall_timeout=0.2)
    with ends_at(0.7, StreamStalled, "stall_timeout=0.2"):
        client.fetch(serve(sends(token(), interval=0.5, then="pause")).url)
