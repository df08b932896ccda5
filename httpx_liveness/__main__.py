"""The command line. Only the command that was asked for is imported.

A command is the module of its name in `_commands`, whose `run` takes the parsed arguments by
name and returns the exit code, and an entry in `_COMMANDS`.
"""

from __future__ import annotations

import importlib
import io
import sys
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from functools import partial

from ._settings import Settings, parse

_PATH_HELP = "the file that a transport was given as ledger="


def _demo(parser: ArgumentParser) -> None:
    """It takes no arguments."""


def _status(parser: ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 shown; 1 no ledger, or no such call in it; 2 cannot be read."
    add, add_view = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("path", metavar="PATH", help=_PATH_HELP)
    add("--label", metavar="L", help="only calls with this label, or like this pattern: 'job-*'")
    add(
        "--all",
        dest="every",
        action="store_true",
        help="every active call, instead of the newest; with --failed or --summary, the whole file",
    )
    add_view("--failed", action="store_true", help="the calls that failed most recently")
    add_view("--summary", action="store_true", help="counts of active calls and of the last hour's")
    add("--watch", action="store_true", help="refresh every second, until interrupted")
    add("--json", dest="as_json", action="store_true", help="print JSON")


def _report(parser: ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 shown; 1 no ledger, or no ended call in it; 2 cannot be read."
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _setting(name: str, text: str) -> object:
    try:
        return parse(name, text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _program(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
    parser.epilog = "The exit code is the program's."
    parser.allow_abbrev = False  # Or a flag of the program's could be an ambiguous one of ours.
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("program", nargs=REMAINDER, help="what to run, and its arguments")
    for flag, what in (("-m", "a module"), ("-c", "code")):
        add_mode(flag, dest="mode", action="store_const", const=flag, help=f"it is {what}")
    add("--ledger", metavar="PATH", help="a file to append the events to")
    add(
        "--host",
        dest="hosts",
        action="append",
        default=[],
        metavar="PATTERN",
        help="guard every request to this host, not only model calls; may be repeated",
    )
    add_setting = parser.add_argument_group("settings, as for a transport").add_argument
    for name in Settings.__annotations__:
        add_setting("--" + name.replace("_", "-"), type=partial(_setting, name), metavar="VALUE")


_COMMANDS: dict[str, tuple[Callable[[ArgumentParser], None], str]] = {
    "run": (_program, "run a Python program, and guard its model calls"),
    "demo": (_demo, "run a stock and a guarded client against a faulty provider"),
    "status": (_status, "show what the calls in a ledger are doing"),
    "report": (_report, "sum up a ledger by origin and model, and suggest limits"),
}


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
    parser = ArgumentParser(prog="python -m httpx_liveness")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, summary) in _COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary))
    arguments = vars(parser.parse_args(argv))
    command = arguments.pop("command")
    return (_run if command == "run" else _run_printing)(command, arguments)


if __name__ == "__main__":
    sys.exit(main())
