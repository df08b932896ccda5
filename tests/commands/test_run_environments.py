"""`run` reaches programs in other environments, and says so where it cannot."""

import importlib.metadata
import importlib.util
import os
import pathlib
import sys
import venv

import pytest
from support.checks import posix_only
from support.clients import CHAT
from support.run import CALL, RUN

from httpx_liveness._commands import launch

pytestmark = posix_only

ASYNC_CALL = """
import asyncio, importlib.util, sys, httpx
assert not importlib.util.find_spec("sniffio")
async def call():
    async with httpx.AsyncClient(verify=False) as client:
        await client.post(sys.argv[1], json={"model": "m", "stream": True})
try:
    asyncio.run(call())
except httpx.ReadTimeout as error:
    print(type(error).__name__)
"""
NEEDED_BY_HTTPX = ("httpx", "httpcore", "h11", "anyio", "certifi", "idna")
if "sniffio" in importlib.metadata.requires("httpx"):  # The oldest does.
    NEEDED_BY_HTTPX += ("sniffio",)
NEEDED_BY_ANYIO = ("typing_extensions", "exceptiongroup")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The Python of an environment that has only httpx, and what that needs."""
    folder = tmp_path_factory.mktemp("other")
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for spec in filter(None, map(importlib.util.find_spec, NEEDED_BY_HTTPX + NEEDED_BY_ANYIO)):
        source = pathlib.Path(spec.origin)
        source = source.parent if spec.submodule_search_locations else source
        (packages / source.name).symlink_to(source)
    return folder / "bin/python"


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts a command of that text on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def command(text, name="tool"):
        (path := tmp_path / "bin" / name).write_text(text)
        path.chmod(0o755)
        return str(path)

    return command


@pytest.fixture
def hang(start, provide):
    url = provide("silence").url + CHAT
    return lambda *program, **options: start(*RUN, "--stall-timeout=0.2", *program, url, **options)


@pytest.mark.parametrize("code", [CALL, ASYNC_CALL], ids=["sync", "async"])
def test_an_interpreter_by_its_path(code, other, hang):
    if code is ASYNC_CALL and "sniffio" in str(importlib.metadata.requires("httpx")):
        pytest.skip("this httpx needs sniffio itself")
    result = hang(other, "-c", code)
    assert result.stdout == "StreamStalled\n" and "httpx-liveness run" not in result.stderr


def test_a_child_in_another_environment(other, hang):
    launcher = "import os, subprocess, sys; p = os.environ['PYTHONPATH'].split(':')[0]\n"
    launcher += "subprocess.run(sys.argv[1:], env={**os.environ, 'PYTHONPATH': p})"
    assert hang("-c", launcher, other, "-c", CALL).stdout == "StreamStalled\n"


def test_a_command_from_pipx_is_guarded_and_still_ignores_pythonpath(
    other, command, hang, tmp_path
):
    (tmp_path / "httpx.py").write_text("raise SystemExit('the wrong httpx')")
    shows = "import os, sys; print(sys.argv[0], os.environ['PYTHONPATH'].split(':')[-1])"
    path = command(f"#!{other} -E\n{shows}{CALL}")
    assert hang("tool", path=[tmp_path]).stdout.split() == [path, str(tmp_path), "StreamStalled"]


def test_a_shell_script_passes_the_guard_on_and_run_says_that_it_is_one(command, hang):
    command(f'#!/bin/sh\nexec "{sys.executable}" -c "$@"')
    result = hang("tool", CALL)
    assert result.stdout == "StreamStalled\n" and "tool is not a Python program" in result.stderr


def test_an_isolated_python_runs_and_run_says_that_it_is_not_guarded(other, start):
    result = start(*RUN, other, "-I", "-c", "print('on')")
    assert result.stdout == "on\n" and "-I keeps the guard out" in result.stderr


@pytest.mark.parametrize(
    ("given", "kept", "hides"),
    [
        ("-E app.py -E", "app.py -E", True),
        ("-uEs -W error -X dev -m app -I", "-us -W error -X dev -m app -I", True),
        ("-Ec -I", "-c -I", True),
        ("-WE -cE", "-WE -cE", False),
        ("- -E", "- -E", False),
    ],
)
def test_only_pythons_own_dash_e_is_taken_out(given, kept, hides):
    plan = launch.plan([sys.executable, *given.split()], None)
    assert plan == ([sys.executable, *kept.split()], hides, None)


@pytest.mark.parametrize(
    ("name", "text", "is_command"),
    [
        ("pytest", "#!/elsewhere/bin/python3.12\n", True),
        ("pytest", "#!/usr/bin/env -S python3 -u\n", True),
        ("pytest", "#!/bin/sh\n'''exec' \"/a long path/python\" \"$0\" \"$@\"\n' '''", True),
        ("app.py", "#!/elsewhere/bin/python\n", False),
        ("app", "print('no shebang')", False),
    ],
)
def test_an_executable_file_is_a_command_unless_it_is_a_script(name, text, is_command, command):
    path = command(text, name)
    assert launch.plan([path], None) == (
        [path] if is_command else [sys.executable, path],
        False,
        None,
    )


def test_from_a_tools_own_environment_a_script_runs_on_the_users_python(
    command, tmp_path, monkeypatch
):
    users = command("", "python")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert launch.plan(["app.py"], None).command == [sys.executable, "app.py"]
    (tmp_path / "uv-receipt.toml").touch()
    assert launch.plan(["app.py"], None).command == [users, "app.py"]
