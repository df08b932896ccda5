"""Real programs under `run --rescue-until end`, while one attempt in ten is spoiled."""

import json
import os
import random
import re
import subprocess
import sys
import typing
from collections import defaultdict

import pytest
from support.checks import ROOT

from httpx_liveness.testing import ANSWER, Fault, FaultyProvider, _fault

pytestmark = pytest.mark.timeout(300)

RUN = ("-m", "httpx_liveness", "run")
RESCUE = ("--rescue-until", "end", "--stall-timeout", "3s")
FAULTS = [
    Fault(manner, phase)
    for manner in (*typing.get_args(_fault.Manner), 429, 500, 529)
    for phase in typing.get_args(_fault.Phase)
    if manner != "finish"  # Each dialect has its own words for an answer that broke off.
]
LINE = re.compile(
    r"^httpx-liveness: (?P<calls>\d+) model calls?: \d+ answered, (?P<rescued>\d+) rescued"
    r".*, (?P<lost>\d+) lost; (?P<extra_requests>\d+) extra requests?"
    r"(?:, (?P<requests_refused>\d+) refused)?$",
    re.MULTILINE,
)


class Spoiler:
    """Picks the provider's behaviours. The order in which the prompts arrive changes nothing."""

    def __init__(self, otherwise="healthy"):
        self.attempts = defaultdict(list)
        self._otherwise = otherwise

    def __call__(self, request):
        prompt = re.search(rb"prompt \d+", request.body)[0].decode()
        dice = random.Random(f"{prompt}, attempt {len(self.attempts[prompt])}")
        behaviour = self._otherwise
        if dice.random() < 0.1:
            behaviour = dice.choice(FAULTS)
            if behaviour.manner == "loop" and not json.loads(request.body).get("stream"):
                behaviour = "padded_json"  # Once a document has begun, any byte is progress.
        self.attempts[prompt].append(behaviour)
        return behaviour

    def tally(self):
        """What the program's own must be, if every prompt was answered."""
        assert any(isinstance(first, Fault) for first, *_ in self.attempts.values())
        resends = [len(attempts) - 1 for attempts in self.attempts.values()]
        rescued = sum(map(bool, resends))
        return {"calls": len(resends), "rescued": rescued, "lost": 0, "resends": sum(resends)}


def added_up(tallies):
    """Whether a status counts as a refusal depends on how soon it came, so those two are joined."""
    sums = {name: sum(int(tally[name] or 0) for tally in tallies) for name in LINE.groupindex}
    sums["resends"] = sums.pop("extra_requests") + sums.pop("requests_refused")
    return sums


def assert_answered(process, count):
    assert "refused to reach" not in process.stderr
    assert json.loads(process.stdout.splitlines()[-1]) == [ANSWER] * count, process.stderr


@pytest.fixture
def run_batch(start, provide, tmp_path):
    """Checks the answers, and that the lines at exit, `report` and the provider all agree."""

    def run_batch(framework, count, *flags, otherwise="healthy", **options):
        spoiler, ledger = Spoiler(otherwise), tmp_path / "calls.jsonl"
        url = provide(spoiler, lifetime=300, **options).url
        process = start(
            *RUN, *RESCUE, *flags, "--ledger", ledger, "batches.py", framework, url, count
        )
        assert_answered(process, count)
        lines = list(LINE.finditer(process.stderr))
        report = json.loads(start("-m", "httpx_liveness", "report", "--json", ledger).stdout)
        assert added_up(lines) == added_up(report["groups"]) == spoiler.tally()
        assert len(spoiler.attempts) == count
        return len(lines), {json.loads(line)["pid"] for line in ledger.read_text().splitlines()}

    return run_batch


@pytest.fixture
def provide(stack):
    return lambda choose, **options: stack.enter_context(FaultyProvider(choose, **options))


def test_a_batch_through_async_litellm(run_batch):
    run_batch("litellm_batch", 60)


@pytest.mark.full
def test_500_prompts_at_once_through_async_litellm(run_batch):
    run_batch("litellm_batch", 500, "--stall-timeout", "20s")


@pytest.mark.full
def test_an_inspect_eval(run_batch):
    run_batch("inspect_eval", 30)


def test_an_async_langchain_chain(run_batch):
    run_batch("langchain_chain", 30)


@pytest.mark.full
def test_a_langchain_answer_that_is_held_for_longer_than_its_chunk_timer(run_batch, tmp_path):
    """The timer's 120 s cannot be scaled down, since a value of the user's own is left alone."""
    interval = 125 / len(ANSWER.split())
    flags = ("--stall-timeout", interval + 5)
    run_batch("langchain_chain", 30, *flags, otherwise="slow", interval=interval)
    calls = [
        json.loads(line)["call"] for line in (tmp_path / "calls.jsonl").read_text().splitlines()
    ]
    assert min(call["elapsed_seconds"] for call in calls if not call["active"]) > 120


def test_each_worker_of_a_pool_prints_its_line_and_the_ledger_has_every_call(run_batch):
    lines, processes = run_batch("pool_of_workers", 30)
    assert lines == len(processes) > 1


@pytest.fixture
def install(tmp_path):
    """Installs a command as a user would, from the index, into `tmp_path / "bin"`."""
    places = {"PIPX_HOME": "pipx", "PIPX_MAN_DIR": "man", "UV_TOOL_DIR": "tools"}
    places |= {"PIPX_BIN_DIR": "bin", "UV_TOOL_BIN_DIR": "bin"}
    environment = os.environ | {name: str(tmp_path / place) for name, place in places.items()}
    environment.pop("PYTHONPATH", None)

    def install(installer, package):
        command = [sys.executable, "-m", *installer.split(), "install", "--python", sys.executable]
        subprocess.run([*command, package], env=environment, cwd=tmp_path, check=True)

    return install


@pytest.mark.full
@pytest.mark.parametrize("installer", ["pipx", "uv tool"])
def test_the_llm_command_from_its_own_environment(installer, install, start, provide, tmp_path):
    install(installer, "llm")
    provider = provide([Fault("drop", "text"), "healthy"], lifetime=200)
    process = start(
        *(*RUN, *RESCUE, "llm", "-m", "gpt-4o-mini", "--key", "key", "Hello"),
        OPENAI_BASE_URL=provider.url + "/v1",
        PATH=str(tmp_path / "bin"),
    )
    assert process.stdout.strip() == ANSWER, process.stderr
    assert LINE.search(process.stderr)["rescued"] == "1"


@pytest.mark.full
@pytest.mark.parametrize("interpreter", [[], [sys.executable]], ids=["on the PATH", "by its path"])
def test_run_from_its_own_environment(interpreter, install, start, provide, tmp_path):
    install("uv tool", ROOT)
    spoiler, command = Spoiler(), tmp_path / "bin/httpx-liveness"
    program = [*interpreter, "batches.py", "one_by_one", provide(spoiler, lifetime=200).url, 30]
    become = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    process = start("-c", become, command, "run", *RESCUE, *program)
    assert_answered(process, 30)
    assert added_up([LINE.search(process.stderr)]) == spoiler.tally()
