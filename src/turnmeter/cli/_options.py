"""The command's options."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from .._values.shapes import as_cost
from ._groups import GROUPINGS

_SUBCOMMANDS_ELSEWHERE = {"daily": "day", "weekly": "week", "monthly": "month", "session": "session"}  # as ccusage's


def _date(words: str) -> date:
    """A day. `7d` is the first of the last seven, of which today is one."""
    words = {"today": "1d", "yesterday": "2d"}.get(words.lower(), words)
    try:
        if last_days := re.fullmatch(r"([1-9]\d*)d", words):
            return date.today() - timedelta(int(last_days[1]) - 1)
        return date.fromisoformat(words)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{words!r} is not a day such as 2026-12-31, today, yesterday or 7d") from None


def _factor(words: str) -> float:
    with suppress(ValueError):
        if factor := as_cost(float(words)):
            return factor
    raise argparse.ArgumentTypeError(f"{words!r} is not a factor above 0, such as 1.3")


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
    add("--sort", choices=["cost"], help="put the dearest totals first")
    add(
        "--since",
        type=_date,
        metavar="DATE",
        help="the first local day: 2026-12-31, today, yesterday, or 7d for a week",
    )
    add("--until", type=_date, metavar="DATE", help="the last local day")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON Lines, not a table")
    form("--csv", action="store_true", help="print CSV, not a table")
    add("--rates", type=Path, metavar="FILE", help="your own USD for a million tokens of each model, as JSON")
    add("--markup", type=_factor, default=1, metavar="FACTOR", help="multiply every price, as by 1.3")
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
    return parser


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(argv)
    for name in options.files:
        if name in _SUBCOMMANDS_ELSEWHERE and not Path(name).exists():
            parser.error(f"there is no file or subcommand {name!r}: use --by {_SUBCOMMANDS_ELSEWHERE[name]}")
    if options.model and not options.estimate:
        parser.error("--model needs --estimate")
    if options.since and options.until and options.since > options.until:
        parser.error("--since is after --until")
    if not options.files and not options.logs:
        _imply_the_input(options)
    if options.sort and not options.by:
        parser.error("--sort needs --by, as in --by session")
    return options


def _imply_the_input(options: argparse.Namespace) -> None:
    """A pipe is read. At a terminal the logs are, and a table of them is by day."""
    if sys.stdin and not sys.stdin.isatty():
        options.files = ["-"]
        return
    options.logs = True
    is_a_table = not options.json and not options.csv
    if is_a_table and not options.by:
        options.by = ["day"]
