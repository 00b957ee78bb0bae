"""The command's options."""

import argparse
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from ._groups import GROUPINGS


def _date(words: str) -> date:
    try:
        return date.fromisoformat(words)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{words!r} is not a date such as 2026-12-31") from None


def _groupings(words: str) -> list[str]:
    names = [name.strip() for name in words.split(",")]
    for name in names:
        if name not in GROUPINGS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(GROUPINGS)}")
    return [*dict.fromkeys(names)]


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # slow, and seldom asked for

        print(f"turnmeter {version('turnmeter')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="turnmeter",
        description="Print what agent harnesses used and cost. On its own, it reports this machine's logs by day.",
        epilog="examples: turnmeter --by month,model; claude -p hello --output-format json | turnmeter --fresh",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="PATH", help="a process's output, a log, or a folder of logs; - is standard input")
    add("--logs", action="store_true", help="read every harness's default folder of logs")
    add("--no-cache", action="store_true", help="with --logs, neither use nor write the cache of unchanged sessions")
    add("--by", type=_groupings, metavar="WHAT", help=f"print totals by {', '.join(GROUPINGS)}, or several: day,model")
    add("--since", type=_date, metavar="DATE", help="leave out what started before this local day")
    add("--until", type=_date, metavar="DATE", help="leave out what started after this local day")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON Lines, not a table")
    form("--csv", action="store_true", help="print CSV, not a table")
    add("--rates", type=Path, metavar="FILE", help="your own USD for a million tokens of each model, as JSON")
    add("--online", action="store_true", help="download today's list prices first")
    add("--default-model", metavar="NAME", help="price tokens that name no model as this one")
    add("--estimate", action="store_true", help="add the cost at list prices, apart from the reported one")
    add("--model", metavar="NAME", help="with --estimate, price every record as this model")
    add("--harness", metavar="NAME", help="the adapter for a process's output (default: as the messages tell)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--fresh", dest="resumed", action="store_false", default=None, help="the sessions are new")
    start("--resumed", action="store_true", default=None, help="the sessions continue earlier ones")
    add("--state", type=Path, metavar="FILE", help="load the sessions' baselines from FILE, and save them to it")
    add("--version", action=_Version, nargs=0, help="print the version")
    # argparse takes any unique start of an option, and `--since` and `--rates` came to share these.
    add("--s", dest="state", type=Path, help=argparse.SUPPRESS)
    start("--r", dest="resumed", action="store_true", default=None, help=argparse.SUPPRESS)
    return parser


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.model and not options.estimate:
        parser.error("--model needs --estimate")
    if options.since and options.until and options.since > options.until:
        parser.error("--since is after --until")
    if options.files or options.logs:
        return options
    if sys.stdin and not sys.stdin.isatty():
        options.files = ["-"]
        return options
    options.logs = True
    if not (options.by or options.json or options.csv):
        options.by = ["day"]
    return options
