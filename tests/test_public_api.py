import importlib
import inspect
import re
import typing

import pytest
from support.checks import ROOT
from support.clients import transport_class

import httpx_liveness

MODULES = ["httpx_liveness", *(f"httpx_liveness.{name}" for name in ("httpx2", "otel", "testing"))]


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield pytest.param(getattr(module, name), id=f"{module.__name__}.{name}")


@pytest.mark.parametrize("public", list(public_objects()))
def test_its_annotations_resolve_at_run_time(public):
    members = inspect.getmembers(public, inspect.isfunction) if inspect.isclass(public) else []
    ours = [member for _, member in members if member.__module__.startswith("httpx_liveness")]
    for annotated in filter(lambda o: inspect.isclass(o) or inspect.isfunction(o), [public, *ours]):
        assert not any(isinstance(hint, str) for hint in typing.get_type_hints(annotated).values())


def test_the_reference_has_every_name_method_and_argument():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", text))))
    names = {name for module in MODULES for name in importlib.import_module(module).__all__}
    functions = [param.values[0] for param in public_objects()]
    for kind in (*(transport_class("httpx", a) for a in (False, True)), httpx_liveness.Scope):
        members = {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}
        names |= members.keys()
        functions += members.values()
    described_elsewhere = {"CallStatus", "Event", "Scope", "SeenRequest", "Settings"}
    for function in functions:
        has_arguments = inspect.isfunction(function) or (
            inspect.isclass(function) and not issubclass(function, Exception)
        )
        if has_arguments and function.__name__ not in described_elsewhere:
            names |= inspect.signature(function).parameters.keys() - {"self"}
    assert names - documented == set()


def test_the_version_is_the_changelogs_newest():
    newest = re.search(r"^## (.+)$", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert httpx_liveness.__version__ == newest[1]


def test_the_literal_types_are_exported():
    hints = typing.get_type_hints(httpx_liveness.CallStatus)
    assert hints["phase"] == httpx_liveness.Phase
    assert typing.get_type_hints(httpx_liveness.Event)["type"] == httpx_liveness.EventType
    assert "stalled" in typing.get_args(httpx_liveness.Outcome)


def test_reprs(provide, make_client):
    client, job = make_client(stall_timeout=30), httpx_liveness.scope(label="a\nb", reconnects=1)
    stream = client.open(provide("comment_pings").url)
    assert repr(client.transport) == "<LivenessTransport for httpx stall_timeout=30, 1 in flight>"
    stream.close()
    other = transport_class("httpx2", is_async=True)(verify=False)
    assert repr(other) == "<AsyncLivenessTransport for httpx2, 0 in flight>"
    job.abort()
    assert repr(job) == r"<Scope label='a\nb' reconnects=1, aborted>"
