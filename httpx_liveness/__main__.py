"""The command line: `demo`, `status` and `report`."""

from __future__ import annotations

import argparse
import io
import sys


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m httpx_liveness")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run a stock and a guarded client against a faulty provider")
    status_parser = commands.add_parser(
        "status",
        help="show what the calls in a ledger are doing",
        epilog="Exit codes: 0 shown; 1 no ledger, or no such call in it; 2 cannot be read.",
    )
    add = status_parser.add_argument
    add("path", metavar="PATH", help="the file that a transport was given as ledger=")
    add("--label", metavar="L", help="only calls with this label")
    add("--all", action="store_true", help="every active call, instead of the newest call")
    add("--watch", action="store_true", help="refresh every second, until interrupted")
    add("--json", action="store_true", help="print the CallStatus fields as JSON")
    report_parser = commands.add_parser(
        "report",
        help="sum up a ledger by origin and model, and suggest limits",
        epilog="Exit codes: 0 shown; 1 no ledger, or no ended call in it; 2 cannot be read.",
    )
    add = report_parser.add_argument
    add("path", metavar="PATH", help="the file that a transport was given as ledger=")
    add("--json", action="store_true", help="print the figures and the settings as JSON")
    args = parser.parse_args()

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if args.command == "demo":
            from ._commands import demo

            return demo.run()
        if args.command == "report":
            from ._commands import report

            return report.run(args.path, as_json=args.json)
        from ._commands import status

        return status.run(
            args.path, args.label, every=args.all, watch=args.watch, as_json=args.json
        )
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`. Leave nothing for the exit to flush.
        sys.stdout = io.StringIO()
        return 0


if __name__ == "__main__":
    sys.exit(main())
