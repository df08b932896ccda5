"""`run` guards a program, which cannot otherwise tell that it is there."""

import json
import os
import signal
import site
import subprocess
import sys
import venv

import pytest
from support.checks import ROOT, posix_only, python
from support.clients import CHAT

from httpx_liveness import Settings

RUN = ("-m", "httpx_liveness", "run")
CALL = """
import sys, httpx
try:
    print(httpx.post(sys.argv[1], json={"model": "m", "stream": True}, verify=False).text[-8:])
except httpx.ReadTimeout as error:
    print(type(error).__name__)
"""
SELF_PORTRAIT = """
import sys
print(sys.argv, sys.path, __name__, __spec__ and __spec__.name, globals().get("__file__"))
print(sorted(globals()), sys.flags, sys.warnoptions, sys.stdout.errors, input())
raise ValueError("its own")
"""


@pytest.fixture
def start(tmp_path):
    """Runs Python in a folder of its own."""

    def start(*arguments, path=(), **options):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *path]))}
        return python(*arguments, cwd=tmp_path, env=environment, **options)

    return start


def test_a_hang_ends_and_is_in_the_ledger(start, provide, tmp_path):
    (tmp_path / "app.py").write_text("import os; os.chdir('..')" + CALL)
    flags = ["--stall-timeout", "0.2", "--label=job", "--ledger", "calls.jsonl"]
    url = provide("comment_pings").url + CHAT
    assert start(*RUN, *flags, "app.py", url).stdout == "StreamStalled\n"
    call = json.loads((tmp_path / "calls.jsonl").read_text().splitlines()[-1])["call"]
    assert (call["state"], call["label"]) == ("stalled", "job")


def test_a_hedge_rescues_a_call(start, provide):
    url = provide("comment_pings", "healthy").url + CHAT
    assert start(*RUN, "--hedge-after", "0.2", "-c", CALL, url).stdout.strip() == "[DONE]"


def test_a_named_host_is_guarded(start, provide):
    flags, url = ["--stall-timeout", "0.2", "--host", "127.*"], provide("comment_pings").url
    assert start(*RUN, *flags, "-c", CALL, url).stdout == "StreamStalled\n"


