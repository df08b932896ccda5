"""The manual's examples run, and its links and tables match the code."""

import dataclasses
import os
import re
import typing

import pytest
from support.checks import ROOT, python
from support.docs import examples

import httpx_liveness
from httpx_liveness._core import events
from httpx_liveness._progress import envelope, rules
from httpx_liveness.testing import ANSWER, BEHAVIOURS

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]
TESTED_IN_SDKS = ("docs/sdks.md", "docs/recipes.md")
RUN_TESTS = "[test() for name, test in list(globals().items()) if name.startswith('test_')]"


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in TESTED_IN_SDKS])
def test_the_examples_run(page, provide, tmp_path):
    url = provide("healthy", lifetime=100).url + "/v1"
    environment = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "key"}
    program = "\n".join([*(code for _, code in examples(page)), RUN_TESTS])
    output = python("-c", program, cwd=tmp_path, env=environment).stdout
    assert page != "README.md" or ANSWER in output


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([\w/.]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")
    ):
        text = ((ROOT / page).parent / target if target else ROOT / page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)$", text, re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
        assert not anchor or anchor in slugs


def test_the_architecture_has_a_row_for_each_event_of_the_race():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    rows = text.partition("| event |")[2].partition("\n\n")[0].splitlines()[2:]
    shown = {name for row in rows for name in re.findall("`(.+?)`", row.split("|")[1])}
    assert shown == {kind.__name__ for kind in typing.get_args(events.Event)}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings", httpx_liveness.Settings.__annotations__),
        ("testing", BEHAVIOURS),
        ("progress", envelope.ENVELOPE | rules._PINGS),
        ("observing", [field.name for field in dataclasses.fields(httpx_liveness.CallStatus)]),
        ("observing", typing.get_args(httpx_liveness.EventType)),
        ("errors", [kind.outcome for kind in httpx_liveness.LivenessError.__subclasses__()]),
    ],
)
def test_every_name_is_in_the_manual(page, names):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []
