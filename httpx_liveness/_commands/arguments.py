"""Each command's arguments and help. `run` loads this before any program, so it imports little."""

from __future__ import annotations

import os
import time
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial

from .._settings import parse, parse_seconds

# Each setting's kind of value, its meaning and its default.
_SETTINGS = {
    "rescue_until": (
        "{output,text,end,off}",
        "hold each answer this far, to replace a failed attempt unseen; a resend is billed",
        "off",
    ),
    "max_attempts": (
        "N",
        "the most requests for one call, with an SDK's retries but without a queue's refusals",
        "5",
    ),
    "outage_seconds": (
        "TIME",
        "how long refused calls wait together while none is answered; off is no queue",
        "with --rescue-until end, 2m, and 10m after an answer; else off",
    ),
    "hold_seconds": (
        "TIME",
        "from this long into a call, its next output is no longer held back",
        "90s with --rescue-until text, else off",
    ),
    "stall_timeout": (
        "TIME",
        "the longest wait for progress, which keep-alives are not",
        "10m; 30m on a local host",
    ),
    "first_progress_timeout": ("TIME", "the same, for the first progress", "the stall timeout"),
    "first_output_timeout": ("TIME", "the longest wait for the first output", "off"),
    "max_call_seconds": (
        "TIME",
        "the ceiling on a call with all its attempts",
        "30m; off on a local host",
    ),
    "connect_timeout": ("TIME", "for name lookup, TCP, proxy and TLS together", "30s"),
    "drain_timeout": ("TIME", "how long a body may stay open after its answer", "2s"),
    "repeat_limit": ("N", "how many equal deltas in a row are a loop", "256"),
    "require_complete": ("BOOL", "whether half an answer raises", "true"),
    "reconnects": ("N", "how often any call is sent again if it fails before its output", "0"),
    "hedge_after": (
        "TIME",
        "how long without output until a second attempt goes beside the first, or auto",
        "off; auto with --rescue-until, except on a local host",
    ),
    "hedge_budget": ("SHARE", "the share of calls that may be hedged, from 0 to 1", "0.1"),
    "breaker_threshold": ("N", "how many stalls in a row stop the calls to an origin", "off"),
    "breaker_cooldown": ("TIME", "how long until a call may try that origin again", "1m"),
    "probe_interval": (
        "TIME",
        "how long without a byte until the origin is probed",
        "5m; off on a local host",
    ),
    "probe_timeout": ("TIME", "how long a probe waits for a response", "30s"),
    "probe_failures": ("N", "how many failed probes in a row end the call", "3"),
    "heartbeat_interval": ("TIME", "how often a call reports what it is doing", "2m"),
    "enforce": ("BOOL", "with false, limits are only reported, and end nothing", "true"),
    "label": ("TEXT", "your name for the calls, in the log and the ledger", "none"),
}


def _setting(name: str, text: str) -> object:
    try:
        return parse(name, text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _moment(text: str) -> float:
    """In seconds since the epoch. A date without a zone is in the local one."""
    from datetime import datetime

    try:
        if "-" in text:  # Python 3.10 does not know the Z.
            return datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00")).timestamp()
        if (ago := parse_seconds(text)) >= 0:
            return time.time() - ago
    except (ValueError, OverflowError, OSError):
        pass
    wanted = "a time ago such as 90m or 7d, or a date such as 2026-03-01 or 2026-03-01T14:30"
    raise ArgumentTypeError(f"it must be {wanted}, not {text!r}")


def _run(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
    parser.epilog = "The exit code is the program's, or 2 if these arguments are wrong."
    parser.allow_abbrev = False  # Or a flag of the program's could be an ambiguous one of ours.
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("program", nargs=REMAINDER, help="what to run, and its arguments")
    for flag, what in (("-m", "a module"), ("-c", "code")):
        add_mode(flag, dest="mode", action="store_const", const=flag, help=f"the program is {what}")
    add(
        "--config",
        metavar="FILE",
        type=os.path.expanduser,
        help="settings in TOML, as `report --toml` prints them; flags win (default: none)",
    )
    add(
        "--ledger",
        metavar="PATH",
        help="a file to append the events to, or off (default: $HTTPX_LIVENESS_LEDGER, else off)",
    )
    add(
        "--host",
        dest="hosts",
        action="append",
        default=[],
        metavar="PATTERN",
        help="guard every request to this host; may be repeated (default: only model calls)",
    )
    add(
        "--quiet",
        action="store_true",
        help="print no count of the calls at exit (default: on a terminal, or with --rescue-until)",
    )
    settings = parser.add_argument_group(
        "settings", "A TIME is in seconds, or like 30s, 2m or 1.5h. `off` switches a limit off."
    )
    for name, (kind, meaning, default) in _SETTINGS.items():
        settings.add_argument(
            "--" + name.replace("_", "-"),
            type=partial(_setting, name),
            metavar=kind,
            help=f"{meaning} (default: {default})",
        )


def _demo(parser: ArgumentParser) -> None:
    """It takes no arguments."""


def _ledger_and_label(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", type=os.path.expanduser, help="the ledger: see `run --ledger`"
    )
    parser.add_argument(
        "--label",
        metavar="L",
        help="only calls with this label, or like this pattern: 'job-*' (default: all calls)",
    )


def _status(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Active calls are looked for in the last 8 MiB, or back to two heartbeat intervals or to "
        "the start of the oldest waiting call, if that is further. A call whose process stopped "
        "before then is not listed. A summary has up to 100 pairs of origin and model. "
        "Exit codes: 0 shown; 1 no ledger, or no such call in it; 2 cannot be read."
    )
    _ledger_and_label(parser)
    add, add_view = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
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
    parser.epilog = (
        "Percentiles are within 1%. Past 2,000 pairs of origin and model, or 300 characters in a "
        "name, calls are shown together and get no suggestion. Up to 50,000 calls in flight are "
        "followed, and 20,000 failures to their retries. "
        "Exit codes: 0 shown; 1 no ledger, or no call in it; 2 cannot be read."
    )
    _ledger_and_label(parser)
    parser.add_argument(
        "--since",
        metavar="WHEN",
        type=_moment,
        help="only calls that ended since then: 2h, 7d or 2026-03-01 (default: the whole file)",
    )
    add_form = partial(
        parser.add_mutually_exclusive_group().add_argument,
        dest="form",
        action="store_const",
        default="text",
    )
    add_form("--json", const="json", help="print JSON")
    add_form("--toml", const="toml", help="print only the suggested limits, for `run --config`")


COMMANDS: dict[str, tuple[Callable[[ArgumentParser], None], str]] = {
    "run": (_run, "run a Python program, and guard its model calls"),
    "demo": (_demo, "run a stock and a guarded client against a faulty provider"),
    "status": (_status, "show what the calls in a ledger are doing"),
    "report": (_report, "sum up a ledger by origin and model, and suggest limits"),
}
