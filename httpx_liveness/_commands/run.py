"""Becomes the program, with a `sitecustomize` of ours on its PYTHONPATH.

So its arguments, `__main__`, exit status and signals are its own, and its children inherit ours.
`_install/startup/sitecustomize.py` lists the variables that tell them what to do.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
from typing import Any

from .._settings import check, parse, parse_ledger
from .._text import printable
from .hosts import parse_hosts
from .launch import plan

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STARTUP = os.path.join(_PACKAGE, "_install", "startup")


def run(
    program: list[str],
    mode: str | None,
    config: str | None,
    hosts: list[str],
    ledger: str | None,
    quiet: bool,
    **settings: object,
) -> int:
    """`mode` is Python's `-m` or `-c`. It returns only on Windows, or if nothing could start."""
    program = program[1:] if program[:1] == ["--"] else program
    if not program:
        _say("name a script, a command, or -m and a module")
        return 2
    try:
        arguments = _with_file(config, settings)
        _add_hosts(arguments["hosts"], hosts, quiet)
        _choose_ledger(arguments, ledger)
    except ValueError as error:
        _say(str(error))
        return 2

    launch = plan(program, mode)
    if launch.obstacle:
        _say(launch.obstacle)
    _export(arguments, quiet, is_guarded=not launch.obstacle)
    if launch.ignores_environment:
        _hide_pythons_variables()
    try:
        return _become(launch.command)
    except OSError as error:
        _say(f"cannot start {launch.command[0]!r}: {error.strerror}")
        return 126


def _say(message: str) -> None:
    print(f"httpx-liveness run: {printable(message)}", file=sys.stderr, flush=True)


def _with_file(path: str | None, flags: dict[str, object]) -> dict[str, Any]:
    """The arguments for `install`."""
    arguments: dict[str, Any] = {"hosts": {}, "models": {}}
    if path is not None:
        from . import config  # Late, since a parser of TOML takes milliseconds to load.

        arguments |= config.read(path)
    arguments |= {name: value for name, value in flags.items() if value is not None}
    check({name: arguments.get(name) for name in flags})  # Some are wrong only together.
    return arguments


def _add_hosts(tables: dict[str, object], flags: list[str], quiet: bool) -> None:
    """After those of the file, since the first pattern that matches gives the settings."""
    try:
        hosts = [host for text in flags for host in parse_hosts(text)]
    except ValueError as error:
        raise ValueError(f"--host: {error}") from None
    for pattern, rest in hosts:
        tables.setdefault(pattern, {})
        if rest and not quiet:
            _say(f"--host knows no ports or paths, so every request to {pattern} is guarded")


def _choose_ledger(arguments: dict[str, Any], flag: str | None) -> None:
    """The path is made absolute, since the program and its children may run in other folders."""
    variable, path = "HTTPX_LIVENESS_LEDGER", None
    if (text := arguments.get("ledger") if flag is None else flag) is not None:
        try:
            path = parse_ledger(text)
        except ValueError as error:
            raise ValueError(f"--ledger: {error}") from None
        if path is None:
            os.environ[variable] = "off"
    else:
        with contextlib.suppress(ValueError):  # The guard warns of it with the other variables.
            path = parse_ledger(os.environ.get(variable, "").strip())
    arguments["ledger"] = path and os.path.abspath(os.path.expanduser(path))


def _rescues(arguments: dict[str, Any]) -> bool:
    """Whether `rescue_until` is on, for any call."""
    default: object = "off"
    with contextlib.suppress(ValueError):
        default = parse("rescue_until", os.environ.get("HTTPX_LIVENESS_RESCUE_UNTIL", "off"))
    tables = [*arguments["hosts"].values(), *arguments["models"].values()]
    values = {table.get("rescue_until", "off") for table in tables}
    return values | {arguments.get("rescue_until", default)} != {"off"}


def _export(arguments: dict[str, Any], quiet: bool, *, is_guarded: bool) -> None:
    line = "never" if quiet else "always" if _rescues(arguments) else "terminal"
    # Only a program that is itself guarded would remove the file again.
    mark = _unused_path() if is_guarded and line != "never" else ""
    os.environ.update(
        HTTPX_LIVENESS_RUN=json.dumps(arguments),
        HTTPX_LIVENESS_RUN_LINE=line,
        HTTPX_LIVENESS_RUN_MARK=mark,
        HTTPX_LIVENESS_RUN_PID=str(os.getpid()),
        PYTHONPATH=os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])),
    )


def _unused_path() -> str:
    """Empty where there is no folder for temporary files, as in a read-only container."""
    try:
        return os.path.join(tempfile.gettempdir(), f"httpx-liveness-{os.urandom(12).hex()}")
    except OSError:
        return ""


def _hide_pythons_variables() -> None:
    """Does what `-E` would have done. Our `sitecustomize` puts them back for the program."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTHON")}
    os.environ.update(HTTPX_LIVENESS_RUN_HIDDEN=json.dumps(hidden), PYTHONPATH=_STARTUP)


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
