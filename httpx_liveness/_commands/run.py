"""Becomes the program, with a `sitecustomize` of ours on its PYTHONPATH.

So its arguments, `__main__`, exit status and signals are its own, and its children inherit ours.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STARTUP = os.path.join(_PACKAGE, "_install", "startup")


def run(
    program: list[str], mode: str | None, hosts: list[str], ledger: str | None, **settings: object
) -> int:
    """`mode` is Python's `-m` or `-c`. It returns only on Windows, or if nothing could start."""
    program = program[1:] if program[:1] == ["--"] else program
    if not program:
        return _refuse("name a script, a command, or -m and a module", 2)
    options = _interpreter_options()
    if options and (sys.flags.ignore_environment or sys.flags.no_site):
        return _refuse("Python's -E, -I and -S would leave the program unguarded", 2)

    command = [sys.executable, *options, *([mode] if mode else []), *program]
    is_script = mode or os.path.isfile(program[0]) or _is_runnable_folder(program[0])
    if not is_script and (executable := shutil.which(program[0])):
        command = [executable, *program[1:]]

    arguments = {name: value for name, value in settings.items() if value is not None}
    arguments["hosts"] = {pattern: {} for pattern in hosts}
    arguments["ledger"] = os.path.abspath(ledger) if ledger else None
    python_path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    os.environ.update(HTTPX_LIVENESS_RUN=json.dumps(arguments), PYTHONPATH=python_path)
    try:
        return _become(command)
    except OSError as error:
        return _refuse(f"cannot start {command[0]!r}: {error.strerror}", 126)


def _is_runnable_folder(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "__main__.py"))


def _refuse(reason: str, code: int) -> int:
    print(f"httpx-liveness run: {reason}", file=sys.stderr)
    return code


def _interpreter_options() -> list[str]:
    """Those before `-m httpx_liveness`. The console command's are its installer's, and stay out."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if spec is None or spec.name != "httpx_liveness.__main__":
        return []
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    cluster = last if last.startswith("-") else options.pop()  # It may be `-um` or `-mhttpx...`.
    letters = cluster.partition("m")[0]
    return options if letters == "-" else [*options, letters]


def _become(command: list[str]) -> int:
    if sys.platform != "win32":
        # Python ignores these, and that would be passed on.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(command[0], command)

    import subprocess  # Windows' `exec` starts another process, and does not wait for it.

    for number in (signal.SIGINT, signal.SIGBREAK):  # The console sends these to both of us.
        signal.signal(number, lambda *_: None)
    return subprocess.call(command, close_fds=False)
