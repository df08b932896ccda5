"""`run` guards a program, which cannot otherwise tell that it is there."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.checks import ROOT, posix_only, python
from support.clients import CHAT
from support.run import CALL, RUN

SELF_PORTRAIT = """
import sys
print(sys.argv, sys.path, __name__, __spec__ and __spec__.name, globals().get("__file__"))
print(sorted(globals()), sys.flags, sys.warnoptions, sys.stdout.errors, input())
raise ValueError("its own")
"""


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


@pytest.mark.parametrize("host", ["127.*", "a.test, {url}/v1"])
def test_a_named_host_is_guarded(host, start, provide):
    url = provide("comment_pings").url
    result = start(*RUN, "--stall-timeout", "0.2", "--host", host.format(url=url), "-c", CALL, url)
    assert result.stdout == "StreamStalled\n"
    assert ("every request to 127.0.0.1 is guarded" in result.stderr) == ("url" in host)


def test_a_file_gives_the_settings_and_flags_win(start, provide, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "limits.toml").write_text(
        'label = "file"\nledger = "~/calls.jsonl"\n[models."m*"]\nstall_timeout = "200ms"'
    )
    url = provide("comment_pings").url + CHAT
    result = start(*RUN, "--config=~/limits.toml", "--label=flag", "-c", CALL, url)
    assert result.stdout == "StreamStalled\n"
    call = json.loads(start("-m", "httpx_liveness", "status", "~/calls.jsonl", "--json").stdout)
    assert (call["state"], call["label"]) == ("stalled", "flag")


@pytest.mark.parametrize(
    ("flags", "variable", "files"),
    [([], "off", []), (["--ledger=None"], "variable", []), ([], "variable", ["variable"])],
)
def test_the_ledgers_variable(flags, variable, files, start, provide, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPX_LIVENESS_LEDGER", variable)
    program = "import os; os.mkdir('in'); os.chdir('in')" + CALL
    start(*RUN, *flags, "-c", program, provide("healthy").url + CHAT)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", *files]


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


@posix_only
def test_a_command_comes_before_a_package_of_the_same_name(start, tmp_path, monkeypatch):
    for name, says in (("myapp/__main__.py", "package"), ("bin/myapp", "command")):
        (path := tmp_path / name).parent.mkdir()
        path.write_text(f"#!{sys.executable}\nprint({says!r})")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert [start(*RUN, name).stdout for name in ("myapp", "./myapp")] == ["command\n", "package\n"]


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RUN, "name a script"),
        ([*RUN, "--stall-timeout", "soon", "-c", "1"], "--stall-timeout: it must be a time"),
        ([*RUN, "--hedge-budget", "10", "-c", "1"], "from 0 to 1, not '10'"),
        ([*RUN, "--reconnects=2", "--max-attempts=2", "-c", "1"], "no room for reconnects=2"),
        ([*RUN, "--config", "absent.toml", "-c", "1"], "cannot read absent.toml"),
        ([*RUN, "--host", "https://", "-c", "1"], "--host: it must be a host"),
        ([*RUN, "--ledger", "true", "-c", "1"], "--ledger: it must be a path or off"),
        ([*RUN, "--stal-timeout", "1", "-c", "1"], "unrecognized arguments: --stal-timeout"),
        ([*RUN, "no_such_script.py"], "no_such_script.py"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    result = python(*arguments, cwd=ROOT, check=False)
    assert result.returncode == 2
    assert message in result.stderr


def test_importing_httpx_does_not_wait_for_a_library_that_another_thread_imports(start, tmp_path):
    (tmp_path / "langchain_anthropic").mkdir()
    (tmp_path / "langchain_anthropic/__init__.py").touch()
    (tmp_path / "langchain_anthropic/_stream_timeout.py").write_text("""
import __main__
DEFAULT_STREAM_CHUNK_TIMEOUT_S = 120
__main__.is_importing.set()
print(__main__.has_httpx.wait(5))
""")
    program = """
import threading
is_importing, has_httpx = threading.Event(), threading.Event()
other = threading.Thread(target=__import__, args=["langchain_anthropic._stream_timeout"])
other.start(), is_importing.wait()
import httpx
has_httpx.set(), other.join()
from langchain_anthropic import _stream_timeout
print(_stream_timeout.DEFAULT_STREAM_CHUNK_TIMEOUT_S)
"""
    assert start(*RUN, "--rescue-until=end", "-c", program).stdout.split() == ["True", "0.0"]


SPARE = (
    '[hosts."127.0.0.1"]\nspare = { base_url = "http://localhost/v1", api_key_env = "SPARE_KEY" }'
)


def test_a_spare_without_its_key_is_refused_at_the_start(start, tmp_path):
    (tmp_path / "limits.toml").write_text(SPARE)
    result = start(*RUN, "--config=limits.toml", "-c", "print('started')", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "SPARE_KEY, which is not set" in result.stderr


def test_a_child_that_is_denied_the_spares_key_is_still_guarded(
    start, provide, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPARE_KEY", "sk-secret")
    (tmp_path / "limits.toml").write_text(f"stall_timeout = 0.2\n{SPARE}")
    program = f"""
import os, subprocess, sys
del os.environ["SPARE_KEY"]
assert "sk-secret" not in repr(os.environ)
subprocess.run([sys.executable, "-c", {CALL!r}, sys.argv[1]])
"""
    result = start(*RUN, "--config=limits.toml", "-c", program, provide("silence").url + CHAT)
    assert result.stdout == "StreamStalled\n"
    assert "no spare for 127.0.0.1, since SPARE_KEY is not set" in result.stderr


@posix_only
@pytest.mark.parametrize(
    ("handler", "code"), [("lambda *_: os._exit(7)", 7), ("signal.SIG_DFL", -signal.SIGTERM)]
)
def test_a_child_of_a_worker_keeps_the_programs_own_handler(handler, code, start, provide):
    program = f"""
import multiprocessing, os, signal

def work():
    exec({CALL!r})
    signal.signal(signal.SIGTERM, {handler})
    if (child := os.fork()) == 0:
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start(), worker.join()
"""
    result = start(*RUN, "--rescue-until=end", "-c", program, provide("healthy").url + CHAT)
    assert int(result.stdout.split()[-1]) == code


@pytest.mark.parametrize("own_calls", [0, 1])
def test_a_parent_whose_children_made_the_calls_does_not_deny_them(
    own_calls, start, provide, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = f"""
import subprocess, sys
for _ in range(2):
    subprocess.run([sys.executable, "-c", {CALL!r}, sys.argv[1]])
exec({CALL!r} * {own_calls})
"""
    result = start(*RUN, "--rescue-until=end", "-c", program, provide("healthy").url + CHAT)
    lines = [line.split(": ")[1] for line in result.stderr.splitlines()]
    assert lines == ["1 model call"] * (2 + own_calls)
    assert list(tmp_path.iterdir()) == []


def test_a_program_without_httpx_hears_that_its_calls_are_not_guarded(start, provide):
    program = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], b'{}').read()"
    result = start(*RUN, "--rescue-until=end", "-c", program, provide("healthy").url + CHAT)
    warning, last = result.stderr.splitlines()
    assert "127.0.0.1 is not guarded, since it goes through http.client" in warning
    assert last.endswith("no model calls were guarded in this process")
