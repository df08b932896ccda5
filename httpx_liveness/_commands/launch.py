"""Works out what `run` must execute, so that the program's Python reads our `sitecustomize`."""

from __future__ import annotations

import os
import re
import shutil
import sys
from typing import NamedTuple

_PYTHON = r"(python|pypy)[\d.]*[tdw]?(\.exe)?"
_SCRIPTS = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


class Launch(NamedTuple):
    """A command, and what stands between it and the guard."""

    command: list[str]
    ignores_environment: bool = False
    """Whether a `-E` has been taken out of it, which `run` must make up for."""
    obstacle: str | None = None
    """Why it will not be guarded, or may not be."""


def plan(program: list[str], mode: str | None) -> Launch:
    """`mode` is Python's `-m` or `-c`."""
    executable = None if mode else _executable(program[0])
    if executable is None:
        return _python(_default_python(), [*_own_options(), *([mode] if mode else []), *program])
    command = [executable, *program[1:]]
    if _is_python(executable):
        return _python(executable, program[1:])

    head = _head(executable)
    shebang = os.fsdecode(head[2:].partition(b"\n")[0]).split() if head[:2] == b"#!" else []
    if shebang and os.path.basename(shebang[0]) == "env":
        shebang = [word for word in shebang[1:] if word != "-S"]
    if shebang and _is_python(shebang[0]):
        launch = _python(shutil.which(shebang[0]) or shebang[0], [*shebang[1:], *command])
        return launch if launch.ignores_environment else launch._replace(command=command)
    # Installers write the former for a long path. On Windows every console script is an .exe.
    if b"\n'''exec' " in head or sys.platform == "win32":
        return Launch(command)
    obstacle = f"{program[0]} is not a Python program, so only those that it starts are guarded"
    return Launch(command, obstacle=obstacle)


def _is_python(path: str) -> bool:
    return re.fullmatch(_PYTHON, os.path.basename(path).lower()) is not None


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(1024)
    except OSError:  # A program can be executable without being readable.
        return b"\0"


def _executable(name: str) -> str | None:
    """None if it is for Python to run, or to complain of."""
    if not os.path.isfile(name):  # A project's command often has the name of its package's folder.
        return shutil.which(name)
    if name.lower().endswith(_SCRIPTS) or not os.access(name, os.X_OK):
        return None
    head = _head(name)
    return name if b"\0" in head or (head[:2] == b"#!" and sys.platform != "win32") else None


def _default_python() -> str:
    """Ours, unless pipx or `uv tool` made it for us alone: the program's packages are not there."""
    if any(os.path.exists(os.path.join(sys.prefix, name)) for name in _TOOL_RECEIPTS):
        return shutil.which("python") or shutil.which("python3") or sys.executable
    return sys.executable


def _own_options() -> list[str]:
    """Those before `-m httpx_liveness`. The console command's are its installer's, and stay out."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if spec is None or spec.name != "httpx_liveness.__main__":
        return []
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    cluster = last if last.startswith("-") else options.pop()  # It may be `-um` or `-mhttpx...`.
    letters = cluster.partition("m")[0]
    return options if letters == "-" else [*options, letters]


def _python(interpreter: str, arguments: list[str]) -> Launch:
    """Takes out `-E`, which pipx puts in every command's shebang, and which hides PYTHONPATH."""
    rest, options, letters = list(arguments), [], ""
    # Letters that take no value, and then perhaps one that does, with its value or without.
    while rest and (option := re.fullmatch(r"-(?=\w)([^cmWX]*)(.?)(.*)", rest[0], re.DOTALL)):
        switches, last, value = option.groups()
        letters += switches
        del rest[0]
        if kept := switches.replace("E", "") + last + value:
            options.append(f"-{kept}")
        if last and not value and rest:
            options.append(rest.pop(0))
        if last in ("c", "m"):  # All that follows is the program's.
            break
    for letter in "IS":
        if letter in letters:
            obstacle = f"Python's -{letter} keeps the guard out, so this program is not guarded"
            return Launch([interpreter, *arguments], obstacle=obstacle)
    return Launch([interpreter, *options, *rest], ignores_environment="E" in letters)
