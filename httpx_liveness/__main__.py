"""The command line. Only the command that was asked for is imported.

A command is the module of its name in `_commands`, whose `run` takes the parsed arguments by
name and returns the exit code, and an entry in `_commands.arguments.COMMANDS`.
"""

from __future__ import annotations

import importlib
import io
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from . import __version__
from ._commands.arguments import COMMANDS


def _run(command: str, arguments: dict[str, object]) -> int:
    code: int = importlib.import_module(f"httpx_liveness._commands.{command}").run(**arguments)
    return code


def _run_printing(command: str, arguments: dict[str, object]) -> int:
    """For a command whose output is ours: no character, Ctrl-C or closed pipe is a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(command, arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`. Leave nothing for the exit to flush.
        sys.stdout = io.StringIO()
        return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="httpx-liveness")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, summary) in COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    arguments = vars(parser.parse_args(argv))
    command = arguments.pop("command")
    return (_run if command == "run" else _run_printing)(command, arguments)


if __name__ == "__main__":
    sys.exit(main())
