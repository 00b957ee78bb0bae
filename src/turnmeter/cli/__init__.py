"""The `turnmeter` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

from .._values.tokens import UsageError
from ._input import Signals, Stopped, is_log
from ._output import Output, Rows
from ._pricing import Pricing
from ._report import Report
from ._run import Run
from ._table import printable

__all__ = ["main"]


def _date(words: str) -> date:
    try:
        return date.fromisoformat(words)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{words!r} is not a date such as 2026-12-31") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="turnmeter",
        description="Print what each invocation of an agent harness used and cost, from its output or its logs.",
        epilog="examples: turnmeter --by day ~/.claude; claude -p hello --output-format json | turnmeter --fresh",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="PATH", help="a process's output, a log, or a folder of logs (default: stdin)")
    add("--by", choices=("day", "session", "model"), help="print totals, and not each invocation")
    add("--since", type=_date, metavar="DATE", help="leave out what started before this local day")
    add("--until", type=_date, metavar="DATE", help="leave out what started after this local day")
    add("--json", action="store_true", help="print JSON Lines, not a table")
    add("--harness", metavar="NAME", help="the adapter for a process's output (default: as the messages tell)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--fresh", dest="resumed", action="store_false", default=None, help="the sessions are new")
    start("--resumed", action="store_true", default=None, help="the sessions continue earlier ones")
    add("--state", type=Path, metavar="FILE", help="load the sessions' baselines from FILE, and save them to it")
    add("--estimate", action="store_true", help="add the cost at list prices, apart from the reported one")
    add("--model", metavar="NAME", help="with --estimate, price every record as this model")
    add("--default-model", metavar="NAME", help="price tokens that name no model as this one")
    add("--version", action="version", version=f"turnmeter {version('turnmeter')}")
    # argparse takes any unique start of an option, and `--since` shares this one.
    add("--s", dest="state", type=Path, help=argparse.SUPPRESS)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.model and not args.estimate:
        parser.error("--model needs --estimate")
    if args.since and args.until and args.since > args.until:
        parser.error("--since is after --until")
    if not args.files and sys.stdin.isatty():
        parser.error("name a file or a folder of logs, such as ~/.claude, or pipe a harness's output in")
    try:
        with Signals() as signals:
            return _meter_files(args, signals)
    except Stopped as stop:
        return 128 + stop.signal
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141
    except (UsageError, ImportError, OSError) as error:
        _complain(str(error))
        return 1


def _complain(words: str) -> None:
    print(f"turnmeter: {printable(words)}", file=sys.stderr)


def _meter_files(args: argparse.Namespace, signals: Signals) -> int:
    names = args.files or ["-"]
    pricing = Pricing(apart=args.estimate, model=args.model, default_model=args.default_model)
    view: Report | Rows = Rows(pricing, as_json=args.json, with_times=any(map(is_log, names)))
    if args.by:
        view = Report(args.by, pricing, as_json=args.json)
    output = Output(view, args.since, args.until)
    run = Run(output, args.harness, args.resumed, args.state, signals)
    status = 0
    try:
        log_paths = [*filter(is_log, names)]
        for name in names:
            try:
                if name not in log_paths:
                    run.meter(name)
                elif name == log_paths[0]:
                    run.read_logs(log_paths)
            except UsageError as error:  # the other files are still worth reading
                output.clear_progress()
                _complain(f"{'standard input' if name == '-' else name}: {error}")
                status = 1
    except Stopped:
        run.finish()
        raise
    except OSError:
        run.save()
        raise
    run.finish()
    return status
