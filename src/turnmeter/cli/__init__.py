"""The `turnmeter` command."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from .._invocation import InvocationUsage
from .._usage import UsageError
from ._input import Signals, Stopped
from ._run import Run
from ._table import Estimator, Table, printable

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="turnmeter",
        description="Print what each invocation in the output of Claude Code, Codex or an ACP agent used and cost.",
        epilog="example: claude -p hello --output-format stream-json --verbose | turnmeter",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="one process's output each, in order (default: standard input)")
    add("--json", action="store_true", help="print the records as JSON Lines, not as a table")
    add("--harness", metavar="NAME", help="claude, codex, acp or a plug-in (default: as the messages tell)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--fresh", dest="resumed", action="store_false", default=None, help="the sessions are new")
    start("--resumed", action="store_true", default=None, help="the sessions continue earlier ones")
    add("--state", type=Path, metavar="FILE", help="load the sessions' baselines from FILE, and save them to it")
    add("--estimate", action="store_true", help="add the cost at list prices, apart from the reported one")
    add("--model", metavar="NAME", help="with --estimate, price every record as this model")
    add("--version", action="version", version=f"turnmeter {version('turnmeter')}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.model and not args.estimate:
        parser.error("--model needs --estimate")
    if not args.files and sys.stdin.isatty():
        parser.error("name a file, or pipe a harness's output in")
    try:
        with Signals() as signals:
            _meter_files(args, signals)
    except Stopped as stop:
        return 128 + stop.signal
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141
    except (UsageError, ImportError, OSError) as error:
        print(f"turnmeter: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0


def _meter_files(args: argparse.Namespace, signals: Signals) -> None:
    estimate = None
    if args.estimate:
        from ..prices import estimate_cost

        estimate = partial(estimate_cost, model=args.model)
    table = Table(estimate)
    run = Run(partial(_print_json, estimate) if args.json else table.row, args.harness, args.resumed, args.state)
    try:
        for name in args.files or ["-"]:
            try:
                run.meter_file(name, signals)
            except UsageError as error:
                raise UsageError(f"{'standard input' if name == '-' else name}: {error}") from None
    finally:
        run.save()
        table.finish()


def _print_json(estimate: Estimator | None, record: InvocationUsage) -> None:
    fields = record.model_dump(mode="json")
    if estimate and (costs := estimate(record)):
        fields["estimate"] = costs.model_dump(mode="json")
    print(json.dumps(fields, separators=(",", ":")), flush=True)