@pytest.mark.parametrize(
    ("options", "program"),
    [
        ([], ["app.py"]),
        (["-O", "-W", "ignore"], ["-m", "app"]),
        ([], ["-c", SELF_PORTRAIT]),
        ([], ["folder"]),
        ([], ["--", "app.py"]),
    ],
)
def test_the_program_sees_what_it_would_without_us(options, program, start, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("app.py", "folder/__main__.py"):
        (tmp_path / name).write_text(SELF_PORTRAIT)
    arguments = [*program, "--label", "its own", "--", "-h", "--probe", "-m", "", "é"]
    alone, guarded = (
        start(*options, *prefix, *arguments, check=False, input="typed\n") for prefix in ((), RUN)
    )
    assert "typed" in alone.stdout
    assert (guarded.stdout, guarded.stderr, guarded.returncode) == (alone.stdout, alone.stderr, 1)


@pytest.mark.parametrize("spelling", [["-Om", "httpx_liveness"], ["-Omhttpx_liveness"]])
def test_pythons_options_may_be_joined_and_the_exit_status_is_kept(spelling, start):
    program = "import sys; sys.exit(40 + sys.flags.optimize)"
    assert start(*spelling, "run", "-c", program, check=False).returncode == 41


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_the_program_is_the_process_that_gets_the_signals(name):
    # Short sleeps, since Python misses a signal that lands just before one until it is over.
    program = (
        "import os, time; print(os.getpid(), flush=True)\nfor _ in range(600): time.sleep(0.05)"
    )
    command, number = [sys.executable, *RUN, "-c", program], getattr(signal, name)
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(
            number, signal.SIG_DFL
        ),  # A background job ignores SIGINT.
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait(20) == -number


def test_children_are_guarded(start, provide, tmp_path):
    (tmp_path / "child.py").write_text(CALL)
    (tmp_path / "app.py").write_text("""
import multiprocessing, runpy, subprocess, sys
if __name__ == "__main__":
    subprocess.run([sys.executable, "child.py", sys.argv[1]])
    child = multiprocessing.get_context("spawn").Process(target=runpy.run_path, args=["child.py"])
    child.start()
    child.join()
""")
    result = start(*RUN, "--stall-timeout", "0.2", "app.py", provide("comment_pings").url + CHAT)
    assert result.stdout.split() == ["StreamStalled"] * 2


@pytest.mark.skipif("WINEPREFIX" in os.environ, reason="Wine lacks CopyFile2, which venv needs")
def test_a_python_that_lacks_the_package_is_guarded(provide, tmp_path):
    """It gets to see any packages only after it has started."""
    venv.create(tmp_path / "other")
    other = tmp_path / "other" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    (tmp_path / "app.py").write_text(f"import sys; sys.path += {site.getsitepackages()}" + CALL)
    flags, url = ["--stall-timeout", "0.2"], provide("silence").url + CHAT
    launch = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = (*RUN, *flags, "-c", launch, other, tmp_path / "app.py", url)
    assert python(*command, cwd=ROOT, env=environment).stdout == "StreamStalled\n"


@posix_only
def test_a_command_on_the_path(start, provide, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "$@"')
    (tmp_path / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    result = start(*RUN, "--stall-timeout", "0.2", "tool", CALL, provide("silence").url + CHAT)
    assert result.stdout == "StreamStalled\n"


@pytest.mark.parametrize("ending", ["", "import httpx", "import a_missing_module"])
def test_the_users_sitecustomize_runs_as_it_would(ending, start, provide, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"print('mine')\n{ending}")
    program = "import sys; print(getattr(sys.modules.get('sitecustomize'), '__file__', None))"
    alone = start("-c", program, path=[tmp_path])
    url, flags = provide("silence").url + CHAT, ["--stall-timeout", "0.2"]
    guarded = start(*RUN, *flags, "-c", program + CALL, url, path=[tmp_path])
    assert guarded.stdout.endswith(alone.stdout + "StreamStalled\n")
    assert ("a_missing_module" in guarded.stderr) is ("missing" in ending)


def test_a_program_that_never_imports_httpx_loads_next_to_nothing(start):
    program = "import sys; print(*sys.modules)"
    alone, guarded = (set(start(*prefix, "-c", program).stdout.split()) for prefix in ((), RUN))
    ours = {"httpx_liveness", "httpx_liveness._install", "httpx_liveness._install.imports"}
    assert guarded - alone - {"sitecustomize", "__future__"} == ours


def test_the_programs_own_uninstall_wins(start, provide):
    program = "import httpx_liveness; httpx_liveness.uninstall()" + CALL
    result = start(*RUN, "--max-call-seconds", "0.01", "-c", program, provide("slow").url + CHAT)
    assert result.stdout.strip() == "[DONE]"


def test_a_failure_to_guard_is_logged_and_the_program_goes_on(start, tmp_path):
    (tmp_path / "httpx.py").write_text("")
    result = start(*RUN, "-c", "import httpx; print('on')")
    assert result.stdout == "on\n"
    assert "cannot guard" in result.stderr


def test_every_setting_is_a_flag(start):
    words = start(*RUN, "--help").stdout.split()
    assert {"--" + name.replace("_", "-") for name in Settings.__annotations__} <= set(words)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RUN, "name a script"),
        ([*RUN, "--stall-timeout", "soon", "-c", "1"], "--stall-timeout: it must be a time"),
        ([*RUN, "--stal-timeout", "1", "-c", "1"], "unrecognized arguments: --stal-timeout"),
        ([*RUN, "no_such_script.py"], "no_such_script.py"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    result = python(*arguments, cwd=ROOT, check=False)
    assert result.returncode == 2
    assert message in result.stderr
